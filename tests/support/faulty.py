"""Adapters that each make one real kind of mistake, with a case of the standard level that catches it."""

import math

import torch
import torch.nn.functional as F
from interpreting import Interpreting

FAULTS = {}  # by name: the adapter, the case that catches it, and the precision


def fault(name, operator, caught_by, kernel, precision="fp32"):
    """`kernel(op, arguments)` replaces the operator. The adapter is `faulty:NAME`."""
    adapter = type(name, (Interpreting,), {f"op_{operator}": staticmethod(kernel)})
    globals()[name] = adapter
    FAULTS[name] = adapter, caught_by, precision


def given(**fixed):
    return lambda op, arguments: op(**arguments | fixed)


def before(name, change):
    return lambda op, arguments: op(**arguments | {name: change(arguments[name])})


def after(change):
    return lambda op, arguments: change(op(**arguments))


def without_tail(width):
    def change(y):
        flat = y.flatten().clone()
        flat[flat.numel() // width * width :] = 0
        return flat.view_as(y)

    return change


def drop_last_term(op, arguments):
    return op(**arguments | {"input": arguments["input"][..., :-1], "weight": arguments["weight"][..., :-1]})


def accumulate_in_half(op, arguments):
    x, weight = arguments["input"], arguments["weight"]
    total = arguments["bias"].half().expand(*x.shape[:-1], -1)
    for k in range(x.shape[-1]):
        total = (total.float() + x[..., k : k + 1].float() * weight[:, k].float()).half()
    return total.to(x.dtype)


def one_pass_variance(op, arguments):
    x = arguments["input"]
    mean = x.mean(-1, keepdim=True)
    variance = (x * x).mean(-1, keepdim=True) - mean * mean
    return (x - mean) / (variance + arguments["eps"]).sqrt() * arguments["weight"] + arguments["bias"]


def unshifted_softmax(op, arguments):
    powers = arguments["self"].exp()
    return powers / powers.sum(arguments["dim"], keepdim=True)


def zero_padded_max(op, arguments):
    return op(**arguments | {"self": F.pad(arguments["self"], (1, 1, 1, 1)), "padding": [0, 0]})


def read_as_contiguous(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def quantize_with(rounding, shift=0):
    def kernel(op, arguments):
        steps = rounding(arguments["input"] / arguments["scale"]) + arguments["zero_point"] + shift
        return steps.clamp(arguments["quant_min"], arguments["quant_max"]).to(arguments["dtype"])

    return kernel


def through(dtype, *names):
    """These operands are held in another type on the way."""
    return lambda op, arguments: op(**arguments | {n: arguments[n].to(dtype).to(arguments[n].dtype) for n in names})


def first_only(count, *names):
    """Of the last axis."""
    return lambda op, arguments: op(**arguments | {name: arguments[name][..., :count] for name in names})


def without_last_tile(axis, width):
    def change(y):
        if (length := y.shape[axis]) > width:
            y.narrow(axis, length - length % width, length % width).zero_()
        return y

    return change


def squares_summed_in_half(op, arguments):
    centred = (x := arguments["input"]).float() - x.float().mean(-1, keepdim=True)
    variance = centred.square().sum(-1, keepdim=True).half().float() / x.shape[-1]
    return (centred * (variance + arguments["eps"]).rsqrt() * arguments["weight"] + arguments["bias"]).to(x.dtype)


def shifted_by_first_tile(op, arguments):
    x = arguments["self"]
    powers = (x - x[..., :1024].amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def causal_from_the_end(op, arguments):
    queries, keys = (arguments[name].shape[-2] for name in ("query", "key"))
    mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    return op(**arguments | {"is_causal": False, "attn_mask": mask})


def summed_in_own_type(op, arguments):
    return sum((arguments["input"][:, None] * arguments["weight"]).unbind(-1), arguments["bias"])


def last_of_ties(op, arguments):
    x, dim = arguments["self"], arguments["dim"]
    return x.shape[dim] - 1 - op(**arguments | {"self": x.flip(dim)})


# An argument that is ignored.
fault("AlphaOfAdd", "add", "add/alpha_2", given(alpha=1))
fault("BetaOfAddmm", "addmm", "addmm/beta_3", given(beta=1))
fault("GeluApproximation", "gelu", "gelu/approximate_tanh", given(approximate="none"))
fault("EluScale", "elu", "elu/arguments_1.0x2.0", given(scale=1))
fault("LeakySlope", "leaky_relu", "leaky_relu/slope_0.2", given(negative_slope=0.01))
fault("ConvDilation", "conv2d", "conv2d/dilation_2", given(dilation=[1, 1]))
fault("ConvBias", "conv2d", "conv2d/plain", given(bias=None))
fault(
    "OutputPadding",
    "conv_transpose2d",
    "conv_transpose2d/grid-stride_2-dilation_1-padding_0-output_padding_1",
    given(output_padding=[0, 0]),
)
fault("CeilMode", "max_pool2d", "max_pool2d/ceil_mode_true", given(ceil_mode=False))
fault("Divisor", "avg_pool2d", "avg_pool2d/divisor_override_5", given(divisor_override=None))
fault("AlignCorners", "upsample_bilinear2d", "upsample_bilinear/corners_true", given(align_corners=False))
fault("BatchNormEps", "batch_norm", "batch_norm/eps_0.3", given(eps=1e-5))
fault("PadValue", "pad", "pad/value_1.5", given(value=0))
fault("SliceStep", "slice", "slice/step_2", given(step=1))
fault("Causality", "scaled_dot_product_attention", "attention/causal_true", given(is_causal=False))
fault("Accumulate", "index_put", "index_put/accumulate", given(accumulate=False))
fault("Correction", "var", "var/correction_0", given(correction=1))
fault("KeepDim", "sum", "sum/keepdim_true", given(keepdim=False))
# A wrong axis, order or layout.
fault("SoftmaxAxis", "softmax", "softmax/dim_1", given(dim=-1))
fault("SwappedStrides", "conv2d", "conv2d/stride_1x3", before("stride", lambda stride: stride[::-1]))
fault("FlippedKernel", "conv2d", "conv2d/plain", before("weight", lambda weight: weight.flip(2, 3)))
fault("UntransposedWeight", "linear", "linear/features_8x8", before("weight", torch.t))
fault("InversePermutation", "permute", "permute/sizes_equal", before("dims", lambda dims: [*map(dims.index, range(4))]))
fault("ReversedPads", "pad", "pad/plain", before("pad", lambda pad: pad[::-1]))
fault("ReversedCat", "cat", "cat/plain", before("tensors", lambda tensors: tensors[::-1]))
fault("ChannelsLastUnnoticed", "relu", "relu/form_channels_last", before("self", read_as_contiguous))
fault(
    "PreluOnLastAxis",
    "prelu",
    "prelu/shape_3x3x3x3",
    lambda op, a: a["self"].where(a["self"] > 0, a["self"] * a["weight"]),
)
fault("NegativeIndexClamped", "index", "index/negative", before("indices", lambda i: [None, i[1].clamp(min=0)]))
# The tail of a vector loop.
fault("ElementwiseTail", "sigmoid", "sigmoid/shape_259", after(without_tail(8)))
fault("ReductionTail", "linear", "linear/values_signs", drop_last_term, "fp16")
# Too little precision.
fault("HalfAccumulator", "linear", "linear/terms_1152", accumulate_in_half)
fault("UndeclaredHalfAccumulator", "linear", "linear/terms_1152", accumulate_in_half, "fp16")
fault("Bfloat16Operands", "bmm", "bmm/plain", before("self", lambda x: x.bfloat16().float()))
fault("FastGelu", "gelu", "gelu/plain", lambda op, a: a["self"] * torch.sigmoid(1.702 * a["self"]))
fault("RsqrtEstimate", "rsqrt", "rsqrt/plain", after(lambda y: (y.view(torch.int32) & ~0xFFF).view(torch.float32)))
fault("OnePassVariance", "layer_norm", "layer_norm/values_offset", one_pass_variance)
fault("UnshiftedSoftmax", "softmax", "softmax/values_offset", unshifted_softmax)
fault("SixDecimals", "leaky_relu", "leaky_relu/slope_1em07", before("negative_slope", lambda slope: round(slope, 6)))
# Rounding, signs and special values.
fault("RoundHalfUp", "round", "round/values_halves", lambda op, a: (a["self"] + 0.5).floor())
fault("RemainderSign", "remainder", "remainder/integers", lambda op, a: torch.fmod(a["self"], a["other"]))
fault("ZeroPaddedMax", "max_pool2d", "max_pool2d/padded-values_ties", zero_padded_max)
fault("MaxStartsAtZero", "amax", "amax/values_negative", after(torch.relu))
fault("NanSwallowed", "relu", "relu/values_nan", after(lambda y: y.nan_to_num(0, math.inf)))
fault("IndexOffByOne", "argmax", "argmax/values_ties", after(lambda index: (index - 1).clamp(min=0)))
fault("NarrowIndices", "argmax", "argmax/plain", after(torch.Tensor.int))
# Beyond a tile or a counter.
fault("LastColumnTile", "linear", "linear/extent_tiles", after(without_last_tile(-1, 256)))
fault("LastChannelTile", "conv2d", "conv2d/extent_tiles", after(without_last_tile(1, 128)))
fault("TermsBeyond4096", "linear", "linear/extent_terms", first_only(4096, "input", "weight"), "fp16")
fault("MaximumOf65536", "amax", "amax/extent_long", first_only(2**16, "self"))
fault("SixteenBitArgmax", "argmax", "argmax/extent_everything", after(lambda index: index % 2**16))
fault("ByteCount", "any", "any/extent_count", lambda op, a: a["self"].sum(-1, dtype=torch.uint8) != 0)
fault(
    "SixteenOperands",
    "cat",
    "cat/extent_operands",
    before("tensors", lambda t: [*t[:16], *map(torch.zeros_like, t[16:])]),
)
fault(
    "TapsBeyond256",
    "conv2d",
    "conv2d/extent_kernel",
    before("weight", lambda w: w * (torch.arange(w[0, 0].numel()) < 256).view(w.shape[2:])),
)
fault(
    "ByteDivisor",
    "avg_pool2d",
    "avg_pool2d/extent_kernel",
    lambda op, a: op(**a | {"divisor_override": math.prod(a["kernel_size"]) % 256}),
)
fault("BatchOfOneSqueezed", "linear", "block/gated-batch_one", after(lambda y: y.squeeze(0)))
fault("ShiftOfFirstTile", "softmax", "softmax/range_late_peak", shifted_by_first_tile)
fault("CausalFromTheEnd", "scaled_dot_product_attention", "attention/extent_causal_few_queries", causal_from_the_end)
# Beyond the range of a narrower type.
fault("SixteenBitTokens", "embedding", "embedding/extent_vocabulary", before("indices", lambda ids: ids % 2**16))
fault("SaturatedPositions", "index_select", "index_select/extent_long", before("index", lambda i: i.clamp(max=65504)))
fault("FloatPositions", "gather", "gather/extent_2p24", through(torch.float32, "index"))
fault("IntegersAsFloats", "add", "add/range_int32", through(torch.float32, "self"))
fault("Int64AsInt32", "where", "where/type_integers", through(torch.int32, "self"))
fault("FloorThroughInt32", "floor", "floor/range_float32", after(lambda y: y.clamp(-(2**31), 2**31)))
fault("HalfSumOfSquares", "layer_norm", "layer_norm/extent_whole_tiles", squares_summed_in_half, "fp16")
fault("HalfSum", "mean", "mean/range_sum", lambda op, a: a["self"].sum(-1) / a["self"].shape[-1], "fp16")
fault("TanhOverflows", "tanh", "tanh/range_float16", lambda op, a: (e := (2 * a["self"]).expm1()) / (e + 2))
fault("LeastEps", "layer_norm", "layer_norm/range_tiny_eps", before("eps", lambda eps: max(eps, 1e-9)))
fault("LastTieWins", "argmax", "argmax/range_ties", last_of_ties)
fault("UnstableSort", "sort", "sort/range_ties", lambda op, a: (op(**a)[0], a["self"].argsort(-1, True).flip(-1)))
fault("Bfloat16Accumulator", "linear", "linear/type_bfloat16", summed_in_own_type)
fault("Float64AsFloat32", "linear", "linear/type_float64", through(torch.float32, "input"))
# Quantization.
fault("RoundsDown", "quantize_per_tensor", "conv2d/plain", quantize_with(torch.floor), "int8")
fault("ZeroPointOffByOne", "quantize_per_tensor", "conv2d/plain", quantize_with(torch.round, 1), "int8")
fault("ZeroPointIgnored", "dequantize_per_tensor", "conv2d/plain", given(zero_point=0), "int8")
fault(
    "OneScaleForAllChannels",
    "dequantize_per_channel",
    "conv2d/plain",
    before("scales", lambda s: s[:1].expand_as(s)),
    "int8",
)
# State.
fault("UpdateLost", "add", "state/accumulate", lambda op, a: a["self"] + a["other"])
fault("CacheNotWritten", "index_put", "block/kv_cache", lambda op, a: a["self"].clone())
fault("InputClobbered", "relu", "relu/plain", lambda op, a: a["self"].relu_())
fault("InputUpdateLost", "mul", "users/relu-input_updated_before", lambda op, a: a["self"] * a["other"])
fault("RandomFrozen", "rand", "rand/plain", lambda op, a: torch.linspace(0, 0.9, 72).view(a["size"]))


class StaleOutput(Interpreting):
    def load(self, program):
        run, first = super().load(program), []
        return lambda *inputs: first or (first.extend(run(*inputs)) or first)


class ShapeOfFirstCall(Interpreting):
    def load(self, program):
        run, rows = super().load(program), []
        return lambda x: (rows.append(len(x)), [run(x)[0][: rows[0]]])[1]


FAULTS["StaleOutput"] = StaleOutput, "relu/plain", "fp32"
FAULTS["ShapeOfFirstCall"] = ShapeOfFirstCall, "relu/form_dynamic1", "fp32"
