"""Quantized lowerings: with a scale for a tensor, a channel or a block, and with one that is chosen as values come."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # registers the operators
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule

from edge_cts.backends.qnn_capture import qualcomm
from edge_cts.backends.recipe import Call, Quantize, Recipe
from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import Dynamic, Operand, W, X, case
from edge_cts.conformance.suites.lowerings.rows import IMAGE, MATRIX, POSITIVE, At, Table, at, each

_ops = torch.ops.quantized_decomposed
_INT8, _UINT8, _INT4 = (-128, 127, torch.int8), (0, 255, torch.uint8), (-8, 7, torch.int8)
_GROUP = 32
_TOKENS, _ROWS, _DENSE, _KERNEL = X(2, 3, 2 * _GROUP), X(3, 2 * _GROUP), W(4, 2 * _GROUP), W(5, 4, 3, 2)
_BYTES, _NIBBLES = _DENSE.integers(-127, 128, torch.int8), _DENSE.integers(-8, 8, torch.int8)
# QNN holds the scale of a block in sixteenths of the largest of its row.
_SIXTEENTHS = np.outer([16, 8, 3, 16, 16, 11], np.linspace(-1, 1, _GROUP)) / 64
_WIDE, _PIXELS = W(32, 2 * _GROUP), X(1, 2 * _GROUP, 2, 3)
_POINTWISE = W(32, 2 * _GROUP, 1, 1).exactly(_SIXTEENTHS)
_SYLVESTER = [[(-1.0) ** (row & column).bit_count() for column in range(8)] for row in range(8)]
# Scales and zero points. Those of blocks are exact in bfloat16, as which XNNPACK keeps them.
_BLOCKS = W(4, 2).exactly([2**-5, 2**-6, 3 * 2**-7, 3 * 2**-6]), W(4, 2).integers(0, 1, torch.int8)
_CHANNELS, _GROUPS = ((W(*shape).uniform(0.03, 0.06), W(*shape).integers(0, 1)) for shape in ([4], [3, 2]))
_ONE_SCALE = W().exactly(0.04), W().integers(0, 1)
_FINE_CHANNELS = W(4).uniform(0.004, 0.008), W(4).integers(0, 1)
_ONE_GROUP = W(4, 1).uniform(0.03, 0.06), W(4, 1).integers(0, 1, torch.int8)
_ODD_NIBBLES = W(4, 7).integers(-8, 8, torch.int8)


def _rounded(x: Tensor, scale: float = 0.04, integers: tuple[int, int, torch.dtype] = _INT8) -> Any:
    given = scale, (integers[0] + integers[1]) // 2 + 3, *integers
    return _ops.dequantize_per_tensor(_ops.quantize_per_tensor(x, *given), *given)


def _per_channel(x: Tensor, scales: Tensor, zeros: Tensor) -> Any:
    given = scales, zeros, 1, *_INT8
    return _ops.dequantize_per_channel(_ops.quantize_per_channel(x, *given), *given)


def _one_scale(x: Tensor, weight: Tensor) -> Any:
    return _rounded(F.linear(_rounded(x), _ops.dequantize_per_tensor(weight, 0.002, 0, -127, 127, torch.int8)))


def _tokens_rounded(x: Tensor) -> Any:
    given = *_ops.choose_qparams_per_token_asymmetric(x, torch.int8), *_INT8
    return _ops.dequantize_per_token(_ops.quantize_per_token(x, *given), *given, torch.float32)


def _by_token(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    real = _ops.dequantize_per_channel_group(weight, scales, zeros, *_INT4, _GROUP, torch.float32)
    return F.linear(_tokens_rounded(x), real)


def _four_bit_channels(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    real = _ops.dequantize_per_channel(weight, scales, zeros, 0, *_INT4)
    return F.linear(_tokens_rounded(x), real)


def _one_group(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    """Eight bits, with a group as long as its row."""
    real = _ops.dequantize_per_channel_group(weight, scales, zeros, *_INT8, 2 * _GROUP, torch.float32)
    return F.linear(_tokens_rounded(x), real)


def _affine_rows(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    """As torchao writes a scale for each row."""
    real = torch.ops.torchao.dequantize_affine(weight, [1, 2 * _GROUP], scales, zeros, torch.int8, -128, 127)
    return F.linear(_tokens_rounded(x), real)


def _unfolded(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor, addend: Tensor) -> Any:
    """The constants are floats still, as with `fold_quantize=False`."""
    given = scales, zeros, 0, -127, 127, torch.int8
    real = _ops.dequantize_per_channel(_ops.quantize_per_channel(weight, *given), *given)
    return _rounded(_rounded(F.linear(_rounded(x), real)) + _rounded(addend, 0.01))


def _channels_sliced(x: Tensor, scales: Tensor, zeros: Tensor) -> Any:
    return _per_channel(_per_channel(x, scales, zeros)[1:], scales, zeros)


def _qnns_blocks(graph: GraphModule, samples: Iterable[Call]) -> Any:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    module = qualcomm("quantizer.quantizer")
    quantizer, blocks = module.QnnQuantizer(), module.QuantDtype.use_16a4w_block
    quantizer.set_default_quant_config(blocks, is_conv_per_channel=True, is_linear_per_channel=True)
    quantizer.set_block_size_map({"linear": (1, _GROUP), "conv2d": (1, _GROUP, 1, 1)})
    prepared = prepare_pt2e(graph, quantizer)
    for sample in samples:
        prepared(*sample)
    return convert_pt2e(prepared)


def _output_by_channel(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor) -> Any:
    result = F.linear(_rounded(x), _ops.dequantize_per_tensor(weight, 0.002, 0, -127, 127, torch.int8))
    return _per_channel(result, scales, zeros)


def _output_by_group(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor) -> Any:
    result = F.linear(_rounded(x), _ops.dequantize_per_tensor(weight, 0.002, 0, -127, 127, torch.int8))
    given = scales, zeros, *_INT8, 2
    return _ops.dequantize_per_channel_group(_ops.quantize_per_channel_group(result, *given), *given, torch.float32)


def _weight_returned(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor) -> tuple[Tensor, ...]:
    """The delegate must then dequantize it, too."""
    if scales.ndim:
        real = _ops.dequantize_per_channel(weight, scales, zeros, 0, -127, 127, torch.int8)
    else:
        real = _ops.dequantize_per_tensor.tensor(weight, scales, zeros, -127, 127, torch.int8)
    return _rounded(F.linear(_rounded(x, integers=_UINT8), real), 1.0, _UINT8), real


def _layers(x: Tensor, kernel: Tensor, bias: Tensor, depthwise: Tensor) -> Tensor:
    return F.conv2d(F.conv2d(x, kernel, bias, padding=1).relu(), depthwise, groups=5)


def _moved(x: Tensor) -> Tensor:
    pooled = F.max_pool2d(x + x, 2, 2)
    return torch.cat([pooled, pooled], 1).permute(0, 2, 3, 1).reshape(6, -1)[:, 1:5]


def _input_by_channel(x: Tensor, scales: Tensor, zeros: Tensor) -> Any:
    return _per_channel(_per_channel(x, scales, zeros).relu(), scales, zeros)


def _quantized_by(quantize: Quantize, plain: Case) -> Case:
    return replace(plain, build=lambda rng: replace(plain.build(rng), recipe=Recipe(quantize=quantize)))


def _as_written(id: str, function: Any, *operands: Operand, subject: str = "linear", **precisions: str) -> At:
    """A case that quantizes by itself, in a way that the adapter's quantizer does not."""
    return At(_quantized_by(lambda graph, _: graph, case(id, function, *operands, subject=subject)), precisions)


def _in_blocks(plain: Case) -> At:
    return at(_quantized_by(_qnns_blocks, plain), qnn="16a4w")


BUILDERS: Table = {
    "quantized_decomposed.quantize_per_tensor.default quantized_decomposed.dequantize_per_tensor.default"
    " quantized_decomposed.dequantize_per_channel.default": [
        case("int8/convolutions", _layers, IMAGE, _KERNEL, W(5), W(5, 1, 3, 3)),
        case("int8/transposed", F.conv_transpose2d, IMAGE, W(4, 3, 3, 2), W(3), 2),
        case("int8/linear", F.linear, MATRIX, W(4, 5), W(4)),
        case("int8/arithmetic", each("add", "mul"), MATRIX, POSITIVE),
        case("int8/movement", _moved, IMAGE),
        at(case("int8/dynamic_size", F.linear, X(Dynamic("rows", (5, 3, 2)), 5), W(4, 5), W(4)), xnnpack="int8"),
        at(case("int8/channels_last", F.conv2d, IMAGE.channels_last(), _KERNEL), xnnpack="int8"),
        _as_written("outside/unfolded", _unfolded, _ROWS, _DENSE, *_FINE_CHANNELS, W(3, 4), xnnpack="int8"),
        _as_written("int8/one_scale", _one_scale, _TOKENS, _BYTES, xnnpack="int8"),
        at(case("16a8w/convolutions", _layers, IMAGE, _KERNEL, W(5), W(5, 1, 3, 3)), qnn="16a8w"),
        at(case("16a4w/convolution", F.conv2d, IMAGE, _KERNEL, W(5)), qnn="16a4w"),
    ],
    "quantized_decomposed.quantize_per_channel.default xnnpack:quantized_decomposed.quantize_per_channel_group.default"
    " qnn:quantized_decomposed.dequantize_per_channel.tensor": [
        _as_written("int8/weight_returned", _weight_returned, _ROWS, _BYTES, *_CHANNELS, qnn="int8"),
        _as_written("outside/output_by_channel", _output_by_channel, _ROWS, _BYTES, *_CHANNELS, xnnpack="int8"),
        _as_written("outside/output_by_group", _output_by_group, _ROWS, _BYTES, *_GROUPS, xnnpack="int8"),
        _as_written("outside/slice_by_channel", _channels_sliced, X(3, 4), *_CHANNELS, subject="slice", xnnpack="int8"),
        _as_written("outside/input_by_channel", _input_by_channel, X(3, 4), *_CHANNELS, subject="relu", qnn="int8"),
    ],
    "quantized_decomposed.dequantize_per_tensor.tensor xnnpack:quantized_decomposed.quantize_per_tensor.tensor"
    " xnnpack:quantized_decomposed.choose_qparams.tensor": [
        at(case("int8-dynamic/linear", F.linear, X(1, 5), W(4, 5), W(4)), xnnpack="int8-dynamic"),
        at(case("int8-dynamic/convolution", F.conv2d, X(1, 4, 7, 6), _KERNEL, W(5)), xnnpack="int8-dynamic"),
        _as_written("int8/weight_returned_with_one_scale", _weight_returned, _ROWS, _BYTES, *_ONE_SCALE, qnn="int8"),
    ],
    "xnnpack:torchao.choose_qparams_affine.default xnnpack:torchao.quantize_affine.default"
    " xnnpack:torchao.dequantize_affine.default": [
        at(case("8da4w/linear", F.linear, _TOKENS, _DENSE, W(4)), xnnpack="8da4w"),
        at(case("8da4w/one_output", F.linear, _ROWS, W(1, 2 * _GROUP)), xnnpack="8da4w"),
        _as_written("int8-dynamic/affine_rows", _affine_rows, _ROWS, _BYTES, *_CHANNELS, xnnpack="int8-dynamic"),
    ],
    "xnnpack:quantized_decomposed.choose_qparams_per_token_asymmetric.default"
    " xnnpack:quantized_decomposed.quantize_per_token.default xnnpack:quantized_decomposed.dequantize_per_token.default"
    " xnnpack:quantized_decomposed.dequantize_per_channel_group.default": [
        _as_written("8da4w/by_token", _by_token, _TOKENS, _NIBBLES, *_BLOCKS, xnnpack="8da4w"),
        _as_written("8da4w/by_channel", _four_bit_channels, _ROWS, _NIBBLES, *_CHANNELS, xnnpack="8da4w"),
        _as_written("8da4w/odd_width", _four_bit_channels, X(3, 7), _ODD_NIBBLES, *_CHANNELS, xnnpack="8da4w"),
        _as_written("int8-dynamic/one_group", _one_group, _ROWS, _BYTES, *_ONE_GROUP, xnnpack="int8-dynamic"),
        _in_blocks(case("16a4w/linear_in_blocks", F.linear, _ROWS, _WIDE.exactly(_SIXTEENTHS))),
        _in_blocks(case("16a4w/pointwise_in_blocks", F.conv2d, _PIXELS, _POINTWISE)),
        _in_blocks(case("outside/any_block_scales", F.linear, _ROWS, _WIDE)),
    ],
    "qnn:qnn_custom.hadamard_transform.default": [
        at(case("16a8w/hadamard", F.linear, X(3, 8), W(8, 8).exactly(_SYLVESTER)), qnn="16a8w"),
    ],
}
