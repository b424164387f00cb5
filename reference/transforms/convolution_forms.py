"""Convolutions in the forms that a backend has: over two axes or more, and not dilated if they are transposed.

The rule
    A stride, padding or dilation that is given once is written out for each axis. A convolution over one axis is
    rewritten by `conv1d_as_conv2d`.

    A dilated kernel is a larger one with zeros between its weights. Output padding must be less than the stride or the
    dilation, so where only the dilation allowed it, it becomes further zeros at the kernel's end. In a quantized kernel
    a zero is the zero point.

When it applies
    To every convolution. One stays dilated if its weight is not stored.

What it preserves
    Every result for finite inputs: only products with zero are added. Other readers of a weight see it as it was.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.reference.transforms.conv1d import conv1d_as_conv2d
from edge_cts.reference.transforms.nodes import CONVOLUTIONS, arguments, calls, name_of, operand, rank
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

_GEOMETRY = ("stride", "padding", "dilation", "output_padding")


def canonicalize_convolutions(program: ExportedProgram) -> ExportedProgram:
    return conv1d_as_conv2d(_write_out_geometry(program))


def is_dilated_and_transposed(conv: Node) -> bool:
    given = arguments(conv)
    return bool(given.get("transposed") or "transpose" in name_of(conv)) and max(given["dilation"]) > 1


@transformation
def _write_out_geometry(rewriter: Rewriter) -> None:
    for conv in rewriter.visit(CONVOLUTIONS):
        given = arguments(conv)
        axes = rank(given["weight"]) - 2
        lists = {name: list(given[name]) for name in _GEOMETRY if isinstance(given.get(name), list | tuple)}
        geometry = {name: values * (axes // len(values)) for name, values in lists.items()}
        changes: dict[str, Any] = {name: values for name, values in geometry.items() if values != lists[name]}
        if is_dilated_and_transposed(conv):
            padding = geometry["output_padding"]
            excess = [extra if extra >= step else 0 for extra, step in zip(padding, geometry["stride"], strict=True)]
            if weight := _dilated(rewriter, given["weight"], geometry["dilation"], excess):
                rest = [extra - moved for extra, moved in zip(padding, excess, strict=True)]
                changes |= {"weight": weight, "dilation": [1] * axes, "output_padding": rest}
        if changes:
            rewriter.replace(conv, rewriter.call_like(conv, **changes))


def _dilated(rewriter: Rewriter, weight: Node, dilation: Sequence[int], excess: Sequence[int]) -> Node | None:
    is_quantized = calls(weight, "dequantize_per_tensor dequantize_per_channel")
    kernel = rewriter.value(operand(weight) if is_quantized else weight)
    zero = _zero_point(rewriter, weight) if is_quantized else torch.zeros(())
    if kernel is None or zero is None:
        return None
    reach = [(size - 1) * step + 1 for size, step in zip(kernel.shape[2:], dilation, strict=True)]
    spread = zero.to(kernel.dtype).expand(*kernel.shape[:2], *map(sum, zip(reach, excess, strict=True))).clone()
    taps = [slice(0, end, step) for end, step in zip(reach, dilation, strict=True)]
    spread[(slice(None), slice(None), *taps)] = kernel
    stored = rewriter.constant(spread, f"{weight.name}_dilated")
    return rewriter.call_like(weight, input=stored) if is_quantized else stored


def _zero_point(rewriter: Rewriter, weight: Node) -> torch.Tensor | None:
    """In a shape that broadcasts over the kernel. None if it is not stored, or varies within a kernel."""
    given = arguments(weight)
    points = given.get("zero_point", given.get("zero_points")) or 0
    value = rewriter.value(points) if isinstance(points, Node) else torch.tensor(points)
    axis = given.get("axis", 0) % rank(weight)
    return None if value is None or axis > 1 else value.reshape(-1, *[1] * (rank(weight) - axis - 1))
