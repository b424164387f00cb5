"""The graph transformations of the backends' pipelines, as they should be.

Each takes an ATen program, as exported or decomposed, and gives a new one that computes the same results and state on
every call. The program that it was given is never changed, and a second run changes nothing.
"""

from edge_cts.reference.transforms.activation_fusion import fuse_activations
from edge_cts.reference.transforms.attention import recognize_attention
from edge_cts.reference.transforms.batch_norm_decomposition import decompose_batch_norms
from edge_cts.reference.transforms.batch_norm_folding import fold_batch_norms
from edge_cts.reference.transforms.bilinear import recognize_bilinear
from edge_cts.reference.transforms.casts import fuse_casts
from edge_cts.reference.transforms.clones import remove_clones
from edge_cts.reference.transforms.concatenation import split_concatenations
from edge_cts.reference.transforms.conv1d import conv1d_as_conv2d
from edge_cts.reference.transforms.convolution_forms import canonicalize_convolutions
from edge_cts.reference.transforms.decompositions import decompose
from edge_cts.reference.transforms.empty_operands import drop_empty_operands
from edge_cts.reference.transforms.hadamard import recognize_hadamard
from edge_cts.reference.transforms.half_precision_layers import compute_in_halves
from edge_cts.reference.transforms.identities import remove_identities
from edge_cts.reference.transforms.int32 import narrow_int64
from edge_cts.reference.transforms.layout import propagate_channels_last, transform_layout
from edge_cts.reference.transforms.linear import recognize_linear
from edge_cts.reference.transforms.linear_convolution import linear_as_conv2d
from edge_cts.reference.transforms.matmul import recognize_matmul
from edge_cts.reference.transforms.nodes import is_folded
from edge_cts.reference.transforms.pixel_unshuffle import recognize_pixel_unshuffle
from edge_cts.reference.transforms.pool_padding import pad_before_max_pool
from edge_cts.reference.transforms.prelu import reshape_prelu
from edge_cts.reference.transforms.promotion import promote_operands
from edge_cts.reference.transforms.quantization_folding import fold_quantization
from edge_cts.reference.transforms.quantized_boundary import quantize_at_the_boundary
from edge_cts.reference.transforms.quantized_padding import quantize_padding
from edge_cts.reference.transforms.ranks import equalize_ranks, flatten_linear_inputs, keep_selected_axis
from edge_cts.reference.transforms.real_stft import stft_in_reals
from edge_cts.reference.transforms.redundant_copies import remove_redundant_copies
from edge_cts.reference.transforms.requantization import fold_requantization
from edge_cts.reference.transforms.reshapes import fuse_reshapes
from edge_cts.reference.transforms.rms_norm import recognize_rms_norm
from edge_cts.reference.transforms.scalars import lift_scalars
from edge_cts.reference.transforms.single_heads import split_heads
from edge_cts.reference.transforms.unread_indices import drop_unread_indices

__all__ = [
    "canonicalize_convolutions",
    "compute_in_halves",
    "conv1d_as_conv2d",
    "decompose",
    "decompose_batch_norms",
    "drop_empty_operands",
    "drop_unread_indices",
    "equalize_ranks",
    "flatten_linear_inputs",
    "fold_batch_norms",
    "fold_quantization",
    "fold_requantization",
    "fuse_activations",
    "fuse_casts",
    "fuse_reshapes",
    "is_folded",
    "keep_selected_axis",
    "lift_scalars",
    "linear_as_conv2d",
    "narrow_int64",
    "pad_before_max_pool",
    "promote_operands",
    "propagate_channels_last",
    "quantize_at_the_boundary",
    "quantize_padding",
    "recognize_attention",
    "recognize_bilinear",
    "recognize_hadamard",
    "recognize_linear",
    "recognize_matmul",
    "recognize_pixel_unshuffle",
    "recognize_rms_norm",
    "remove_clones",
    "remove_identities",
    "remove_redundant_copies",
    "reshape_prelu",
    "split_concatenations",
    "split_heads",
    "stft_in_reals",
    "transform_layout",
]
