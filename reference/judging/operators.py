"""What kind of arithmetic each operator does, by its name without overload."""

from types import MappingProxyType


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Copy or rearrange values.
MOVEMENT = _names("""
    alias alias_copy as_strided as_strided_copy broadcast_to cat channel_shuffle chunk clone concat constant_pad_nd
    contiguous copy detach diag diag_embed diagonal diagonal_copy embedding expand expand_as expand_copy flatten flip
    gather hstack im2col index index_copy index_select lift_fresh_copy masked_scatter masked_select meshgrid movedim
    narrow narrow_copy numpy_T mT pad permute permute_copy pixel_shuffle pixel_unshuffle reflection_pad1d
    reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d replication_pad2d replication_pad3d
    reshape reshape_as roll rot90 select select_copy select_scatter slice slice_copy slice_scatter split split_copy
    split_with_sizes split_with_sizes_copy squeeze squeeze_copy stack swapaxes t t_copy take take_along_dim
    tensor_split tile transpose transpose_copy tril triu unbind unbind_copy unflatten unfold unfold_copy unsqueeze
    unsqueeze_copy upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d view view_as view_copy vstack _unsafe_view to _to_copy type_as _to_dim_order_copy
    _clone_dim_order
""")

# Choose among values or make them, so that the result is one of the operands, a given number or a whole number.
SELECTION = _names("""
    abs adaptive_max_pool1d adaptive_max_pool2d amax amin argmax argmin argsort ceil clamp clamp_max clamp_min clip
    copysign eye fill floor fmax fmin full full_like hardshrink hardtanh kthvalue masked_fill max max_pool1d max_pool2d
    max_pool2d_with_indices max_pool3d max_pool3d_with_indices maximum median min minimum nan_to_num neg new_full
    new_ones new_zeros nextafter ones ones_like relu relu6 scalar_tensor sign sort threshold topk trunc where zero zeros
    zeros_like floor_divide
""")

# Exact unless one of these arguments is set.
EXACT_WITHOUT = MappingProxyType(
    {
        "index_put": "accumulate",
        "scatter": "reduce",
        "round": "decimals",
        "dropout": "train",
        "feature_dropout": "train",
    }
)

# Their result jumps, so the smallest error in an operand may change it by a whole step.
STEPS = _names("""
    ceil copysign floor floor_divide fmod frac hardshrink heaviside remainder round sign threshold trunc
""")

# Their integer result points at a value along `dim`; equal values may make other answers right.
CHOOSES_INDEX = _names("argmax argmin argsort kthvalue max median min sort topk")
TAKES_FIRST_TIE = _names("argmax argmin max min")
POOLS_WITH_INDICES = MappingProxyType(
    {"max_pool2d_with_indices": 2, "max_pool3d_with_indices": 3, "adaptive_max_pool2d": 2, "adaptive_max_pool1d": 1}
)

UNINITIALIZED = _names("empty empty_like empty_strided new_empty")

# Units in the last place that an elementwise result may be off by.
ULPS = MappingProxyType(
    dict.fromkeys(_names("add sub rsub mul square leaky_relu prelu"), 2)
    | dict.fromkeys(_names("div true_divide reciprocal sqrt rsqrt fmod remainder"), 4)
    | dict.fromkeys(
        _names("""
            acos acosh asin asinh atan atan2 atanh celu cos cosh elu erf exp exp2 expm1 gelu hardsigmoid hardswish
            hypot log log10 log1p log2 log_sigmoid logit mish pow selu sigmoid silu sin sinh softplus tan tanh
        """),
        16,
    )
)
# What each of those budgets is in bfloat16. Nothing computes in that format: a kernel works in float32, where its
# polynomial errs by next to nothing, and rounds once, or once for each operator that it was decomposed into.
BFLOAT16_ULPS = MappingProxyType({2: 2, 4: 2, 16: 3})
# Decomposed, these subtract from 1 or take the logarithm of a rounded value near it.
ROUNDED_NEAR_ONE = _names("acosh asinh atanh celu elu gelu hardsigmoid logit selu")
# These cross or near zero where kernels are accurate in absolute terms: their ULPs are those of max(|y|, 1).
# Not expm1 and log1p, whose whole purpose is to be accurate there.
ABSOLUTE_NEAR_ZERO = _names("""
    acos acosh asin asinh atan atan2 atanh celu cos elu erf gelu hardsigmoid hardswish log log10 log2 log_sigmoid logit
    mish selu sigmoid silu sin sinh softplus tan tanh
""")
# Computed as a power of two, from a rounded x log2(e): one more ULP for each unit of |x|.
EXPONENTIAL = _names("exp expm1 sinh cosh")
# A scalar or `alpha` is rounded before it is used, so the ULPs are those of the largest term.
CANCELLING = _names("add sub rsub fmod remainder")

SUMS_OF_PRODUCTS = _names("""
    addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution cumsum dot
    linear matmul mm mv sum
""")
AVERAGES = _names("adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d avg_pool1d avg_pool2d avg_pool3d mean")
CONVOLUTIONS = _names("conv1d conv2d conv3d convolution")

# Composite operators, by the sum that each has inside.
SOFTMAXES = _names("softmax _softmax _safe_softmax log_softmax _log_softmax")
NORMALIZATIONS = _names("group_norm instance_norm layer_norm native_group_norm native_layer_norm rms_norm")
BATCH_NORMS = _names("batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training")
CONTRACTIONS = _names("""
    addbmm addmv bilinear cdist einsum gru gru_cell inner lstm lstm_cell rnn_relu rnn_tanh scaled_dot_product_attention
    tensordot _native_multi_head_attention _transformer_encoder_layer_fwd
""")

# They mix the neighbours of a coordinate that they work out themselves.
INTERPOLATIONS = _names("upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_trilinear3d")

# Backends fuse these into the operator before them.
ACTIVATIONS = _names("clamp hardtanh relu relu6")
