"""Patches that make tracing with a dynamic size cheaper, on the terms of `torch_speedups`.

For each tensor that it makes, torch works out the size of its memory anew, in dozens of steps of symbolic arithmetic.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

# Their results follow from their operands alone. That of `mod` also depends on what is known of their ranges.
_PURE = "add", "sub", "mul", "int_floordiv", "sym_max", "sym_min", "eq", "ne", "lt", "le", "gt", "ge", "and_", "or_"


def remember_symbolic_arithmetic() -> None:
    from torch.fx.experimental.sym_node import SymNode

    for name in _PURE:
        setattr(SymNode, name, _remembering(getattr(SymNode, name)))
    general_wrap, is_number = (
        SymNode.wrap_int,
        functools.lru_cache(4096, typed=True)(lambda expression: expression.is_number),
    )

    def wrap_int(node: Any, number: int) -> Any:
        if node.fx_node is not False or type(number) is not int:
            return general_wrap(node, number)
        known = _memory_of(node.shape_env)
        if number not in known:
            known[number] = vars(general_wrap(node, number)).copy()
        return _node_with(SymNode, known[number])

    def expr(node: Any) -> Any:
        if node._expr_cache is not None and node._expr_ver == node.shape_env._replacements_version_counter:
            return node._expr_cache
        return node._expr if isinstance(node._expr, int) or is_number(node._expr) else general_expr(node)

    def maybe_as_int(node: Any) -> int | None:
        expression = node.expr
        return int(expression) if is_number(expression) else None

    general_expr = vars(SymNode)["expr"].fget
    for name, patched in {"wrap_int": wrap_int, "expr": property(expr), "maybe_as_int": maybe_as_int}.items():
        setattr(SymNode, name, patched)


def _remembering(general: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    def operation(left: Any, right: Any) -> Any:
        # With an fx_node, a solver checks each step. Without a hint, a size depends on data.
        plain = type(right) is type(left) and left.fx_node is False
        if not (plain and isinstance(left._hint, int) and isinstance(right._hint, int)) or get_proxy_mode():
            return general(left, right)
        known, flags = _memory_of(left.shape_env), (left._optimized_summation, right._optimized_summation)
        key = general, left.expr, right.expr, left._hint, right._hint, flags
        if (fields := known.get(key)) is None:
            result = general(left, right)
            result.maybe_as_int()  # which fills its own cache
            fields = known[key] = vars(result).copy()
        return _node_with(type(left), fields)

    return operation


@functools.lru_cache(maxsize=1)
def _memory_of(shape_env: object) -> dict[Any, Any]:
    """Only for the latest set of symbols, since what is remembered keeps it alive."""
    return {}


def _node_with(kind: type, fields: dict[str, Any]) -> Any:
    """A new one each time, since a tracer tells them apart by identity."""
    node: Any = object.__new__(kind)
    node.__dict__ = fields.copy()
    return node


def remember_memory_formats() -> None:
    """Each operand and result of a fake operator has its strides compared. Any guard is added the first time."""
    from torch._subclasses import fake_tensor
    from torch.fx.passes import shape_prop

    for module, name in (
        (fake_tensor, "suggest_memory_format"),
        (shape_prop, "is_contiguous_for_memory_format_or_false"),
    ):
        vars(module)[name] = _by_sizes_and_strides(vars(module)[name])


def _by_sizes_and_strides(general: Callable[..., Any]) -> Callable[..., Any]:
    def answer(tensor: torch.Tensor, **options: Any) -> Any:
        if not tensor._has_symbolic_sizes_strides or tensor.layout != torch.strided or tensor.is_nested:
            return general(tensor, **options)
        sizes = *tensor.shape, *tensor.stride()
        nodes = [size.node for size in sizes if isinstance(size, torch.SymInt)]
        if not nodes or any(node.hint is None for node in nodes):
            return general(tensor, **options)
        known = _memory_of(shape_env := nodes[0].shape_env)
        key = general, *options.values(), shape_env._suppress_guards_tls(), *map(expression_of, sizes)
        if key not in known:
            known[key] = general(tensor, **options)
        return known[key]

    return answer


def trace_no_sizes_of_memory() -> None:
    """Each step towards the size of a functional tensor's memory becomes a node, which nothing reads."""
    from torch._subclasses.functional_tensor import FunctionalTensor
    from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

    general = FunctionalTensor.__new__

    def new(cls: Any, elem: torch.Tensor, mode: Any) -> Any:
        if not elem._has_symbolic_sizes_strides:
            return general(cls, elem, mode)
        with disable_proxy_modes_tracing():
            return general(cls, elem, mode)

    FunctionalTensor.__new__ = staticmethod(new)  # type: ignore[method-assign]


def expression_of(size: int | torch.SymInt) -> Any:
    """What can be hashed and compared without a guard."""
    return size if isinstance(size, int) else size.node.expr
