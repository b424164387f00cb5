"""The oracle: an exported graph, interpreted in float64.

Every floating-point value is widened, those that the model itself makes or casts included. The exceptions are
operators whose meaning depends on the dtype. They run at the dtype that the graph declares.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.reference.arithmetic import unit_roundoff
from edge_cts.reference.programs.queries import arguments_of, base_name, declared_dtype, is_mutating
from edge_cts.reference.programs.running import arguments, as_declared, as_function, cloned
from edge_cts.reference.programs.state import state_of

ValueOf = Callable[[Node], Any]

_CASTS = {"to", "_to_copy", "type_as"}
# `x == 0.1` compares with the nearest float32 to 0.1, and nan_to_num's default is the dtype's largest value.
_DTYPE_DEPENDENT = {
    *("eq", "ne", "lt", "le", "gt", "ge", "nextafter", "nan_to_num", "isinf", "isfinite", "floor_divide", "remainder"),
    *("fmod", "threshold", "hardshrink", "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"),
    *("_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "bucketize", "searchsorted"),
}


def wide(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else torch.complex128 if dtype.is_complex else dtype


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(wide(tensor.dtype), copy=True)


class Oracle:
    """Calls a program as a backend does: flat inputs, updated in place; flat outputs; state kept between calls.

    With `rounding`, each operator's result is rounded to that dtype, which imitates eager PyTorch at a precision
    that it was not run at.
    """

    def __init__(self, program: ExportedProgram, rounding: torch.dtype | None = None) -> None:
        self._program = program
        self.state = _widened_state(state_of(program))
        self._function = as_function(program.graph_module, partial(_rounded, rounding) if rounding else evaluate)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        with in_float64():
            return list(cloned(self._function(*arguments(self._program, self.state, inputs))))


def _widened_state(held: Mapping[str, Any]) -> dict[str, Any]:
    """Tied weights and aliased buffers stay one tensor."""
    tensors = {id(value): value for value in held.values() if isinstance(value, torch.Tensor)}
    copies = {key: widened(tensor) for key, tensor in tensors.items()}
    return {name: copies.get(id(value), value) for name, value in held.items()}


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    with torch.no_grad(), _default_dtype(torch.float64):
        yield


def evaluate(node: Node, value_of: Callable[[Node], Any]) -> Any:
    """One call of a function or an operator, on wide values. Call it inside `in_float64`."""
    return evaluator(node)(value_of)


def evaluator(node: Node) -> Callable[[ValueOf], Any]:
    """For a node that is evaluated many times."""
    target: Any = node.target
    op, args = str(target), node.args
    if op == "aten._assert_tensor_metadata.default":
        return lambda value_of: None
    if not isinstance(target, torch._ops.OperatorBase) or target is torch.ops.higher_order.cond:
        return partial(as_declared, node)
    if isinstance(target, torch._ops.OpOverload) and _needs_declared_dtype(node):
        return partial(_at_declared_dtype, node, target)
    if base_name(op) == "rms_norm" and (len(args) < 4 or args[3] is None):
        args = (*(*args, None)[:3], torch.finfo(torch.promote_types(declared_dtype(node), torch.float32)).eps)
    args = tuple(wide(each) if isinstance(each, torch.dtype) else each for each in args)
    kwargs = {name: wide(each) if isinstance(each, torch.dtype) else each for name, each in node.kwargs.items()}
    return lambda value_of: target(*map_arg(args, value_of), **map_arg(kwargs, value_of))


def _rounded(dtype: torch.dtype, node: Node, value_of: Callable[[Node], Any]) -> Any:
    result = evaluate(node, value_of)
    for tensor in tree_leaves(result) if isinstance(node.target, torch._ops.OperatorBase) else ():
        # A view is of values that are rounded already.
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor._base is None:
            tensor.copy_(tensor.to(dtype))
    return result


def _at_declared_dtype(node: Node, target: Any, value_of: Callable[[Node], Any]) -> Any:
    narrowed = {each: _narrowed(each, value_of(each)) for each in node.all_input_nodes}
    args, kwargs = map_arg((node.args, node.kwargs), narrowed.__getitem__)
    with _default_dtype(torch.float32):
        result = target(*args, **kwargs)
    written = [each.name for each in target._schema.arguments if each.alias_info and each.alias_info.is_write]
    for name in written:
        map_arg(arguments_of(node)[name], lambda each: value_of(each).copy_(narrowed[each]))
    return widened(result) if isinstance(result, torch.Tensor) else tree_map_only(torch.Tensor, widened, result)


def _narrowed(source: Node, value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or value.dtype not in (torch.float64, torch.complex128):
        return value
    declared = declared_dtype(source)
    # The nodes that a quantizer adds declare nothing.
    return value.to(declared if wide(declared) == value.dtype else torch.float32)


def _needs_declared_dtype(node: Node) -> bool:
    op = str(node.target)
    if not op.startswith(("aten.", "prims.")):  # Given float64, a custom kernel may return memory that it never wrote.
        return True
    if is_mutating(node):
        return False
    if base_name(op) in _CASTS:
        source, result = declared_dtype(node.all_input_nodes[0]), declared_dtype(node)
        both_float = source.is_floating_point and result.is_floating_point
        return source != result and not (both_float and unit_roundoff(result) <= unit_roundoff(source))
    return base_name(op) in _DTYPE_DEPENDENT or op.endswith((".view.dtype", ".Tensor_mode"))


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
