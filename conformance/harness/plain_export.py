"""Runs a pack with no backend, to tell a fault of the packing from one of the backend."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_structure, tree_unflatten

from edge_cts.backends.base import Backend, Program, Runnable
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.sources import Address


def packs_soundly(addresses: Sequence[Address], seed: int) -> bool:
    """A job for a child. It raises if PyTorch cannot export or run the pack."""
    backend = _PlainExport()
    lowered = pipeline.lower([address.case() for address in addresses], backend, "fp32", seed)
    results = pipeline.execute(lowered, backend)
    return not any(pipeline.conclude(lowered, part, results).verdict.failed for part in lowered.parts)


class _PlainExport(Backend):
    delegates = False

    def lower(self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str) -> Program:
        self._module = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes).module(check_guards=False)
        self._structure = tree_structure(inputs)
        return Program("exported", {}, [])

    def load(self, program: Program) -> Runnable:
        return lambda *inputs: tree_leaves(self._module(*tree_unflatten(inputs, self._structure)))
