"""A backend that runs quantize and dequantize as one float operator, and leaves its outputs in float."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
import torchao.quantization.pt2e.quantize_pt2e  # noqa: F401  It defines the operators.

from edge_cts.conformance.harness.calling import call_program
from edge_cts.reference.arithmetic import Arithmetic
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.rules import expect_quantized

STEP = 0.0237


def as_nodes(x):
    parameters = STEP, 0, -128, 127, torch.int8
    ops = torch.ops.quantized_decomposed
    return ops.dequantize_per_tensor.default(ops.quantize_per_tensor.default(x, *parameters), *parameters)


def from_the_low_end(x, shift=0.0, slope=1.0):
    count = ((x + 128 * STEP) / STEP + shift).round().clamp(0, 255)
    return count * (STEP * slope) - 128 * STEP


class Layer(torch.nn.Module):
    def __init__(self, op, of_input=as_nodes, of_weight=as_nodes):
        super().__init__()
        self.op, self.of_input, self.of_weight = op, of_input, of_weight
        weight = torch.randn(64, 16, generator=torch.Generator().manual_seed(0)).clamp(-2, 2)
        self.weight = torch.nn.Parameter(weight.index_fill(1, torch.tensor([3, 4]), -127.5 * STEP))

    def forward(self, x):
        return self.op(self.of_input(x), self.of_weight(self.weight))


def drawn(seed):
    return torch.randn(64, 16, generator=torch.Generator().manual_seed(seed)).clamp(-3, 3)


def faults(op, of_input, of_weight, inputs=None):
    calls = [[x] for x in inputs or (drawn(1), drawn(2))]
    graph = torch.export.export(Layer(op), tuple(calls[0])).module(check_guards=False)
    with torch.no_grad():
        expectation = expect_quantized(graph, calls, call_program(graph, calls), [], Arithmetic())
    results = call_program(Layer(op, of_input, of_weight), calls)
    return judge(expectation, [values[:1] for values in results]).faults


OPS = {"linear": F.linear, "add": torch.add, "mul": torch.mul, "mean": lambda x, w: x.mean(0)}
OPS["expm1"] = lambda x, w: x.expm1()


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("shift", [1e-5, -1e-5])
def test_its_rounding_and_either_side_of_a_weights_tie_pass(op, shift):
    assert faults(OPS[op], from_the_low_end, partial(from_the_low_end, shift=shift)) == []


def test_one_of_two_ties_that_cancel_may_go_the_other_way():
    def one_of_two(weight):
        return from_the_low_end(weight, shift=1e-5 * (2 * (torch.arange(16) == 3) - 1))

    assert faults(lambda x, w: (w[:, :1] + w[:, 3:4] - w[:, 4:5]) * x, from_the_low_end, one_of_two) == []


@pytest.mark.parametrize("steps", [128, 0.5 - 2.3e-5], ids=["saturating", "tied"])
def test_a_tie_may_go_the_other_way_where_an_input_could_cancel_it(steps):
    inputs = [drawn(seed).index_fill(1, torch.tensor(0), steps * STEP) for seed in range(12)]
    of_weight = partial(from_the_low_end, shift=-1e-5)
    assert faults(lambda x, w: x[:, :1] + w[:, 3:5], as_nodes, of_weight, inputs) == []


@pytest.mark.parametrize("op", ["linear", "add", "mul"])
def test_weights_that_are_rounded_down_fail(op):
    assert faults(OPS[op], from_the_low_end, partial(from_the_low_end, shift=-0.5))


@pytest.mark.parametrize("op", ["linear", "add", "mul"])
def test_one_weight_that_is_a_step_off_and_on_no_tie_fails(op):
    def one_off(weight):
        held = from_the_low_end(weight)
        held[5, 7] += STEP
        return held

    assert faults(OPS[op], from_the_low_end, one_off)


@pytest.mark.parametrize("op", ["add", "mul", "mean", "expm1"])
def test_a_step_that_is_too_wide_by_five_parts_in_a_million_fails(op):
    assert faults(OPS[op], partial(from_the_low_end, slope=1 + 5e-6), from_the_low_end)
