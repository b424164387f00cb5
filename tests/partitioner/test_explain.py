import torch
from executorch.backends.xnnpack.partition.config.gemm_configs import LinearConfig
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge
from parameterized import parameterized
from torch import nn
from torch.nn import functional as F

from edge_cts.backends.inspection.inspector import Inspector, PartitionerInspector
from edge_cts.backends.portable import PortableBackend
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.checking.explain import explain
from edge_cts.conformance.case import Case, Model


def explained(module, *inputs, backend=None):
    case = Case("model", lambda rng: Model(module, [inputs], settings=frozenset()))
    return explain(case, backend or XnnpackBackend(), "fp32", seed=0)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.pool = nn.Linear(6, 6), nn.Softmax(0), nn.MaxPool2d(2, 3)

    def forward(self, x):
        y = self.norm(self.layer(x)).cumsum(0).cumsum(1)
        padded = F.avg_pool2d(y, 3, 1, 1, count_include_pad=False, divisor_override=9)
        return self.pool(padded), y**2.0


def test_it_groups_by_reason_and_says_where_the_two_partitioners_differ():
    assert explained(Mixed(), torch.ones(1, 2, 6, 6)).splitlines() == [
        "XNNPACK at fp32 took 2 of 7 operators, in 2 partitions.",
        "On the CPU, by reason:",
        "  XNNPACK has no rule for this operator (2)",
        "    aten.cumsum.default x2: aten_cumsum_default, aten_cumsum_default_1",
        "  it is not over the last dimension (1)",
        "    aten._softmax.default x1: norm",
        "  part of aten.max_pool2d.default, which was decomposed: the stride is larger than the window (1)",
        "    aten.max_pool2d_with_indices.default x1: pool",
        "  the reference would take it, and the real partitioner did not: a lost opportunity (1)",
        "    aten.pow.Tensor_Scalar x1: aten_pow_tensor_scalar",
        "Taken, though the reference refuses them; they may fail or compute wrongly:",
        "  divisor_override changes the divisor (1)",
        "    aten.avg_pool2d.default x1: aten_avg_pool2d_default",
    ]


def test_a_model_that_is_taken_whole():
    text = explained(nn.Linear(2, 2), torch.ones(1, 2))
    assert text == "XNNPACK at fp32 took 1 of 1 operator, in 1 partition.\nNothing stayed on the CPU."


def test_nested_graphs():
    class Branches(nn.Module):
        def forward(self, x, flag):
            return torch.cond(flag, torch.sin, torch.cos, (x,))

    assert "does not look into nested graphs" in explained(Branches(), torch.ones(2), torch.tensor(True))


class Product(nn.Module):
    def forward(self, x, weight):
        return F.linear(x, weight).abs()


def derived(*options):
    class Derived(XnnpackBackend):
        def partitioners(self, precision):
            return [XnnpackPartitioner(**each) for each in options]

    return Derived()


FORCED = {"force_non_static_weights_for_f32_linear": True}
ALL_TAKEN = "Nothing stayed on the CPU."


@parameterized.expand(
    [
        ([FORCED], "2 of 2 operators, in 1 partition", [ALL_TAKEN]),
        ([FORCED | {"per_op_mode": True}], "2 of 2 operators, in 2 partitions", [ALL_TAKEN]),
        ([FORCED | {"configs": [LinearConfig]}, FORCED], "2 of 2 operators, in 2 partitions", [ALL_TAKEN]),
        (
            [FORCED | {"configs": [LinearConfig]}],
            "1 of 2 operators, in 1 partition",
            ["On the CPU, by reason:", "  the partitioner's configs leave out this operator (1)"],
        ),
    ]
)
def test_a_derived_adapter_is_explained_with_its_own_partitioners(options, share, rest):
    first, *lines = explained(Product(), torch.ones(1, 2), torch.ones(3, 2), backend=derived(*options)).splitlines()
    assert first == f"XNNPACK at fp32 took {share}."
    assert [line for line in lines if not line.startswith("    ")] == rest


def test_the_reason_follows_the_adapters_precisions():
    backend = derived({"config_precisions": ConfigPrecisionType.DYNAMIC_QUANT})
    assert "none of the operator's precisions is enabled" in explained(nn.Sigmoid(), torch.ones(2), backend=backend)


def test_a_vendors_inspector_needs_only_its_refusals():
    class Wary(PartitionerInspector):
        def refusals(self, partitioner, program):
            return {node.name: "too steep" for node in program.graph.nodes if "sigmoid" in node.name}

    backend = XnnpackBackend()
    backend.inspector = lambda: Inspector(partitioner=Wary())
    lines = explained(nn.Sigmoid(), torch.ones(2), backend=backend).splitlines()
    assert (lines[0], lines[-2]) == ("The delegate at fp32 took 1 of 1 operator, in 1 partition.", "  too steep (1)")


def test_it_says_why_there_is_no_explanation():
    class OwnFlow(XnnpackBackend):
        def to_edge(self, program, *rest):
            return to_edge(program)

    assert [explained(nn.Sigmoid(), torch.ones(2), backend=each) for each in (PortableBackend(), OwnFlow())] == [
        "No explanation: PortableBackend.inspector() has no part for the partitioner.",
        "No explanation: OwnFlow lowers without the partitioners that its inspector watches.",
    ]
