"""The calls that are added to a user's model."""

import pytest
import torch
from interpreting import Interpreting
from user_models import address_of, model_file, outcome

from edge_cts.conformance.errors import InvalidCase
from edge_cts.conformance.harness.preparation import as_checked, prepare
from edge_cts.conformance.harness.sources import Address

LINEAR = "self.linear = nn.Linear(8, 8)"


class Deaf(Interpreting):
    """Goes on using the first value that it saw of one input."""

    position = 0

    def load(self, program):
        run, first = super().load(program), {}

        def deaf(*inputs):
            inputs = list(inputs)
            inputs[self.position] = first.setdefault("value", inputs[self.position].clone())
            return run(*inputs)

        return deaf


def calls_of(address, precision="fp32", seed=0):
    return as_checked(address.case(), Interpreting(), precision, seed)[0].inputs


@pytest.mark.parametrize(
    ("body", "example"),
    [
        ("self.linear(x)", "torch.randn(1, 8)"),
        ("self.linear(x)", "torch.zeros(1, 8)"),
        ("self.linear(x)", "torch.ones(1, 8)"),
        ("x.mean()", "torch.rand(3, 8)"),
        ("x.log()", "torch.tensor(3.0)"),
        ("self.linear.weight[x]", "torch.tensor([7])"),
        ("self.linear.weight[x]", "torch.zeros(1, 4, dtype=torch.long)"),
        ("self.linear.bias * x", "torch.ones(8, dtype=torch.bool)"),
    ],
)
def test_a_backend_that_ignores_its_input_fails_and_an_honest_one_passes(tmp_path, body, example):
    address = model_file(tmp_path, f"return {body}", f"({example},)", holds=LINEAR)
    assert outcome(address, Deaf()).verdict == "wrong-result"
    assert outcome(address, Interpreting()).verdict == "pass"


def test_given_calls_come_first_and_only_what_they_leave_out_is_added(tmp_path):
    def with_later(y):
        more = f"def later_inputs(): return [(torch.full((3,), 2.0), {y})]"
        return model_file(tmp_path, "return x - y", "(torch.ones(3), torch.arange(3.0))", "x, y", more=more)

    assert len(calls_of(with_later("torch.ones(3)"))) == 2
    address = with_later("torch.arange(3.0)")
    assert [x.tolist() for x, _ in calls_of(address)] == [[1] * 3, [2] * 3, [2] * 3]
    assert outcome(address, type("DeafToY", (Deaf,), {"position": 1})()).verdict == "wrong-result"


def test_values_are_the_examples_own_and_follow_the_seed(tmp_path):
    image = "torch.linspace(1, 2, 192).view(1, 3, 8, 8).contiguous(memory_format=torch.channels_last)"
    address = model_file(tmp_path, "return (x * 50).sin()", f"({image},)")
    (example,), (other,) = calls_of(address)
    assert not other.equal(example) and other.stride() == example.stride()
    assert other.sort().values.equal(example)
    assert calls_of(address)[1][0].equal(other)
    assert any(not calls_of(address, seed=seed)[1][0].equal(other) for seed in (1, 2))


@pytest.mark.parametrize(
    ("mask", "allowed"),
    [
        ("torch.ones(2, 6)", {0, 1}),
        ("torch.ones(2, 6, dtype=torch.long)", {0, 1}),
        ("torch.tensor([[1.0, 1, 1, 1, 0, 0]] * 2)", {0, 1}),
        ("torch.full((2, 6), -torch.inf).triu(2)", {0, -torch.inf}),
    ],
)
def test_a_mask_stays_a_mask_that_keeps_its_first_position(tmp_path, mask, allowed):
    address = model_file(tmp_path, "return (x + mask).softmax(-1)", f"(torch.randn(2, 6), {mask})", "x, mask")
    (_, example), (_, other) = calls_of(address)
    assert not other.equal(example) and set(other.flatten().tolist()) == allowed
    assert other[:, 0].equal(example[:, 0])


def test_boundaries_stay_sorted(tmp_path):
    address = model_file(tmp_path, "return torch.bucketize(x, y)", "(torch.randn(9), torch.linspace(-1, 1, 5))", "x, y")
    (x, y), (other_x, other_y) = calls_of(address)
    assert other_y.equal(y) and not other_x.equal(x)


def test_an_input_that_would_give_nan_is_left_and_the_rest_are_varied(tmp_path):
    body = "return x * 2, (y - torch.arange(4.0)).sqrt()"
    (x, y), (other_x, other_y) = calls_of(model_file(tmp_path, body, "(torch.randn(4), torch.arange(4.0))", "x, y"))
    assert other_y.equal(y) and not other_x.equal(x)


def test_calibrated_ranges_are_kept_where_columns_differ_in_scale(tmp_path):
    body = "return self.linear(x / torch.logspace(0, 7, 8))"
    address = model_file(tmp_path, body, "((torch.rand(1, 8) + 1) * torch.logspace(0, 7, 8),)", holds=LINEAR)
    (example,), (other,) = calls_of(address, "int8")
    assert not other.equal(example) and (other / example).max() < 1.5


@pytest.mark.parametrize(
    ("body", "example", "precision", "why"),
    [
        ("return (x - torch.arange(4.0)).sqrt()", "torch.arange(4.0)", "fp32", "valid for the model"),
        ("return x.abs().sum() >= 0", "torch.randn(4)", "fp32", "changes the outputs"),
        ("return self.linear(x)", "torch.zeros(1, 8)", "int8", "calibrates"),
    ],
)
def test_without_another_input_there_is_no_pass(tmp_path, body, example, precision, why):
    address = model_file(tmp_path, body, f"({example},)", holds=LINEAR)
    untried = prepare(address.case(), Interpreting(), precision, 0).untried
    assert why in untried and "later_inputs()" in untried
    if precision == "fp32":
        assert outcome(address, Interpreting()).verdict == "invalid"


@pytest.mark.parametrize(
    ("dim", "body", "later", "sizes"),
    [
        ('Dim("n", min=2, max=64)', "x * 2", [], [8, 4, 17, 8]),
        ('Dim("n", min=7, max=9)', "x * 2", [], [8, 7, 9, 8]),
        ('Dim("n")', "x * 2", [], [8, 4, 8]),  # the program holds no more than the example
        ('Dim("n", max=64)', "x * 2", [12], [8, 12, 4]),
        ("Dim.DYNAMIC(max=64)", "x * 2 if len(x[:, None].T) and x.shape[0] % 4 == 0 else x", [], [8, 4, 16, 8]),
    ],
)
def test_other_sizes_keep_to_the_range_and_the_guards(tmp_path, dim, body, later, sizes):
    more = (
        f"def dynamic_shapes(): return ({{0: {dim}}},)\ndef later_inputs(): return [(torch.randn(n),) for n in {later}]"
    )
    assert [
        len(x) for (x,) in calls_of(model_file(tmp_path, f"return {body}", "(torch.randn(8),)", more=more))
    ] == sizes


def test_a_saved_programs_shared_and_derived_dimensions_move_together(tmp_path):
    class Apart(torch.nn.Module):
        def forward(self, x, y, positions):
            return x.relu(), y * 2, positions + 1

    n = torch.export.Dim("n", min=2, max=20)
    example = torch.randn(6), torch.randn(13), torch.arange(6)
    program = torch.export.export(Apart(), example, dynamic_shapes=({0: n}, {0: 2 * n + 1}, {0: n}))
    torch.export.save(program, tmp_path / "saved.pt2")
    address = address_of(tmp_path / "saved.pt2")
    calls = calls_of(address)
    assert [[*map(len, call)] for call in calls[:3]] == [[6, 13, 6], [3, 7, 3], [13, 27, 13]]
    assert calls[2][2].tolist() == [*range(13)]
    assert outcome(address, "portable").verdict == "pass"


@pytest.mark.parametrize(("slots", "calls"), [(2, 2), (8, 3)])
def test_a_cache_does_not_overflow(tmp_path, slots, calls):
    holds = f'self.register_buffer("rows", torch.zeros({slots}, 4))\nself.register_buffer("at", torch.tensor([0]))'
    body = "self.rows.index_copy_(0, self.at, x)\nself.at.add_(1)\nreturn self.rows * 2"
    address = model_file(tmp_path, body, "(torch.randn(1, 4),)", holds=holds)
    assert (outcome(address, Interpreting()).verdict, len(calls_of(address))) == ("pass", calls)


@pytest.mark.parametrize(
    ("holds", "more", "message"),
    [
        ("", "def later_inputs(): return [(torch.ones(4), torch.tensor([9]))]", "call 2 fails in PyTorch"),
        ('self.lock = __import__("threading").Lock()', "", "cannot be deep-copied"),
    ],
)
def test_a_model_that_cannot_be_rehearsed_is_invalid(tmp_path, holds, more, message):
    with pytest.raises(InvalidCase, match=message):
        calls_of(model_file(tmp_path, "return x[y]", "(torch.ones(4), torch.tensor([1]))", "x, y", holds, more))


def test_a_random_model_ends_with_a_repeated_call(tmp_path):
    address = model_file(tmp_path, "return x * 2, torch.rand_like(x)", "(torch.randn(64),)")
    (first,), (second,), (third,) = prepare(address.case(), Interpreting(), "fp32", 0).model.inputs
    assert third.equal(second) and not second.equal(first)


def test_the_catalogue_and_a_file_that_says_so_keep_their_inputs(tmp_path):
    assert len(calls_of(Address("relu/plain"))) == len(Address("relu/plain").case().model(0).inputs)
    assert len(calls_of(model_file(tmp_path, "return x * 2", "(torch.randn(4),)", more="OTHER_INPUTS = False"))) == 1
