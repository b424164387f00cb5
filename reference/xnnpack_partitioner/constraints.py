"""Conditions on a node, each with the reason that is given when it does not hold."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import torch
from torch.fx.experimental.symbolic_shapes import free_symbols, has_free_unbacked_symbols

from edge_cts.reference.programs.queries import is_dequantize, is_getitem, is_quantization, is_quantize, sole_user
from edge_cts.reference.xnnpack.nodes import MAX_RANK
from edge_cts.reference.xnnpack_partitioner.site import Site, dim_order


@dataclass(frozen=True)
class Constraint:
    reason: str
    holds: Callable[[Site], object]


def _has_supported_dtypes(site: Site) -> bool:
    supported = (torch.float32, torch.float16, *([torch.int8] if is_quantization(site.node) else []))
    return all(value.dtype in supported for value in site.tensors)


def _symbolic_dims(value: torch.Tensor) -> int:
    return sum(bool(free_symbols(size)) for size in value.shape)


def _scales_by_the_sizes(site: Site) -> bool:
    """XNNPACK does. So does ATen, unless it has a factor that the size has rounded."""
    axes = zip(site.input.shape[2:], site.result.shape[2:], site["scale_factors"] or (), strict=False)
    return site["align_corners"] or all(have * factor == want for have, want, factor in axes)


ONLY_TENSORS = Constraint(
    "an argument is a number that is computed at run time",
    lambda s: all(isinstance(value, torch.Tensor) for value in s.tensors),
)
SUPPORTED_DTYPES = Constraint(
    "a tensor is neither float32 nor float16 (nor int8, where quantized)", _has_supported_dtypes
)
ONE_DTYPE = Constraint(
    "its tensors differ in dtype",
    lambda s: is_quantization(s.node) or len({value.dtype for value in s.tensors}) == 1,
)
KNOWN_SIZES = Constraint("a size depends on the data", lambda s: not has_free_unbacked_symbols(s.tensors))
NOT_EMPTY = Constraint(
    "a tensor is empty",
    lambda s: not any(isinstance(size, int) and size == 0 for value in s.tensors for size in value.shape),
)
RANK_LIMIT = Constraint(
    f"a tensor has more than {MAX_RANK} dimensions", lambda s: all(value.dim() <= MAX_RANK for value in s.tensors)
)
# For every row, and in this order: each may rely on those before it.
COMMON = (ONLY_TENSORS, SUPPORTED_DTYPES, ONE_DTYPE, KNOWN_SIZES, NOT_EMPTY, RANK_LIMIT)

RANK_4 = Constraint("the input does not have 4 dimensions", lambda s: s.input.dim() == 4)
STATIC_SHAPES = Constraint("a size is dynamic", lambda s: not any(map(_symbolic_dims, s.tensors)))
EXACT_SCALE = Constraint("its scale is not the ratio of the sizes", _scales_by_the_sizes)
ONE_DYNAMIC_SIZE = Constraint(
    "it needs a reshape with more than one dynamic size", lambda s: _symbolic_dims(s.result) <= 1
)
FIRST_RESULT_ONLY = Constraint(
    "a result other than the first is read", lambda s: all(is_getitem(u) and u.args[1] == 0 for u in s.node.users)
)

UNIT_ALPHA = Constraint("alpha is not 1", lambda s: s["alpha"] == 1)
UNIT_BETA = Constraint("beta is not 1", lambda s: s["beta"] == 1)
BIAS_IS_A_ROW = Constraint(
    "the bias is not a vector with an element for each column",
    lambda s: s.tensor("self").shape == s.result.shape[-1:],
)
SQUARE = Constraint("the exponent is not 2", lambda s: s["exponent"] == 2)
EXACT_GELU = Constraint("it is the tanh approximation", lambda s: s["approximate"] == "none")
FLOAT32 = Constraint("there is no float16 kernel", lambda s: s.input.dtype == torch.float32)
FLOAT16 = Constraint(
    "it is not float16, and so loses nothing by being decomposed", lambda s: s.input.dtype == torch.float16
)
UNSCALED_ELU = Constraint("scale or input_scale is not 1", lambda s: s["scale"] == s["input_scale"] == 1)
NORMAL_ALPHA = Constraint(
    "alpha is not a positive normal number of the tensor's dtype",
    lambda s: torch.finfo(s.input.dtype).tiny <= s["alpha"] <= torch.finfo(s.input.dtype).max,
)

LAST_DIM = Constraint("it is not over the last dimension", lambda s: s["dim"] in (-1, s.input.dim() - 1))
NOT_CHANNELS_LAST = Constraint(
    "the input may be channels-last inside the delegate, where the last dimension is another",
    lambda s: s.source not in s.facts.maybe_channels_last,
)
KEEPS_DIMS = Constraint("keepdim is false", lambda s: s["keepdim"])
OVER_THE_IMAGE = Constraint(
    "it is not over height and width together", lambda s: sorted(dim % 4 for dim in s["dim"] or ()) == [2, 3]
)
OVER_HEIGHT_OR_WIDTH = Constraint("it is not over dimension 2 or 3", lambda s: s["dim"] in (2, 3))
NO_DTYPE = Constraint("it has a dtype argument", lambda s: s["dtype"] is None)

FLOOR_MODE = Constraint("ceil_mode is set", lambda s: not s["ceil_mode"])
FLOOR_MODE_IF_DYNAMIC = Constraint(
    "ceil_mode is set and a size is dynamic", lambda s: not s["ceil_mode"] or STATIC_SHAPES.holds(s)
)
PADDING_NOT_COUNTED = Constraint(
    "padding counts towards the average", lambda s: not (s["count_include_pad"] and any(s.pair("padding")))
)
PLAIN_DIVISOR = Constraint(
    "divisor_override changes the divisor",
    lambda s: (
        s["divisor_override"] is None
        or (s["divisor_override"] == prod(s.pair("kernel_size")) and not any(s.pair("padding")))
    ),
)
STRIDE_WITHIN_WINDOW = Constraint(
    "the stride is larger than the window",
    lambda s: all(step <= size for step, size in zip(s.pair("stride"), s.pair("kernel_size"), strict=False)),
)

CONV_1D_OR_2D = Constraint("it has more than 2 spatial dimensions", lambda s: s.tensor("weight").dim() <= 4)
CONV_1D_RESHAPES = Constraint(
    ONE_DYNAMIC_SIZE.reason, lambda s: s.tensor("weight").dim() != 3 or ONE_DYNAMIC_SIZE.holds(s)
)
CONSTANT_SLOPE = Constraint("the weight is not constant", lambda s: s.is_constant("weight"))
BATCH_NORM_RANK = Constraint("the input has more than 4 dimensions", lambda s: s.input.dim() <= 4)
CONSTANT_STATISTICS = Constraint(
    "the weight, the bias or a running statistic is not constant",
    lambda s: all(map(s.is_constant, ("weight", "bias", "running_mean", "running_var"))),
)

SEVERAL_TENSORS = Constraint("there is only one tensor to join", lambda s: len(s["tensors"]) >= 2)
NO_CROPPING = Constraint("a padding is negative", lambda s: all(amount >= 0 for amount in s["pad"]))
UNIT_STEP = Constraint("the step is not 1", lambda s: s["step"] == 1)
TRAILING_DIM = Constraint("the new dimension is not the last", lambda s: s["dim"] in (-1, s.input.dim()))
SAME_LAYOUT = Constraint("it changes the layout", lambda s: dim_order(s.input) == dim_order(s.result))


def _keeps_its_quantization(site: Site) -> bool:
    user = sole_user(site.node)
    if user is None or not is_quantize(user) or not is_dequantize(site.source):
        return True
    return site.source.args[1:] == user.args[1:]


SAME_QUANTIZATION = Constraint("its input and output are quantized differently", _keeps_its_quantization)
NOT_PASSED_THROUGH = Constraint(
    "its source is read elsewhere too, and the delegate, which drops copies, cannot return one tensor twice",
    lambda s: s.source.op == "placeholder" or sole_user(s.source),
)
