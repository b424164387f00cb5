"""Each transformation: the real pass that does it, and its reference."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Transformation:
    name: str  # in case ids
    backend: str
    real: str  # the pass's class
    reference: str  # a function of edge_cts.reference.transforms
    family: str | None = None  # of the table of decompositions


_XNNPACK = {
    "attention": ("ConvertToSDPAPass", "recognize_attention"),
    "activation_fusion": ("FuseActivationPass", "fuse_activations"),
    "batch_norm_decomposition": ("DecomposeBatchNorm", "decompose_batch_norms"),
    "batch_norm_folding": ("FuseBatchNormPass", "fold_batch_norms"),
    "bilinear": ("ConvertToUpsampleBilinear2d", "recognize_bilinear"),
    "channels_last": ("ChannelsLastTaggedReshapePass", "propagate_channels_last"),
    "clones": ("XNNPACKRemoveCloneOpsTransform", "remove_clones"),
    "concatenation": ("DecomposeConcatenate", "split_concatenations"),
    "conv1d": ("Conv1dUnsqueezePass", "conv1d_as_conv2d"),
    "linear": ("ConvertToLinearPass", "recognize_linear"),
    "prelu": ("PReLUReshapePass", "reshape_prelu"),
    "quantized_padding": ("InsertPadQDQPass", "quantize_padding"),
    "redundant_copies": ("RemoveRedundantCopyPass", "remove_redundant_copies"),
}
_QNN = {
    "int32": ("I64toI32", "narrow_int64"),
    "layout": ("LayoutTransform", "transform_layout"),
    "linear_as_conv2d": ("ConvertLinearToConv2d", "linear_as_conv2d"),
    "quantization_folding": ("FoldQDQ", "fold_quantization"),
}
_DECOMPOSITIONS = {
    "acos": "Acos",
    "addmm": "Addmm",
    "any": "Any",
    "as_strided": "AsStrided",
    "atan2": "Atan2",
    "attention": "ScaledDotProductAttention",
    "autocast": "WrapWithAutocast",
    "binary_alpha": "BinaryAlpha",
    "cdist": "CDist",
    "col_im": "ColIm",
    "diagonal": "Diagonal",
    "div_mode": "DivMode",
    "einsum": "Einsum",
    "expm1": "ExpM1",
    "fill": "Fill",
    "floor_divide": "FloorDivide",
    "glu": "Glu",
    "hardsigmoid": "Hardsigmoid",
    "hyperbolic": "HyperbolicVariants",
    "logarithms": "LogVariants",
    "max_pool3d": "MaxPool3d",
    "min_max_dim": "MinMaxDim",
    "pad": "Pad",
    "pdist": "PDist",
    "reciprocal": "Reciprocal",
    "remainder": "Remainder",
    "roll": "Roll",
    "select_scatter": "SelectScatter",
    "silu": "Silu",
    "tan": "Tan",
    "threshold": "Threshold",
    "triu": "Triu",
    "trunc": "Trunc",
    "var": "Var",
    "vector_norm": "LinalgVectorNorm",
}

TRANSFORMATIONS: Mapping[str, Transformation] = {
    each.name: each
    for each in (
        *(Transformation(name, "xnnpack", *pair) for name, pair in _XNNPACK.items()),
        *(Transformation(name, "qnn", *pair) for name, pair in _QNN.items()),
        *(
            Transformation(f"decompose_{family}", "qnn", f"Decompose{real}", "decompose", family)
            for family, real in _DECOMPOSITIONS.items()
        ),
    )
}
