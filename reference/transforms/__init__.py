"""The graph transformations of the backends' pipelines, as they should be.

Each takes an ATen program, as exported or decomposed, and gives a new one that computes the same results and state on
every call. The program that it was given is never changed, and a second run changes nothing.
"""

from edge_cts.reference.transforms.activation_fusion import fuse_activations
from edge_cts.reference.transforms.attention import recognize_attention
from edge_cts.reference.transforms.batch_norm_decomposition import decompose_batch_norms
from edge_cts.reference.transforms.batch_norm_folding import fold_batch_norms
from edge_cts.reference.transforms.bilinear import recognize_bilinear
from edge_cts.reference.transforms.clones import remove_clones
from edge_cts.reference.transforms.concatenation import split_concatenations
from edge_cts.reference.transforms.conv1d import conv1d_as_conv2d
from edge_cts.reference.transforms.decompositions import decompose
from edge_cts.reference.transforms.int32 import narrow_int64
from edge_cts.reference.transforms.layout import propagate_channels_last, transform_layout
from edge_cts.reference.transforms.linear import recognize_linear
from edge_cts.reference.transforms.linear_convolution import linear_as_conv2d
from edge_cts.reference.transforms.nodes import is_folded
from edge_cts.reference.transforms.prelu import reshape_prelu
from edge_cts.reference.transforms.quantization_folding import fold_quantization
from edge_cts.reference.transforms.quantized_padding import quantize_padding
from edge_cts.reference.transforms.redundant_copies import remove_redundant_copies

__all__ = [
    "conv1d_as_conv2d",
    "decompose",
    "decompose_batch_norms",
    "fold_batch_norms",
    "fold_quantization",
    "fuse_activations",
    "is_folded",
    "linear_as_conv2d",
    "narrow_int64",
    "propagate_channels_last",
    "quantize_padding",
    "recognize_attention",
    "recognize_bilinear",
    "recognize_linear",
    "remove_clones",
    "remove_redundant_copies",
    "reshape_prelu",
    "split_concatenations",
    "transform_layout",
]
