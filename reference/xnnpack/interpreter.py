"""Runs an XNNPACK graph in numpy, and stops at the first rule that it breaks."""

from collections.abc import Sequence

import numpy as np
import torch

from edge_cts.reference.emitted import functions, values
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, Graph, Op
from edge_cts.reference.xnnpack.datatypes import DataType
from edge_cts.reference.xnnpack.nodes import NODES

__all__ = ["MAX_RANK", "interpret"]

MAX_RANK = 6


def interpret(graph: Graph, inputs: Sequence[Array], stored: values.Stored | None = None) -> list[Array]:
    """Give the graph's outputs. Inputs and outputs are stored elements, with their axes in the order of memory.

    As in XNNPACK, shapes follow from the inputs, and only those of static tensors are taken as declared. A node
    computes in float64 and rounds once, to its output's type. `stored` gains each tensor as it is written.
    """
    if [array.dtype for array in inputs] != [tensor.dtype.storage for tensor in graph.inputs]:
        wanted, given = "; ".join(map(str, graph.inputs)), "; ".join(map(values.describe, inputs))
        raise ValueError(f"the graph takes ({wanted}), and is given ({given})")
    stored = {} if stored is None else stored
    stored.update(zip(graph.inputs, inputs, strict=True))
    for op in graph.ops:
        try:
            with np.errstate(all="ignore"):
                _run(op, stored)
        except (InvalidGraph, NotInterpretable) as error:
            raise type(error)(f"{op.type} '{op.name}': {error}") from None
    for tensor in graph.outputs:
        require(tensor in stored and tensor not in graph.inputs, f"no node writes the output {tensor.name}")
    return [stored[tensor] for tensor in graph.outputs]


def _run(op: Op, stored: values.Stored) -> None:
    if op.type not in NODES:
        raise NotInterpretable("the interpreter has no such node")
    rule = NODES[op.type]
    require(len(op.inputs) in rule.inputs, f"it cannot have {len(op.inputs)} inputs")
    if flags := op.params.get("flags", 0) & ~rule.flags:
        raise NotInterpretable(f"the interpreter lacks its flags {flags:#x}")
    if unknown := set(op.params) - {*rule.params, "flags", "output_min", "output_max"}:
        raise NotInterpretable(f"the interpreter lacks its parameters {sorted(unknown)}")
    for tensor in (*op.inputs, *op.outputs):
        require(len(tensor.shape) <= MAX_RANK, f"{tensor} has more than {MAX_RANK} axes")
        values.check_encoding(tensor)

    results = rule.compute(op, *(values.decode(tensor, values.read(tensor, stored)) for tensor in op.inputs))
    require(len(results) == len(op.outputs), f"it cannot have {len(op.outputs)} outputs")
    low, high = op.params.get("output_min", -np.inf), op.params.get("output_max", np.inf)
    for tensor, real in zip(op.outputs, results, strict=True):
        require(tensor not in stored and tensor.data is None, f"{tensor.name} already has a value")
        if rule.clamps:
            real = functions.clamp(real, low, high)
        if tensor.dtype is DataType.bf16:
            real = torch.tensor(real).bfloat16().float().numpy()
        stored[tensor] = values.encode(tensor, real)
