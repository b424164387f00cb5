import pytest
import torch

from edge_cts.reference.judging.equivalence import Behaviour, compare
from edge_cts.reference.programs.editing import Draft
from edge_cts.reference.programs.running import Instance, node_values, observe
from edge_cts.reference.programs.state import state_of, with_state

CALLS = [[torch.tensor([1.0, 2.0])], [torch.tensor([3.0, 5.0])]]


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        before = x + self.total
        self.total.add_(x)
        x.mul_(2)
        return before


def functional(module):
    return torch.export.export(module, (CALLS[0][0].clone(),)).run_decompositions({})


@pytest.fixture(scope="module")
def counting():
    return functional(Counting())


def test_state_is_carried_and_inputs_are_updated_as_in_eager(counting):
    instance, module = Instance(counting), Counting()
    observed = observe(instance, CALLS, lambda: instance.state)
    torch.testing.assert_close(observed, observe(module, CALLS, lambda: {"total": module.total}), rtol=0, atol=0)
    assert {name: value.tolist() for name, value in observed[1].items()} == {
        "output 0": [4, 7],
        "input 0": [6, 10],
        "state 'total'": [4, 7],
    }
    assert CALLS[0][0].tolist() == [1, 2] and not state_of(counting)["total"].any()


def test_a_program_with_other_state_starts_from_it(counting):
    assert Instance(with_state(counting, {"total": torch.ones(2)}))(torch.zeros(2))[0].tolist() == [1, 1]
    assert not state_of(counting)["total"].any()


def test_an_effect_token_is_supplied(capfd):
    class Printing(torch.nn.Module):
        def forward(self, x):
            torch.ops.aten._print("called")
            return x + 1

    program = functional(Printing())
    assert program.graph_signature.input_tokens
    assert [output.tolist() for output in Instance(program)(torch.zeros(2))] == [[1, 1]]
    assert "called" in capfd.readouterr().out


def test_the_wrong_number_of_inputs_is_refused(counting):
    with pytest.raises(TypeError, match="takes 1 inputs, and the model has 0"):
        node_values(counting, [])


def test_state_that_is_read_as_a_constant_shows_once_it_is_updated(counting):
    draft = Draft(counting)
    total = draft.graph.find_nodes(op="placeholder")[0]
    next(iter(total.users)).replace_input_with(total, draft.lift(torch.zeros(2), "frozen"))
    before, after = Behaviour(counting, CALLS), Behaviour(draft.finish(), CALLS)
    assert compare(before, after).status == "same"
    found = compare(before, after, updated_state=True)
    assert found.status == "changed" and found.detail.startswith("once the state is updated")


def test_an_output_that_loses_its_own_memory_shows():
    class Copying(torch.nn.Module):
        def forward(self, x):
            return x.clone()

    class Viewing(torch.nn.Module):
        def forward(self, x):
            return x.view(2)

    before, after = (Behaviour(functional(module), CALLS) for module in (Copying(), Viewing()))
    assert compare(before, after).status == "same"
    assert compare(before, after, own_memory=True).status == "changed"
