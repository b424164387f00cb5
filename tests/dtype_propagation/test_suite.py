import sys
import types
from dataclasses import replace

import checks
import pytest
import torch

from edge_cts.reference.dtype_propagation import propagate_dtypes
from edge_cts.reference.torchscript import api, graphs

OF_THE_REFERENCE = {
    check.row.id.removeprefix("passes/dtype_propagation/"): check
    for check in checks.checks("dtype_propagation", "--dtype-propagation", "reference")
}


def outcome(case, implementation="reference", seed=0):
    return checks.outcome(replace(OF_THE_REFERENCE[case], implementation=implementation), seed=seed)


def copies_the_first_input(graph):
    for node in graph.nodes():
        if node.inputsSize() and graphs.is_tensor(node.inputsAt(0)) and graphs.is_tensor(node.outputsAt(0)):
            node.outputsAt(0).setType(node.inputsAt(0).type())


def ignores_ranks(graph):
    for value in graph.inputs():
        value.setType(value.type().with_sizes([None]))
    propagate_dtypes(graph)


def guesses_float(graph):
    propagate_dtypes(graph)
    for value in graphs.all_values(graph):
        if graphs.is_tensor(value) and value.type().dtype() is None:
            value.setType(api.tensor_type(torch.float32))


def adds_a_node(graph):
    graph.insertConstant(1)


def refuses(graph):
    raise RuntimeError("not supported")


@pytest.mark.parametrize(
    ("function", "case", "verdict", "words"),
    [
        (copies_the_first_input, "operators/sin", "wrong-result", "is torch.float32, but was given torch.bool"),
        (copies_the_first_input, "operators/neg", "pass", ""),
        (ignores_ranks, "operators/mul", "wrong-result", "aten::mul"),
        (guesses_float, "random/7", "wrong-result", " or "),
        (lambda graph: None, "operators/sin", "declined", "unknown"),
        (adds_a_node, "operators/sin", "wrong-result", "not only types"),
        (refuses, "operators/sin", "declined", "refused: not supported"),
    ],
)
def test_a_planted_fault_gets_its_verdict(monkeypatch, function, case, verdict, words):
    monkeypatch.setitem(sys.modules, "planted", types.SimpleNamespace(propagate=function))
    result = outcome(case, "planted:propagate")
    assert result.verdict == verdict
    assert words in result.detail


@pytest.mark.parametrize("name", ["quantize_per_tensor", "view_copy_dtype", "add_after_unsqueeze_"])
def test_it_finds_torchs_wrong_answers_where_the_reference_is_right(name):
    assert outcome(f"operators/{name}", "torch").verdict == "wrong-result"
    ours = outcome(f"operators/{name}")
    assert (ours.verdict, ours.delegated) == ("pass", 1)


def test_on_generated_graphs_the_reference_is_never_wrong_and_resolves_95_percent():
    metrics = [outcome(f"random/{number}").metrics for number in range(60)]
    assert sum(m["wrong"] for m in metrics) == 0
    assert sum(m["resolved"] for m in metrics) >= 0.95 * sum(m["values"] for m in metrics) > 500


@pytest.mark.parametrize("case", ["operators/index", "random/17"])
def test_the_seed_changes_the_inputs_and_not_the_program(case):
    first, again, other = (list(OF_THE_REFERENCE[case].row.case(seed)) for seed in (0, 0, 1))
    assert str(first[0].graph) == str(other[0].graph)
    inputs = [repr([trial.input_sets for trial in trials]) for trials in (first, again, other)]
    assert inputs[0] == inputs[1] != inputs[2]
    assert outcome(case, seed=1).verdict == "pass"


def test_the_seed_reaches_the_propagation(monkeypatch):
    given = []
    monkeypatch.setitem(sys.modules, "planted", types.SimpleNamespace(propagate=lambda graph: given.append(str(graph))))
    for seed in (0, 1):
        outcome("random/17", "planted:propagate", seed)
    assert given[0].splitlines()[:4] != given[1].splitlines()[:4]
