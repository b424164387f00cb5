"""A model with a dynamic length and state, which XNNPACK takes in several parts."""

import torch

from edge_cts.conformance.case import Case, Model


class Partitioned(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(32, 32), torch.nn.Linear(32, 32)
        self.register_buffer("cache", torch.zeros(1, 2, 8, 16))

    def forward(self, x, positions):
        heads = self.first(x).view(1, -1, 2, 16).transpose(1, 2)
        scores = heads @ self.cache.index_copy_(2, positions, heads * 0.5).mT
        return self.second(x.cumsum(1) + x), scores.softmax(-1)


def build(rng):
    torch.manual_seed(0)
    length = torch.export.Dim("length", max=8)
    return Model(Partitioned(), [(torch.randn(1, 3, 32), torch.arange(3))], ({1: length}, {0: length}))


PARTITIONED = Case("partitioned", build, tags=frozenset({"model"}))
