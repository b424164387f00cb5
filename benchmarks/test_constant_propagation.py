"""Folding must scale with the graph: ten times the nodes may take at most fifteen times as long."""

import time

import torch

from edge_cts.reference.constant_propagation import propagate_constants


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
    seconds = {small: [], large: []}

    def fold(program):
        start = time.process_time()
        folded = propagate_constants(program)
        seconds[program].append(time.process_time() - start)
        return folded

    def setup():
        fold(small)  # The two sizes alternate, so that a change in the machine's load reaches both.
        return (large,), {}

    folded = benchmark.pedantic(fold, setup=setup, rounds=5)
    ratio = min(seconds[large]) / min(seconds[small])
    benchmark.extra_info.update(small_seconds=min(seconds[small]), large_seconds=min(seconds[large]), ratio=ratio)
    print(benchmark.extra_info)
    assert len(folded.constants) == 1000
    assert ratio <= 15
