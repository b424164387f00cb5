import sys
import types

import pytest
import torch

from edge_cts.conformance.suites.dtype_propagation import checks
from edge_cts.reference.dtype_propagation import propagate_dtypes
from edge_cts.reference.torchscript import api, graphs


def outcome(case, implementations=(), label=None):
    (check,) = [
        check
        for check in checks(implementations)
        if check.id == f"passes/dtype_propagation/{case}" and label in (None, check.implementation)
    ]
    return check.run()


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
        (refuses, "operators/sin", "declined", "refused: not supported"),
    ],
)
def test_a_planted_fault_gets_its_verdict(monkeypatch, function, case, verdict, words):
    monkeypatch.setitem(sys.modules, "planted", types.SimpleNamespace(propagate=function))
    result = outcome(case, ["planted:propagate"])
    assert result.verdict == verdict
    assert words in result.detail


@pytest.mark.parametrize("name", ["quantize_per_tensor", "view_copy_dtype", "add_after_unsqueeze_"])
def test_it_finds_torchs_wrong_answers_where_the_reference_is_right(name):
    assert outcome(f"operators/{name}", label="torch").verdict == "wrong-result"
    ours = outcome(f"operators/{name}", label="reference")
    assert (ours.verdict, ours.delegated) == ("pass", 1)


def test_on_generated_graphs_the_reference_is_never_wrong_and_resolves_95_percent():
    ours = [c for c in checks([]) if c.implementation == "reference" and "/random/" in c.id and c.level != "full"]
    metrics = [check.run().metrics for check in ours]
    assert sum(m["wrong"] for m in metrics) == 0
    assert sum(m["resolved"] for m in metrics) >= 0.95 * sum(m["values"] for m in metrics) > 500
