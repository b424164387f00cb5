"""The sizes that a program's dynamic dimensions may take together."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

Sizes = Mapping[sympy.Symbol, int]
_NEIGHBOURS = 16  # a guard such as "a multiple of 16" refuses most sizes


def input_nodes(program: ExportedProgram) -> list[Node]:
    placeholders = zip(program.graph_signature.input_specs, program.graph.nodes, strict=False)
    return [node for spec, node in placeholders if spec.kind is InputKind.USER_INPUT]


class Dimensions:
    """Each dynamic axis is an expression in symbols. So those that share a Dim, or derive from one, move together."""

    def __init__(self, program: ExportedProgram) -> None:
        self._ranges = program.range_constraints
        self._axes = {
            (position, axis): size.node.expr
            for position, node in enumerate(input_nodes(program))
            for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
        }
        # In the order of the inputs: the names are made up, and may differ from run to run.
        found = (symbol for size in self._axes.values() for symbol in sorted(size.free_symbols, key=str))
        self.symbols: list[sympy.Symbol] = list(dict.fromkeys(found))

    def sizes_in(self, inputs: Sequence[Any]) -> Sizes:
        """Empty if the inputs do not fit the program."""
        equations = [size - inputs[position].shape[axis] for (position, axis), size in self._axes.items()]
        solutions = sympy.solve(equations, self.symbols, dict=True) if equations else []
        solved = solutions[0] if solutions else {}
        whole = all(symbol in solved and solved[symbol].is_Integer for symbol in self.symbols)
        return {symbol: int(solved[symbol]) for symbol in self.symbols} if whole else {}

    def shapes(self, inputs: Sequence[Any], sizes: Sizes) -> dict[int, list[int]]:
        """By position, for those of the inputs that have a dynamic axis."""
        shapes = {position: list(inputs[position].shape) for position, _ in self._axes}
        for (position, axis), size in self._axes.items():
            shapes[position][axis] = int(size.subs(sizes))
        return shapes

    def others(self, symbol: sympy.Symbol, size: int, larger: bool) -> list[int]:
        """Best first: about half or twice the size."""
        if (limits := self._ranges.get(symbol)) is None:
            return []
        if larger:
            # Where no maximum is declared, ExecuTorch plans memory for the example's size.
            most = min(int(limits.upper), 2 * size + 1) if limits.upper.is_Integer else size
            return list(range(most, size, -1)[:_NEIGHBOURS])
        least = max(int(limits.lower), size // 2, min(size - 1, 2), 1)
        return list(range(least, size)[:_NEIGHBOURS])
