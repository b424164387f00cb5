"""Partitioning must scale with the graph: ten times the nodes may take at most fifteen times as long."""

import time

import torch

from edge_cts.reference.xnnpack_partitioner import partition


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
    seconds = {small: [], large: []}

    def timed(program):
        start = time.process_time()
        result = partition(program)
        seconds[program].append(time.process_time() - start)
        return result

    def setup():
        timed(small)  # The two sizes alternate, so that a change in the machine's load reaches both.
        return (large,), {}

    result = benchmark.pedantic(timed, setup=setup, rounds=5)
    ratio = min(seconds[large]) / min(seconds[small])
    benchmark.extra_info.update(small_seconds=min(seconds[small]), large_seconds=min(seconds[large]), ratio=ratio)
    print(benchmark.extra_info)
    assert len(result.partitions) == 1001
    assert ratio <= 15
