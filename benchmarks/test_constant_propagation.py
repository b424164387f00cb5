"""Folding must scale with the graph: ten times the nodes may take at most fifteen times as long."""

import torch

from edge_cts.reference.constant_propagation import propagate_constants

from .scaling import growth


class Layers(torch.nn.Module):
    """Five nodes a layer: a weight, two operators that fold, and two that do not."""

    def __init__(self, nodes):
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.ones(4, 4) for _ in range(nodes // 5))

    def forward(self, x):
        for weight in self.weights:
            x = (x + weight.abs().t()).relu()
        return x


def test_folding_5000_nodes_against_500(benchmark):
    small, large = (torch.export.export(Layers(nodes), (torch.ones(4, 4),)) for nodes in (500, 5000))
    folded, ratio = growth(benchmark, propagate_constants, small, large)
    assert len(folded.constants) == 1000
    assert ratio <= 15
