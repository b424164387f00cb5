"""A model survives being captured, written and cut up. No backend is needed for that."""

import pytest
import torch
import torch.nn.functional as F
from interpreting import Interpreting
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.diagnosis.capture import capture
from edge_cts.conformance.models.files import model_case
from edge_cts.conformance.models.sketches import edits
from edge_cts.conformance.models.sketches.reading import NotWritable
from edge_cts.conformance.models.sketches.source import model_file, tensors_path
from edge_cts.conformance.operands import Dynamic, State, W, X, case
from edge_cts.reduction.search import shrink

ROWS = Dynamic("rows", (3, 5, 4))


def sketch_of(example):
    return capture(example, Interpreting(), "fp32", seed=0)


def read_back(sketch, path, notes=()):
    model_file(sketch, notes).write(path)
    return model_case(str(path)).model(seed=0)


def results(model):
    with torch.no_grad():
        return [[leaf.clone() for leaf in tree_leaves(model.module(*inputs))] for inputs in model.inputs]


def targets(sketch):
    return [step.target.split(".")[1] for step in sketch.operators]


def smallest(example, fails):
    *_, last = shrink(sketch_of(example), fails)
    return last


def without_grad(x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        y = x.cos()
    return y + 1


def counted_rows(x, n):
    count = n.item()
    torch._check(count >= 1)
    torch._check(count <= 4)
    return x.sin()[:count]


EXAMPLES = [
    case("channels_last", F.conv2d, X(2, 3, 4, 4).channels_last(), W(2, 3, 1, 1)),
    case("special_values", lambda x: x.clamp(max=float("inf")), X(6).among(float("nan"), -float("inf"), -0.0, 1e-42)),
    case("half_and_mask", lambda x, m: x.masked_fill(m, 2).to(torch.float64), X(5).of(torch.float16), X(5).mask()),
    case("several_results", lambda x: (*x.split(2), x.max(0).indices), X(4, 3)),
    case("dynamic", lambda x: x.reshape(x.shape[0] * 2, -1) + torch.ones(2), X(ROWS, 4)),
    case("state", lambda x, total: total[1:].add_(x) * 2, X(2), State(3)),
    case("cond", lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)), X(3)),
    case("contexts", without_grad, X(3)),
    case("data_dependent", counted_rows, X(4), X().integers(1, 5)),
    case("empty_and_scalar", lambda x, y: (x + 1, y * torch.tensor(3.5)), X(0, 2), X()),
    case("large", F.linear, X(2, 64), W(64, 64)),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.id)
def test_the_written_file_computes_exactly_what_the_model_did_and_exports(example, tmp_path):
    original, written = example.model(0), read_back(sketch_of(example), tmp_path / "model.py")
    assert [x.stride() for x in written.inputs[0]] == [x.stride() for x in original.inputs[0]]
    torch.testing.assert_close(results(written), results(original), rtol=0, atol=0, equal_nan=True)
    exported = torch.export.export(written.module, written.inputs[0], dynamic_shapes=written.dynamic_shapes)
    assert (written.dynamic_shapes is None) == (original.dynamic_shapes is None)
    assert len(exported.module()(*written.inputs[-1])) == len(results(original)[0])
    assert tensors_path(tmp_path / "model.py").exists() == (example.id == "large")


def test_text_from_a_backend_or_a_model_stays_a_comment(tmp_path):
    def build(rng):
        module = torch.nn.Sequential()
        module.add_module("a\nraise SystemExit", torch.nn.ReLU())
        return Model(module, [(torch.ones(2),)])

    notes = ['coding: utf-16 """\rraise SystemExit\x00\nraise SystemExit \\']
    assert results(read_back(sketch_of(Case("odd", build)), tmp_path / "model.py", notes))[0][0].tolist() == [1, 1]


def test_an_operator_that_is_not_pytorchs_is_refused_by_name():
    @torch.library.custom_op("acme::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)
    with pytest.raises(NotWritable, match=r"acme\.twice"):
        sketch_of(case("custom", twice, X(2)))


def test_a_cut_brings_in_no_pattern_that_the_model_did_not_have(tmp_path):
    """Each of these would be a known defect of its own: a weight as an input, channels-last, an updated input."""
    example = case("c", lambda x, w: F.conv2d(x.sin().permute(0, 3, 1, 2).relu_(), w * 2), X(2, 4, 4, 3), W(2, 3, 1, 1))
    rest = edits.cut(sketch_of(example), ["sin", "permute", "mul"])
    assert targets(rest) == ["relu", "conv2d"]
    assert sorted(source.role for source in rest.sources) == ["constant", "input"]
    assert rest.inputs[0].values[0].is_contiguous()
    torch.testing.assert_close(results(read_back(rest, tmp_path / "model.py")), results(example.model(0)))


def test_operators_that_matter_together_are_found_however_far_apart():
    def long_way(x, w):
        x = F.conv2d(x.cos(), w, padding=1)
        for _ in range(12):
            x = x.tanh() + x
        return x.softmax(-1).exp()

    def softmax_after_conv(sketch):
        convolved = sketch.descendants(step.name for step in sketch.steps if "conv2d" in step.target)
        return any("softmax" in step.target and step.name in convolved for step in sketch.steps)

    result = smallest(case("c", long_way, X(2, 6, 9, 9), W(6, 6, 3, 3)), softmax_after_conv)
    assert targets(result) == ["conv2d", "softmax"]
    assert (result.calls, result.elements) == (1, 2)
    assert all(source.spread for source in result.sources)


def test_shapes_shrink_together_with_the_arguments_and_indices_that_depend_on_them():
    def model(ids, table):
        return F.layer_norm(F.embedding(ids, table).view(6, 32), [32])

    def fails(sketch):
        return len(sketch.operators) == 3 and sketch.shapes["layer_norm"][0][-1] >= 4

    result = smallest(case("c", model, X(2, 3).integers(50, 100), W(100, 32)), fails)
    assert [tuple(source.values[0].shape) for source in result.sources] == [(1, 4), (1, 1)]


def test_values_that_matter_are_kept_and_dynamic_sizes_that_do_not_are_dropped():
    def takes_root_of_zero(sketch):
        exact = sketch.inputs[0].spread is None
        return (
            exact
            and "rsqrt" in targets(sketch)
            and any(v.isinf().any() for *_, v in sketch.trace() if torch.is_tensor(v))
        )

    example = case("c", lambda x: x.view(x.shape[0], 2, 2).rsqrt(), X(ROWS, 4).exactly([3, 2, 1, 0]))
    (source,) = smallest(example, takes_root_of_zero).sources
    assert (source.values[0].flatten().tolist(), source.dynamic) == ([0], {})
