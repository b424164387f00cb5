"""The oracle: an exported graph, interpreted in float64.

Every floating-point value is widened, those that the model itself makes or casts included. The exceptions are
operators whose meaning depends on the dtype. They run at the dtype that the graph declares.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_map_only

from edge_cts.reference.arithmetic import unit_roundoff
from edge_cts.reference.programs.queries import base_name, declared_dtype, is_mutating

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
        self._specs = program.graph_signature.input_specs
        self.state = widened_state({**program.state_dict, **program.constants})
        self._interpreter = _WideInterpreter(program.graph_module, rounding)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        given = iter(inputs)
        values = [next(given) if s.kind is InputKind.USER_INPUT else self.state[str(s.target)] for s in self._specs]
        with in_float64():
            outputs = self._interpreter.run(*values, enable_io_processing=False)
        return list(tree_map_only(torch.Tensor, torch.clone, outputs))


def widened_state(held: Mapping[str, Any]) -> dict[str, Any]:
    """Tied weights and aliased buffers stay one tensor."""
    tensors = {id(value): value for value in held.values() if isinstance(value, torch.Tensor)}
    copies = {key: widened(tensor) for key, tensor in tensors.items()}
    return {name: copies.get(id(value), value) for name, value in held.items()}


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    with torch.no_grad(), _default_dtype(torch.float64):
        yield


def as_function(module: GraphModule, rounding: torch.dtype | None = None) -> Callable[..., Any]:
    """A nested graph, as the operand of cond or map."""
    return lambda *args: _WideInterpreter(module, rounding).run(*args, enable_io_processing=False)


def evaluate(node: Node, value_of: Callable[[Node], Any]) -> Any:
    """One call of a function or an operator, on wide values. Call it inside `in_float64`."""
    target: Any = node.target
    op = str(target)
    if op == "aten._assert_tensor_metadata.default":
        return None
    if isinstance(target, torch._ops.OpOverload) and _needs_declared_dtype(node):
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda each: _as_declared(each, value_of(each)))
        with _default_dtype(torch.float32):
            return tree_map_only(torch.Tensor, widened, target(*args, **kwargs))
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value_of)
    if target is torch.ops.higher_order.cond:
        condition, if_true, if_false, operands = cast(Any, args)
        return (if_true if condition else if_false)(*operands)
    if base_name(op) == "rms_norm" and (len(args) < 4 or args[3] is None):
        args = (*(*args, None)[:3], torch.finfo(torch.promote_types(declared_dtype(node), torch.float32)).eps)
    args = tuple(wide(each) if isinstance(each, torch.dtype) else each for each in args)
    return target(*args, **{name: wide(e) if isinstance(e, torch.dtype) else e for name, e in kwargs.items()})


class _WideInterpreter(Interpreter):
    def __init__(self, module: GraphModule, rounding: torch.dtype | None) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.rounding = rounding

    def run_node(self, n: Node) -> Any:
        if n.op == "get_attr" and isinstance(nested := self.fetch_attr(str(n.target)), GraphModule):
            return as_function(nested, self.rounding)
        if not isinstance(n.target, torch._ops.OperatorBase):
            return super().run_node(n)
        result = evaluate(n, self.env.__getitem__)
        return result if self.rounding is None else tree_map_only(torch.Tensor, self._round_in_place, result)

    def _round_in_place(self, tensor: torch.Tensor) -> torch.Tensor:
        # A view is of values that are rounded already.
        if tensor.is_floating_point() and tensor._base is None:
            tensor.copy_(tensor.to(self.rounding))
        return tensor


def _as_declared(source: Node, value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or value.dtype not in (torch.float64, torch.complex128):
        return value
    declared = declared_dtype(source)
    # The nodes that a quantizer adds declare nothing.
    return value.to(declared if wide(declared) == value.dtype else torch.float32)


def _needs_declared_dtype(node: Node) -> bool:
    op = str(node.target)
    if is_mutating(node):
        return False
    if base_name(op) in _CASTS:
        source, result = declared_dtype(node.all_input_nodes[0]), declared_dtype(node)
        both_float = source.is_floating_point and result.is_floating_point
        return source != result and not (both_float and unit_roundoff(result) <= unit_roundoff(source))
    quantizes = op.startswith(("quantized_decomposed.", "torchao."))
    return base_name(op) in _DTYPE_DEPENDENT or op.endswith((".view.dtype", ".Tensor_mode")) or quantizes


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
