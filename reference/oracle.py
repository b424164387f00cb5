"""The oracle: an exported graph, interpreted in float64.

Every floating-point value is widened, those that the model itself makes or casts included. The exceptions are
operators whose meaning depends on the dtype. They run at the dtype that the graph declares.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_map_only

from edge_cts.reference.graphs import base_name, declared_dtype, is_mutating
from edge_cts.reference.precision import unit_roundoff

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
    that it was not run at. After a call, `operands` holds the arguments of the `watched` nodes.
    """

    def __init__(
        self, program: ExportedProgram, rounding: torch.dtype | None = None, watched: Collection[Node] = ()
    ) -> None:
        self._specs = program.graph_signature.input_specs
        held = {**program.state_dict, **program.constants}
        # Tied weights and aliased buffers stay one tensor.
        copies = {id(value): widened(value) for value in held.values() if isinstance(value, torch.Tensor)}
        self.state: dict[str, Any] = {name: copies.get(id(value), value) for name, value in held.items()}
        self._interpreter = _WideInterpreter(program.graph_module, rounding, watched)
        self.operands = self._interpreter.operands

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        given = iter(inputs)
        values = [next(given) if s.kind is InputKind.USER_INPUT else self.state[str(s.target)] for s in self._specs]
        with torch.no_grad(), _default_dtype(torch.float64):
            outputs = self._interpreter.run(*values, enable_io_processing=False)
        return list(tree_map_only(torch.Tensor, torch.clone, outputs))


class _WideInterpreter(Interpreter):
    def __init__(self, module: GraphModule, rounding: torch.dtype | None, watched: Collection[Node]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.rounding, self.watched = rounding, watched
        self.operands: dict[Node, tuple[Any, Any]] = {}

    def run_node(self, n: Node) -> Any:
        if n.op == "get_attr" and isinstance(nested := self.fetch_attr(str(n.target)), GraphModule):
            return lambda *args: _WideInterpreter(nested, self.rounding, ()).run(*args, enable_io_processing=False)
        if not isinstance(n.target, torch._ops.OperatorBase):
            return super().run_node(n)
        op = str(n.target)
        if op == "aten._assert_tensor_metadata.default":
            return None
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        if n in self.watched:
            self.operands[n] = args, kwargs
        if n.target is torch.ops.higher_order.cond:
            return args[1 if args[0] else 2](*args[3])
        if _needs_declared_dtype(n):
            return self._run_as_declared(n, n.target)
        if base_name(op) == "rms_norm" and (len(args) < 4 or args[3] is None):
            args = (*(*args, None)[:3], torch.finfo(torch.promote_types(declared_dtype(n), torch.float32)).eps)
        args, kwargs = tree_map_only(torch.dtype, wide, (args, kwargs))
        result = n.target(*args, **kwargs)
        return result if self.rounding is None else tree_map_only(torch.Tensor, self._round_in_place, result)

    def _run_as_declared(self, node: Node, op: Callable[..., Any]) -> Any:
        def declared(source: Node) -> Any:
            value = self.env[source]
            return value.to(declared_dtype(source)) if isinstance(value, torch.Tensor) else value

        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), declared)
        with _default_dtype(torch.float32):
            return tree_map_only(torch.Tensor, widened, op(*args, **kwargs))

    def _round_in_place(self, tensor: torch.Tensor) -> torch.Tensor:
        # A view is of values that are rounded already.
        if tensor.is_floating_point() and tensor._base is None:
            tensor.copy_(tensor.to(self.rounding))
        return tensor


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
