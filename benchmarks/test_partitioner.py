"""Partitioning must scale with the graph: ten times the nodes may take at most fifteen times as long."""

import torch

from edge_cts.reference.xnnpack_partitioner import partition

from .scaling import growth


class Layers(torch.nn.Module):
    """Five nodes a layer: a weight, three operators to claim, and one on the CPU that starts a new partition."""

    def __init__(self, nodes):
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.ones(4, 4) for _ in range(nodes // 5))

    def forward(self, x):
        for weight in self.weights:
            y = torch.nn.functional.linear(x, weight).relu()
            x = y + y.cumsum(0)
        return x


def test_partitioning_5000_nodes_against_500(benchmark):
    small, large = (torch.export.export(Layers(nodes), (torch.ones(4, 4),)) for nodes in (500, 5000))
    result, ratio = growth(benchmark, partition, small, large)
    assert len(result.partitions) == 1001
    assert ratio <= 15
