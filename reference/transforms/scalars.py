"""Scalar lifting: a number becomes a tensor, which a quantizer can observe and a backend can store.

The rule
    A number among an operator's operands becomes a constant without axes, of the dtype that the operator computes in.
    That is its result's, and for a comparison the one that both sides are promoted to: integers are compared with 0.5
    as floats. The other operands are converted to it. `leaky_relu` becomes `prelu`, whose slope is a tensor.

When it applies
    To arithmetic, comparisons, `where` and `masked_fill`, if that dtype holds the number: an integer exactly, and a
    float to its full precision. PyTorch multiplies halves by 1e5 in float32, so that number stays one.

What it preserves
    Every dtype, and every result up to one rounding of the number.
"""

import math
from typing import Any

import torch
from torch.fx import Node

from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.transforms.nodes import arguments, aten, calls, name_of, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

COMPARISONS = "eq ne lt le gt ge"
ARITHMETIC = "add sub mul div remainder fmod maximum minimum pow bitwise_and bitwise_or bitwise_xor"
_RENAMED = {"rsub": "sub", "leaky_relu": "prelu"} | {f"__{name}__": f"bitwise_{name}" for name in ("and", "or", "xor")}
_OVERLOADS = {"pow": "Tensor_Tensor", "where": "self"}
_OPERANDS = ("self", "other", "exponent", "value", "negative_slope")


def numbers_of(node: Node) -> dict[str, Any]:
    """The operands that are numbers, by name."""
    if not calls(node, f"{ARITHMETIC} {COMPARISONS} {' '.join(_RENAMED)} floor_divide where masked_fill"):
        return {}
    return {name: x for name, x in _operands(node).items() if isinstance(x, int | float)} if is_tensor(node) else {}


@transformation
def lift_scalars(rewriter: Rewriter) -> None:
    for node in filter(numbers_of, rewriter.visit()):
        given, operands, numbers = arguments(node), _operands(node), numbers_of(node)
        if not all(is_tensor(x) for name, x in operands.items() if name not in numbers):
            continue  # a size, which is known only at run time
        dtype = traced(node).dtype
        if calls(node, COMPARISONS):
            dtype = torch.result_type(*(traced(x) if is_tensor(x) else x for x in operands.values()))
        if not all(_holds(dtype, number) for number in numbers.values()):
            continue
        for name, x in operands.items():
            if name in numbers:
                given[name] = rewriter.constant(torch.tensor(x, dtype=dtype), f"{node.name}_{name}")
            elif traced(x).dtype != dtype:
                given[name] = rewriter.call(aten._to_copy.default, x, dtype=dtype)
        if calls(node, "rsub"):
            given["self"], given["other"] = given["other"], given["self"]
        # A quantizer refuses keywords, so those that say nothing are left out.
        keywords = {name: given.pop(name, idle) for name, idle in (("alpha", 1), ("rounding_mode", None))}
        keywords = {name: value for name, value in keywords.items() if value not in (1, None)}
        rewriter.replace(node, rewriter.call(_on_tensors(node, keywords), *given.values(), **keywords))


def _operands(node: Node) -> dict[str, Any]:
    return {name: x for name, x in arguments(node).items() if name in _OPERANDS}


def _on_tensors(node: Node, keywords: dict[str, Any]) -> Any:
    name = _RENAMED.get(name_of(node), name_of(node))
    overload = "Tensor_mode" if "rounding_mode" in keywords else _OVERLOADS.get(name, "Tensor")
    op = getattr(aten, name)
    return getattr(op, overload if overload in op.overloads() else "default")


def _holds(dtype: torch.dtype, number: float) -> bool:
    if dtype.is_floating_point or dtype.is_complex:
        limits = torch.finfo(dtype)
        return number == 0 or not math.isfinite(number) or limits.tiny <= abs(number) <= limits.max
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low <= number <= high and number == int(number)
