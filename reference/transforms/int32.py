"""int64 to int32.

The rule
    An int64 tensor is held in int32 where its values are known to fit. Constants are known by their values, indices by
    the axis that they point into, and conversions by the dtype that they come from. Arithmetic carries these bounds on.
    An operator that needs int64, and the caller, get a conversion back.

When it applies
    Only where the bounds prove it. Nothing is known of an int64 input, so arithmetic on one stays in int64. As an index
    it is narrowed, since an index that does not fit is out of range.

What it preserves
    Every result exactly, and the dtypes of inputs and outputs.
"""

import itertools
import operator
from typing import Any

import torch
from torch.fx import Node, map_arg

from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.transforms.nodes import RESHAPES, arguments, aten, calls, name_of, operand, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

Bounds = tuple[int, int]
_INT32: Bounds = (-(2**31), 2**31 - 1)

# Their results are among their operands' values.
_SELECTING = f"""{RESHAPES} clone contiguous permute permute_copy transpose t unsqueeze unsqueeze_copy squeeze
    squeeze_copy expand expand_copy slice slice_copy select select_copy flatten flip repeat cat stack
    maximum minimum amax amin"""
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_COMPARISONS = "eq ne lt le gt ge"
_CASTS = "to _to_copy"
_INDEX_ARGUMENTS = {"embedding": "indices", "index": "indices", "index_select": "index"}
_GIVE_INDICES = "max min topk sort kthvalue max_pool2d_with_indices max_pool3d_with_indices"  # as their second result


@transformation
def narrow_int64(rewriter: Rewriter) -> None:
    _Narrowing(rewriter).run()


def is_int64(node: Any) -> bool:
    return is_tensor(node) and traced(node).dtype == torch.int64


class _Narrowing:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._known: dict[Node, Bounds] = {}
        self._narrowed: dict[Node, Node] = {}

    def run(self) -> None:
        rewriter = self._rewriter
        for node in rewriter.visit():
            if (index := _INDEX_ARGUMENTS.get(name_of(node))) and _fits((0, _elements(operand(node)))):
                indices = arguments(node)[index]
                rewriter.replace(node, rewriter.call_like(node, **{index: map_arg(indices, self._narrow)}))
            elif is_int64(node) and (bounds := self._bounds_of_result(node)) and _fits(bounds):
                self._known[node] = bounds
                if not calls(node, f"argmax argmin {_CASTS}") and name_of(node):
                    self._compute_narrow(node, bounds)
            elif calls(node, _COMPARISONS) and self._all_fit(node.args):
                rewriter.replace(node, rewriter.call(node.target, *map_arg(node.args, self._narrow)))

    def _compute_narrow(self, node: Node, bounds: Bounds) -> None:
        args, kwargs = map_arg((node.args, node.kwargs), self._narrow)
        dtype = {"dtype": torch.int32} if "dtype" in arguments(node) else {}
        narrow = self._rewriter.call(node.target, *args, **{**kwargs, **dtype})
        if traced(narrow).dtype == torch.int32:  # A narrower operand may have decided the dtype.
            wide = self._rewriter.replace(node, self._rewriter.call(aten._to_copy.default, narrow, dtype=torch.int64))
            self._known[wide], self._narrowed[wide] = bounds, narrow

    def _narrow(self, node: Node) -> Node:
        if not is_int64(node):
            return node
        if node not in self._narrowed:
            source = operand(node) if calls(node, _CASTS) and not is_int64(operand(node)) else node
            if (value := self._rewriter.value(node)) is not None:
                self._narrowed[node] = self._rewriter.constant(value.int(), f"{node.name}_int32")
            elif traced(source).dtype == torch.int32:
                self._narrowed[node] = source
            else:
                self._narrowed[node] = self._rewriter.call(aten._to_copy.default, source, dtype=torch.int32)
        return self._narrowed[node]

    def _bounds(self, argument: Any) -> Bounds | None:
        if isinstance(argument, int):
            return argument, argument
        if not is_tensor(argument) or traced(argument).is_floating_point() or traced(argument).is_complex():
            return None
        if (value := self._rewriter.value(argument)) is not None:
            return (int(value.min()), int(value.max())) if value.numel() else (0, 0)
        if (dtype := traced(argument).dtype) != torch.int64:
            return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        return self._known.get(argument)

    def _all_fit(self, operands: Any) -> bool:
        return all((bounds := self._bounds(x)) and _fits(bounds) for x in operands)

    def _bounds_of_result(self, node: Node) -> Bounds | None:
        if self._rewriter.value(node) is not None:
            return None  # It is stored narrow where it is needed.
        if node.target is operator.getitem:
            picks_index = calls(operand(node), _GIVE_INDICES) and node.args[1] == 1
            return (0, _elements(operand(operand(node)))) if picks_index else None
        if calls(node, "argmax argmin"):
            return 0, _elements(operand(node))
        if calls(node, _CASTS):
            return self._bounds(operand(node))
        if calls(node, "where"):
            values = list(node.args[1:])
        elif name_of(node) in _ARITHMETIC and arguments(node).get("alpha", 1) == 1:
            values = list(node.args[:2])
        elif calls(node, f"{_SELECTING} sum cumsum"):
            values = [x for x in node.all_input_nodes if is_tensor(x)]
        else:
            return None
        if not values or not self._all_fit(values):
            return None
        ranges = [bounds for x in values if (bounds := self._bounds(x))]
        if combine := _ARITHMETIC.get(name_of(node)):
            extremes = list(itertools.starmap(combine, itertools.product(*ranges)))
        elif calls(node, "sum cumsum"):
            extremes = [0, *(bound * _elements(operand(node)) for bound in ranges[0])]
        else:
            extremes = list(itertools.chain(*ranges))
        return min(extremes), max(extremes)


def _elements(node: Node) -> int:
    """The most elements that the tensor has on any call."""
    count = traced(node).numel()
    if isinstance(count, torch.SymInt):
        count = min(count.node.shape_env.bound_sympy(count.node.expr).upper, 2**63)
    return int(count)


def _fits(bounds: Bounds) -> bool:
    return _INT32[0] <= bounds[0] and bounds[1] <= _INT32[1]
