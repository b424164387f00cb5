"""Adapters that declare limits."""

import torch
from interpreting import Interpreting

from edge_cts.backends.base import Limit
from edge_cts.backends.xnnpack import XnnpackBackend


class Misreading(Interpreting):
    """It takes the memory of any input for that of a contiguous one."""

    def load(self, program):
        run = super().load(program)
        return lambda *inputs: run(*(x.as_strided(x.shape, torch.empty(x.shape).stride()) for x in inputs))


class Limited(Misreading):
    limits = frozenset(Limit)


class LimitedXnnpack(XnnpackBackend):
    limits = frozenset(Limit)
