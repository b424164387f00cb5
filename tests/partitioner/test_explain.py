import torch
from torch import nn
from torch.nn import functional as F

from edge_cts.checking.explain import explain


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.pool = nn.Linear(6, 6), nn.Softmax(0), nn.MaxPool2d(2, 3)

    def forward(self, x):
        y = self.norm(self.layer(x)).cumsum(0).cumsum(1)
        padded = F.avg_pool2d(y, 3, 1, 1, count_include_pad=False, divisor_override=9)
        return self.pool(padded), y**2.0


def test_it_groups_by_reason_and_says_where_the_two_partitioners_differ():
    program = torch.export.export(Mixed(), (torch.ones(1, 2, 6, 6),))
    before = str(program)
    assert explain(program, "fp32").splitlines() == [
        "XNNPACK at fp32 took 2 of 7 operators, in 2 partitions.",
        "On the CPU, by reason:",
        "  XNNPACK has no rule for this operator (2)",
        "    aten.cumsum.default x2: aten_cumsum_default, aten_cumsum_default_1",
        "  it is not over the last dimension (1)",
        "    aten._softmax.default x1: norm",
        "  part of aten.max_pool2d.default, which was decomposed: the stride is larger than the window (1)",
        "    aten.max_pool2d_with_indices.default x1: pool",
        "  the reference would take it, and ExecuTorch's partitioner did not: a lost opportunity (1)",
        "    aten.pow.Tensor_Scalar x1: aten_pow_tensor_scalar",
        "Taken, though the reference refuses them; they may fail or compute wrongly:",
        "  divisor_override changes the divisor (1)",
        "    aten.avg_pool2d.default x1: aten_avg_pool2d_default",
    ]
    assert str(program) == before


def test_a_model_that_is_taken_whole():
    program = torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),))
    assert (
        explain(program, "fp32") == "XNNPACK at fp32 took 1 of 1 operator, in 1 partition.\nNothing stayed on the CPU."
    )


def test_nested_graphs():
    class Branches(nn.Module):
        def forward(self, x, flag):
            return torch.cond(flag, torch.sin, torch.cos, (x,))

    program = torch.export.export(Branches(), (torch.ones(2), torch.tensor(True)))
    assert "does not look into nested graphs" in explain(program, "fp32")
