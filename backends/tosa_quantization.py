"""Spells out how Arm's graphs are quantized.

Its passes fold each quantize and dequantize into the metadata of an operator, which then seems to take integers. Later
ones turn that into real integer arithmetic, one kind of operator at a time, and often leave the metadata behind.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed
from torch import Tensor
from torch.fx import Graph, Node

from edge_cts.backends.inspection.spelling import follow_with

INPUTS, OUTPUTS = "input_qparams", "output_qparams"  # each by position
ELU = ("float_alpha", "float_scale", "float_input_scale")  # its true arguments, which cannot be traced on integers
# They work on the integers as they are, whatever their metadata says.
_MOVERS = """
    _to_copy alias_copy amax amin as_strided_copy cat clone detach_copy embedding expand_copy flip gather index
    index_put index_select max_pool2d max_pool2d_with_indices permute_copy repeat select_copy slice_copy slice_scatter
    split_copy split_with_sizes_copy squeeze_copy unfold_copy unsqueeze_copy upsample_nearest2d view_copy where
""".split()  # noqa: SIM905
_WITH_ZERO_POINTS = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "MATMUL", "NEGATE")
_TIE_DECIMALS = 9
_quantized = torch.ops.quantized_decomposed


def nearest(x: Tensor) -> Tensor:
    """A half goes up, as in TOSA, though each graph gets there with other errors in the last digit."""
    exposed: Tensor = torch.ops.aten.mul.Scalar(x.double(), 1)  # for the comparator, to see how far rounding reaches
    return (exposed.round(decimals=_TIE_DECIMALS) + 0.5).floor()


def saturated(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def spell_out_quantization(graph: Graph, clamps_are_quantized: bool) -> None:
    for node in [node for node in graph.nodes if node.op == "call_function"]:
        space, _, name = str(node.target).rpartition(".")[0].partition(".")
        inputs, outputs = node.meta.get(INPUTS) or {}, list((node.meta.get(OUTPUTS) or {}).values())
        if name == "elu" and ELU[0] in node.meta:
            node.args, node.kwargs = (node.args[0], *(node.meta[key] for key in ELU)), {}
        if node.target in _IN_FLOAT64:
            node.target = _IN_FLOAT64[node.target]
        elif name == "RESCALE":
            _spell_out_rescale(node)
        elif name in _WITH_ZERO_POINTS and inputs:
            encodings = (inputs[0], *outputs[:1]) if name == "NEGATE" else (inputs[0], inputs[1])
            node.update_kwarg("zero_points", [_first(each.zp) for each in encodings])
        elif space != "tosa" and (inputs or outputs):
            as_they_are = name in _MOVERS or all(each.dtype is torch.int32 for each in inputs.values())
            if name == "clamp" and clamps_are_quantized:
                node.target = _on_integers(node.target, outputs)
            else:
                node.target = _on_real_values(node.target, {} if as_they_are else inputs, outputs)


def _on_real_values(op: Any, inputs: Mapping[int, Any], outputs: Sequence[Any]) -> Callable[..., Any]:
    def on_real_values(*args: Any, **kwargs: Any) -> Any:
        if inputs and "dtype" in kwargs:  # A sum is told to give integers.
            kwargs["dtype"] = None
        real = (_decoded(each, inputs[at]) if at in inputs else each for at, each in enumerate(args))
        return _encoded(op(*real, **kwargs), outputs)

    return on_real_values


def _on_integers(op: Any, outputs: Sequence[Any]) -> Callable[..., Any]:
    """A layer before it has no encoding of its own, and is given this one's later."""

    def on_integers(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        return op(_encoded(x, outputs), *args, **kwargs)

    return on_integers


def _decoded(value: Any, encoding: Any) -> Any:
    if not isinstance(value, Tensor) or value.dtype is not encoding.dtype:
        return value
    return _dequantize(value, *(_along(each, encoding.axis, value) for each in (encoding.scale, encoding.zp)))


def _encoded(value: Any, encodings: Sequence[Any]) -> Any:
    if not (encodings and isinstance(value, Tensor) and value.is_floating_point()):
        return value
    first = encodings[0]
    scale, zero_point = (_along(each, first.axis, value) for each in (first.scale, first.zp))
    return _quantize(value, scale, zero_point, first.qmin, first.qmax, first.dtype)


def _along(numbers: Any, axis: int, like: Tensor) -> Any:
    if not isinstance(numbers, list | tuple | Tensor):
        return numbers
    return torch.as_tensor(numbers, dtype=torch.float64).reshape(-1, *[1] * (like.dim() - axis % like.dim() - 1))


def _first(numbers: Any) -> Any:
    return numbers[0] if isinstance(numbers, list) else numbers


def _quantize(x: Tensor, scale: Any, zero_point: Any, low: int, high: int, dtype: torch.dtype) -> Tensor:
    levels: Tensor = nearest(x.double() / scale) + zero_point
    return levels.clamp(low, high).to(dtype)


def _dequantize(x: Tensor, scale: Any, zero_point: Any, *rest: Any, out_dtype: torch.dtype | None = None) -> Tensor:
    real: Tensor = (x.double() - zero_point) * scale
    return real.to(torch.get_default_dtype())


def _dequantize_channels(x: Tensor, scales: Tensor, zero_points: Tensor | None, axis: int, *rest: Any, **_: Any) -> Any:
    return _dequantize(x, _along(scales, axis, x), 0 if zero_points is None else _along(zero_points, axis, x))


# torch's own work in float32, which would decide ties otherwise than the graph after them does.
_IN_FLOAT64: dict[Any, Callable[..., Any]] = {
    _quantized.quantize_per_tensor.default: _quantize,
    _quantized.dequantize_per_tensor.default: _dequantize,
    _quantized.dequantize_per_channel.default: _dequantize_channels,
}


def _spell_out_rescale(node: Node) -> None:
    """To 8 bits it ends in torch's own quantize, by which the comparator knows that a pass may have left one out."""
    x, dtype, scales, input_zero, output_zero = node.args
    assert isinstance(dtype, torch.dtype)
    dtype = torch.uint8 if node.kwargs.get("output_unsigned") else dtype
    node.target, node.args, node.kwargs = _rescaled, (x, scales, input_zero), {}
    limits = torch.iinfo(dtype)
    quantize = _quantized.quantize_per_tensor.default if limits.bits == 8 else _quantize
    follow_with(node, "quantization", quantize, 1.0, output_zero, limits.min, limits.max, dtype)


def _rescaled(x: Tensor, scales: Sequence[float], zero_point: int) -> Tensor:
    per_channel = torch.tensor(scales, dtype=torch.float64).squeeze()  # The channels come last.
    return nearest((x.double() - zero_point) * per_channel).to(torch.get_default_dtype())
