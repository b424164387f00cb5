"""A pass needs the backend to have taken the case's subject."""

import torch
import torch.nn.functional as F
from executorch.backends.xnnpack.partition.config.generic_node_configs import ReLUConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from edge_cts.backends.executorch_backend import ExecuTorchBackend
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.operands import W, X, case

CONV_RELU = case("conv-relu", lambda x, w: F.conv2d(x, w).relu(), X(1, 2, 5, 5), W(3, 2, 3, 3))


class TakesNothing(ExecuTorchBackend):
    def partitioners(self, precision):
        return []


class TakesRelu(ExecuTorchBackend):
    def partitioners(self, precision):
        return [XnnpackPartitioner(configs=[ReLUConfig])]


def test_delegating_nothing_is_declined():
    outcome = pipeline.run_here(CONV_RELU, TakesNothing())
    assert (outcome.verdict, outcome.delegated) == ("declined", 0)


def test_taking_only_a_neighbour_is_declined():
    outcome = pipeline.run_here(CONV_RELU, TakesRelu())
    assert (outcome.verdict, outcome.delegated, outcome.detail) == ("declined", 0.5, "not delegated: conv2d")


def test_a_subject_that_stays_in_float_is_declined_at_a_quantized_precision():
    outcome = pipeline.run_here(case("gelu", F.gelu, X(3, 5)), XnnpackBackend(), "int8")
    assert (outcome.verdict, outcome.detail) == ("declined", "not quantized: gelu")


def test_a_quantizer_that_loses_the_signal_is_blamed():
    one_outlier = X(2, 32).exactly([1000.0] + [0.1, -0.2, 0.3] * 21)
    ignoring_it = W(8, 32).exactly([0.0] + [0.5, -0.25] * 15 + [1.0])
    outcome = pipeline.run_here(case("outlier", F.linear, one_outlier, ignoring_it), XnnpackBackend(), "int8")
    assert (outcome.verdict, outcome.blame) == ("wrong-result", "quantizer")


def test_each_part_of_a_pack_is_credited_as_if_alone():
    cases = [CONV_RELU, case("cumsum", torch.cumsum, X(3, 4), 0), case("both", lambda x: x.relu().cumsum(0), X(3, 4))]
    lowered = pipeline.lower(cases, XnnpackBackend(), "fp32", seed=0)
    results = pipeline.execute(lowered, XnnpackBackend())
    outcomes = [pipeline.conclude(lowered, part, results) for part in lowered.parts]
    assert [(each.verdict, each.delegated) for each in outcomes] == [("pass", 1), ("declined", 0), ("declined", 0.5)]
