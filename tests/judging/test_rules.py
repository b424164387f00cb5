"""The rule follows from the graph, and the oracle is right where eager PyTorch is only close."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from interpreting import Interpreting

from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.preparation import prepare
from edge_cts.conformance.operands import State, W, X, case
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Value


def expectation_of(function, *operands, precision="fp32"):
    return prepare(case("c", function, *operands), Interpreting(), precision, seed=0).expectation


@pytest.mark.parametrize(
    ("function", "operands", "rule"),
    [
        (lambda x: x.t().relu(), [X(3, 4)], "exact"),
        (lambda x: x.t().sin(), [X(3, 4)], "16 ULP"),
        (F.linear, [X(3, 4), W(5, 4)], "sum of 4 products"),
        (F.linear, [X(3, 4).among(1, -1), W(5, 4).among(1, -1)], "exact sum of 4 products"),
        (lambda x: x.sin().cos(), [X(3, 4)], "graph"),
        (lambda x, s: (s[0].add_(x), s.clone())[1], [X(4), State(3, 4)], "graph"),
        (lambda x: x.argmax(1), [X(3, 4)], "exact"),
        (lambda x: x.sin().argmax(1), [X(3, 4)], "an index of an equal value"),
        (lambda x: x.argmax(1), [X(3, 4).among(np.nan, 1)], "an index of an equal value"),
        (lambda x: x.argsort(stable=True), [X(3, 4)], "exact"),
        (lambda x: x.argsort(), [X(3, 4)], "an index of an equal value"),
        (lambda x: x.sin() > 0.5, [X(2).exactly([np.pi / 6, 1])], "exact where rounding cannot decide"),
        (torch.rand_like, [X(3, 4)], "range of a random operator"),
    ],
)
def test_the_rule_follows_from_the_graph(function, operands, rule):
    assert expectation_of(function, *operands).calls[0][0].rule == rule


def test_a_models_own_cast_to_float32_is_promoted():
    (expected,) = expectation_of(lambda x: x.float() / 3, X(1).exactly([1.0]), precision="fp16").calls[0]
    assert (expected.value.array[0], expected.value.dtype) == (1 / 3, "float32")


def test_a_narrowing_cast_and_a_compared_scalar_are_rounded():
    narrowed, equal = expectation_of(lambda x: (x.half(), x == 0.1), X(1).exactly([0.1])).calls[0]
    assert (narrowed.value.array[0], equal.value.array[0]) == (float(np.float16(0.1)), True)


@pytest.mark.parametrize(
    ("indices", "right"), [([1, 3], True), ([3, 1], True), ([1, 1], False), ([1, 2], False), ([1, 9], False)]
)
def test_any_choice_among_ties_is_right_but_no_other(indices, right):
    expectation = expectation_of(lambda x: x.topk(2).indices, X(4).exactly([0, 5, 4, 5]))
    assert (not judge(expectation, [[Value.of(torch.tensor(indices))]] * 3).faults) == right


@pytest.mark.parametrize(
    ("dtype", "precision", "right"),
    [(torch.float64, "fp32", False), (torch.float64, "fp16", True), (torch.float32, "fp32", True)],
)
def test_float32_arithmetic_is_wrong_only_where_all_is_float64_at_fp32(dtype, precision, right):
    def scaled(x, factor):
        return (x * factor).exp()

    made = case("c", scaled, X(67).of(dtype), W(67).of(torch.float64))
    prepared = prepare(made, Interpreting(), precision, seed=0)
    (factor,) = prepared.model.module.parameters()
    results = [[Value.of(scaled(x.float(), factor.float()).double())] for (x,) in prepared.model.inputs]
    assert (not judge(prepared.expectation, results).faults) == right


@pytest.mark.parametrize(
    ("width", "shift", "right"), [(6, 0, True), (200, 0, True), (6, 2e-5, False), (200, 1e-3, False)]
)
def test_a_coordinate_may_be_rounded_otherwise_than_by_pytorch_but_not_shifted(width, shift, right):
    def resized(x):
        scale = np.float32(2 / 3)
        at = np.arange(width * 3 // 2, dtype=np.float32) * scale + (scale / 2 - np.float32(0.5))
        return torch.tensor(np.apply_along_axis(lambda row: np.interp(at + shift, range(width), row), -1, x)).float()

    prepared = prepare(case("c", F.interpolate, X(8, 9, width), None, 1.5, "linear"), Interpreting(), "fp32", seed=0)
    results = [[Value.of(resized(x.numpy()))] for (x,) in prepared.model.inputs]
    assert (not judge(prepared.expectation, results).faults) == right


def test_large_integers_are_compared_as_integers():
    expectation = expectation_of(torch.clone, X(1).exactly([2**60]).of(torch.int64))
    assert judge(expectation, [[Value.of(torch.tensor([2**60 + 1]))]] * 3).faults


def test_a_bound_that_would_let_anything_through_gives_no_pass():
    outcome = pipeline.run_here(case("c", lambda x: (x * 1e7).sin(), X(64)), Interpreting())
    assert outcome.verdict == "invalid" and "ill-conditioned" in outcome.detail
