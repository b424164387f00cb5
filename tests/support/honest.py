"""Three backends that compute otherwise than PyTorch, each in ways that real ones do. None may ever be blamed."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from interpreting import Honest, Interpreting

from edge_cts.backends.base import Allowance

_BLOCKS = 16
# Winograd's F(2x2, 3x3) and F(4x4, 3x3), by their points of interpolation.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}


def _in_blocks(product, length, dtype):
    """The last block first, with the running sum held in the operands' format."""
    edges = np.unique(np.linspace(0, length, _BLOCKS + 1).astype(int))
    parts = [product(int(start), int(stop)).to(dtype) for start, stop in itertools.pairwise(edges)]
    return sum(reversed(parts))


def _winograd(x, weight, padding, tile):
    def powers(count):
        """A polynomial's value at each point, and at infinity."""
        return np.vstack([np.vander(_POINTS[tile], count, increasing=True), np.eye(count)[-1]])

    matrices = powers(tile).T, powers(3), np.linalg.inv(powers(tile + 2)).T
    back, of_weight, of_input = (torch.tensor(each, dtype=torch.float32) for each in matrices)
    height, width = (size + 2 * pad - 2 for size, pad in zip(x.shape[2:], padding, strict=True))
    padded = F.pad(x.float(), (padding[1], padding[1] + -width % tile, padding[0], padding[0] + -height % tile))
    tiles = padded.unfold(2, tile + 2, tile).unfold(3, tile + 2, tile)
    held = [
        (left @ each @ left.T).to(x.dtype).float() for left, each in ((of_input, tiles), (of_weight, weight.float()))
    ]
    result = back @ torch.einsum("ncyxij,ocij->noyxij", *held) @ back.T
    return result.transpose(3, 4).flatten(4).flatten(2, 3)[..., :height, :width].to(x.dtype).contiguous()


def _is_plain(*tensors):
    return all(each.dtype in (torch.float16, torch.float32) and each.numel() and each.dim() > 1 for each in tensors)


def _add_channels(result, bias):
    return result if bias is None else result + bias[:, None, None]


class OtherSums(Interpreting):
    """Sums in blocks and backwards, in fp16 at fp16, and convolves by Winograd's method."""

    allowances = frozenset({Allowance.FP16_ACCUMULATION})
    op_sum = op_mean = Honest.op_sum

    def op_matmul(self, op, arguments):
        left, right = arguments.values()
        if not _is_plain(left, right):
            return op(**arguments)
        return _in_blocks(lambda a, b: left[..., a:b].float() @ right[..., a:b, :].float(), left.shape[-1], left.dtype)

    op_mm = op_bmm = op_matmul

    def op_linear(self, op, arguments):
        x, weight, bias = arguments.values()
        if not _is_plain(x, weight):
            return op(**arguments)
        product = self.op_matmul(op, {"left": x, "right": weight.t()})
        return product if bias is None else product + bias

    def op_addmm(self, op, arguments):
        bias, left, right, beta, alpha = arguments.values()
        if (beta, alpha) != (1, 1) or not _is_plain(left, right) or op._schema.is_mutable:
            return op(**arguments)
        return self.op_matmul(op, {"left": left, "right": right}) + bias

    def op_conv2d(self, op, arguments):
        x, weight, bias, stride, padding, dilation, groups = arguments.values()
        if groups != 1 or x.dim() != 4 or not _is_plain(x, weight):
            return op(**arguments)
        dense = {*stride, *dilation} == {1} and not isinstance(padding, str) and len(padding) == 2
        # Winograd's method would spread a NaN over its tile.
        if dense and weight.shape[2:] == (3, 3) and x.isfinite().all():
            return _add_channels(_winograd(x, weight, padding, 4 if x.dtype == torch.float32 else 2), bias)

        def product(start, stop):
            return op(x[:, start:stop].float(), weight[:, start:stop].float(), None, stride, padding, dilation)

        return _add_channels(_in_blocks(product, x.shape[1], x.dtype), bias)


def _in_float32(kernel):
    """The result is cut to fp16 once, at the end."""

    def widened(self, op, arguments):
        halves = {
            name: each.float() for name, each in arguments.items() if getattr(each, "dtype", None) == torch.float16
        }
        if not halves or op._schema.is_mutable:
            return kernel(self, op, arguments)
        return kernel(self, op, arguments | halves).half()

    return widened


class OtherRounding(Interpreting):
    """Another libm, its own softmax and norm, reciprocals for divisions, and ties away from zero when it quantizes."""

    op_exp, op_log, op_sin, op_cos = map(_in_float32, (Honest.op_exp, Honest.op_log, Honest.op_sin, Honest.op_cos))
    op_tanh, op_sigmoid, op_rsqrt = map(_in_float32, (Honest.op_tanh, Honest.op_sigmoid, Honest.op_rsqrt))

    def op_softmax(self, op, arguments):
        x, dim, dtype = arguments.values()
        if dtype is not None or not _is_plain(x):
            return op(**arguments)
        powers = (x - x.amax(dim, keepdim=True)).exp()
        return powers * powers.float().sum(dim, keepdim=True).reciprocal().to(x.dtype)

    def op_layer_norm(self, op, arguments):
        x, shape, weight, bias, eps, *_ = arguments.values()
        if not _is_plain(x):
            return op(**arguments)
        axes = list(range(-len(shape), 0))
        centred = x.float() - x.float().mean(axes, keepdim=True)
        normed = (centred * (centred.square().mean(axes, keepdim=True) + eps).rsqrt()).to(x.dtype)
        normed = normed if weight is None else normed * weight
        return normed if bias is None else normed + bias

    def op_quantize_per_tensor(self, op, arguments):
        x, scale, zero_point, low, high, dtype = arguments.values()
        steps = x.double() / scale
        return (steps.sign() * (steps.abs() + 0.5).floor() + zero_point).clamp(low, high).to(dtype)


class OtherBias(Interpreting):
    """Adds a bias to the rounded product, as an int32 when quantized, and folds a batch norm to two numbers."""

    def op_dequantize_per_tensor(self, op, arguments):
        result = op(**arguments)
        result.step = torch.as_tensor(arguments["scale"]).float()
        return result

    def op_dequantize_per_channel(self, op, arguments):
        result = op(**arguments)
        result.step = arguments["scales"].float()
        return result

    def op_linear(self, op, arguments):
        x, weight, bias = (arguments[name] for name in ("input", "weight", "bias"))
        if bias is None or not _is_plain(x, weight):
            return op(**arguments)
        if hasattr(x, "step") and hasattr(weight, "step"):
            bias = (bias / (x.step * weight.step)).round() * (x.step * weight.step)
        product = op(**arguments | {"bias": None})
        return _add_channels(product, bias) if "groups" in arguments else product + bias

    op_conv2d = op_linear

    def op_addmm(self, op, arguments):
        bias, left, right, beta, alpha = arguments.values()
        if (beta, alpha) != (1, 1) or not _is_plain(left, right) or op._schema.is_mutable:
            return op(**arguments)
        return left @ right + bias

    def op_batch_norm(self, op, arguments):
        x, weight, bias, mean, variance, training, _, eps, _ = arguments.values()
        if training or not _is_plain(x):
            return op(**arguments)
        factor = (variance.float() + eps).rsqrt() * (1 if weight is None else weight.float())
        shift = (0 if bias is None else bias.float()) - mean.float() * factor
        factor, shift = (each.to(x.dtype).view(-1, *[1] * (x.dim() - 2)) for each in (factor, shift))
        return x * factor + shift


HONEST = (OtherSums, OtherRounding, OtherBias)
