"""Which level each case belongs to."""

import dataclasses
import re
from importlib.resources import files

from edge_cts.conformance.case import Case

# One or two cases of each kind, and the best-known defects.
SMOKE = {
    "conv2d/plain",
    "conv2d/groups_depthwise",
    "conv_transpose2d/plain",
    "linear/plain",
    "linear/terms_1152",
    "linear/values_signs",
    "bmm/plain",
    "attention/plain",
    "batch_norm/plain",
    "layer_norm/plain",
    "softmax/plain",
    "max_pool2d/plain",
    "avg_pool2d/plain",
    "add/plain",
    "relu/plain",
    "sigmoid/plain",
    "gelu/plain",
    "gelu/approximate_tanh",
    "mean/plain",
    "argmax/plain",
    "permute/plain",
    "cat/plain",
    "index_put/kv_cache",
    "index_put/negative",
    "chain/conv+softmax",
    "chain/conv+batch_norm+relu",
    "state/accumulate",
    "conv2d/form_channels_last",
    "relu/form_dynamic2",
    "add/range_int32",
    "linear/extent_tiles",
    "layer_norm/range_squares",
    "control/cond-two_in_a_row",
    "integer/slice_start",
    "long/skips",
    "methods/equal_shapes",
    "calls/stateless",
    "growth/linear",
    "threads/linear",
    "neighbours/linear",
    "relaid/conv",
    "distribution/rand",
}

_SIBLING_LAYERS = """(
    pointwise|strided_conv|depthwise|square_linear|gram|layer_norm|relu6|clamp|gelu|hardswish|ceil_max_pool|value_pad
    |channel_pad|add_whole|sub_scalar|divide|maximum|contiguous
)"""
# Variations that the standard level makes on a sibling: backends treat these operators alike.
_REPEATS = re.compile(
    rf"""
    (abs|ceil|cos|elu|exp|floor|gelu|hardswish|leaky_relu|log|neg|rsqrt|sin|sqrt|tanh)/
        (shape_(?!259$|rank0$)|form_dynamic|dtype_(float|bfloat))
    | (div|max_values|attention|group_norm|layer_norm|conv_transpose1d|upsample_nearest|adaptive_avg_pool2d)/(?!grid).*-
    | (sub|mul|minimum)/(shapes_(?!2x3x4x5_with_(5|4x1)$)|float_with_)
    | (amin|argmin|min|log_softmax)/(shape|dim)_
    | (cosh|sinh|asinh|acosh|atanh|atan|acos|asin|log2|log10|selu|mish|tan)/(shape|dtype|values_(tiny|halves))
    | (conv_transpose1d/grid-.*dilation_3|pad_circular/|upsample_nearest/(shape|form)|instance_norm/(values|shape))
    | opinfo/.*/[012]
    | chain/(conv1d|square_linear|linear)\+{_SIBLING_LAYERS}(-rank\d)?$
    | chain/conv\+{_SIBLING_LAYERS}(\+conv|-channels_last)$
    | chain/(matmul|clamp|global_pool|upsample|channel_slice)\+(slice|add_row|reshape|linear|channel_cat)$
    | users/(max_pool|add_row|slice|clone)-
    | control/(cond-(three_chained|between_layers-dynamic|convolutions)|map-(nested|of_scan)|(map|scan)-two_in_a_row)
    | control/while_loop-of_cond | integer/(two_ends|size) | long/skips-dynamic | methods/dynamic
    | growth/(attention|feed_forward) | neighbours/constant | distribution/randint
    """,
    re.VERBOSE,
)
# A sample of each operator's cases: the plain one, and about one in 24 of the rest.
CORE = frozenset(files(__package__).joinpath("core.txt").read_text(encoding="utf-8").split())
# What quantized kernels treat in ways of their own.
_ALWAYS_CORE = re.compile(
    r"conv(2d|1d|_transpose2d)/(groups|stride|padding|dilation|bias|kernel)_[^-]*$|conv[12]d/grid-.*1-padding_same"
    r"|cat/(count_6|mixed_ranges)$|max_pool2d/(ceil_mode_true|dilation_2)$|linear/(leading_(rank0|2x3)|bias_none)$"
    r"|pad/value_1.5$|hardtanh/bounds_0x1$|add/(scalar_2|alpha_2|mixed_ranges)$|index_put/small_values"
    r"|\w+/after_clamp$"
)


def with_level(case: Case) -> Case:
    if case.id in SMOKE:
        return dataclasses.replace(case, level="smoke", core=True)
    return dataclasses.replace(case, level="full") if _REPEATS.match(case.id) and not case.core else case


def with_core(case: Case) -> Case:
    """For an operator's case. It goes by the id alone, so that a new case moves no other."""
    return dataclasses.replace(case, core=case.id in CORE or bool(_ALWAYS_CORE.match(case.id)))
