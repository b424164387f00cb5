"""The references of ExecuTorch's own passes, where their rules end; and the checks that give them the real cases."""

import dataclasses

import pytest
import torch
from checks import checks, outcome
from torch.nn import functional as F
from transforming import export, idle, names

from edge_cts.conformance.operands import X, case
from edge_cts.conformance.suites.transforms.shared import qdq, quantized
from edge_cts.reference import transforms
from edge_cts.reference.transforms.nodes import operand
from edge_cts.reference.transforms.rewriting import transformation

NARROW = (0.05, 0, -7, 7, torch.int8)
HALVES, INTEGERS = X(9).uniform(0.01, 0.5).of(torch.float16), X(2, 4).integers(-99, 99, torch.int8)


def out_of_range(x):
    return quantized.quantize_per_tensor(quantized.dequantize_per_tensor(x, *NARROW), *NARROW) + 1


@pytest.mark.parametrize(
    ("reference", "model", "fewer_calls"),
    [
        ("drop_empty_operands", case("wider", torch.cat, [X(2, 4), X(0, 4).of(torch.float64)]), -1),
        ("drop_empty_operands", case("all_empty", torch.cat, [X(0, 4), X(0, 4)]), 0),
        ("fold_requantization", case("same", lambda x: qdq(qdq(x)), X(9)), 2),
        ("fold_requantization", case("out_of_range", out_of_range, INTEGERS), 0),
        ("promote_operands", case("large", torch.mul, HALVES, X().exactly(1e5)), -2),
        ("promote_operands", case("stack", torch.stack, [INTEGERS, X(2, 4)]), -1),
        ("drop_unread_indices", case("values", lambda x: x.max(-1).values, X(3, 4)), 2),
        ("drop_unread_indices", case("indices", F.max_pool2d_with_indices, X(1, 4, 4), 2), 0),
    ],
    ids=lambda each: getattr(each, "id", None),
)
def test_the_reference_is_exact(reference, model, fewer_calls):
    model = model.model(0)
    program = export(model)
    result = getattr(transforms, reference)(program)
    assert len(program.graph.nodes) - len(result.graph.nodes) == fewer_calls, names(result)
    torch.testing.assert_close(result.module()(*model.inputs[1]), model.module(*model.inputs[1]), rtol=0, atol=0)


@transformation
def removes_every_slice(rewriter):
    for node in rewriter.visit("slice_copy"):
        rewriter.replace(node, operand(node))


@pytest.mark.parametrize(
    ("name", "function", "verdict"),
    [
        ("fires/whole_slice", transforms.remove_identities, "pass"),
        ("fires/whole_slice", idle, "declined"),
        ("outside/all_but_one", removes_every_slice, "wrong-result"),
    ],
)
def test_a_reference_is_held_to_the_cases_of_the_real_pass(name, function, verdict):
    (check,) = [
        each for each in checks("transforms") if each.label.endswith(f"reference-passes/edge/RemoveNoopPass/{name}")
    ]
    rule = dataclasses.replace(check.rule, implementations={"reference": {"RemoveNoopPass": function}})
    assert outcome(dataclasses.replace(check, rule=rule)).verdict == verdict
