"""Reference lowerings from ATen to a delegate's ops: what a builder should have emitted.

A rule is written once, against `OpSet`. Each library says how it spells those few operations, as the `OP_SET` of
`edge_cts.reference.<library>.lowering`.
"""

import pkgutil
from pathlib import Path

from torch.export import ExportedProgram

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Graph
from edge_cts.reference.lowerings import (
    convolution,
    elementwise,
    linear,
    movement,
    normalization,
    pooling,
    quantization,
    softmax,
)
from edge_cts.reference.lowerings.driver import lower_with
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, short_name
from edge_cts.reference.programs.queries import updates_in_place

__all__ = ["OpSet", "Refused", "lower", "rule_for"]

_LIBRARIES = sorted(path.parent.name for path in Path(__file__).parents[1].glob("*/lowering.py"))
_RULES = {
    name: rule
    for module in (convolution, elementwise, linear, movement, normalization, pooling, quantization, softmax)
    for rule, names in module.RULES.items()
    for name in names.split()
}


def rule_for(op: str) -> Lowering | None:
    """The rule for an operator such as aten.permute_copy.default."""
    return _RULES.get(short_name(op)) if op.startswith(("aten.", "quantized_decomposed.", "torchao.")) else None


def lower(program: ExportedProgram, op_set: str | type[OpSet]) -> Graph:
    """Give a graph with the program's inputs and outputs, contiguous and in order.

    `op_set` is the name of a library that the reference knows, or the class that spells another's ops.
    """
    if isinstance(op_set, str) and op_set not in _LIBRARIES:
        raise ValueError(f"unknown op set {op_set!r}; choose from {', '.join(_LIBRARIES)}")
    ops = pkgutil.resolve_name(f"edge_cts.reference.{op_set}.lowering:OP_SET") if isinstance(op_set, str) else op_set
    if updates_in_place(program.graph_module):
        program = program.run_decompositions({})
    return lower_with(program, ops(), rule_for)
