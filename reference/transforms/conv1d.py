"""conv1d as conv2d.

The rule
    A sequence is an image of width 1. The input and the weight get a last axis of length 1, along which the stride and
    dilation are 1 and nothing is padded, and the result loses it again. A stored weight is stored anew, so that its
    other users still see three axes. Encodings carry over to the new tensors.

When it applies
    To every convolution over one axis, transposed or not.

What it preserves
    Every result: the same products are summed.
"""

from edge_cts.reference.transforms.encodings import (
    dequantized_from,
    encoded,
    quantized_by_all_users,
    with_trailing_axes,
)
from edge_cts.reference.transforms.nodes import arguments, aten, rank
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

_IN_TWO_DIMENSIONS = {
    aten.convolution.default: aten.convolution.default,
    aten.conv1d.default: aten.conv2d.default,
    aten.conv1d.padding: aten.conv2d.padding,
    aten.conv_transpose1d.default: aten.conv_transpose2d.input,
}
_ALONG_THE_NEW_AXIS = {"stride": 1, "dilation": 1, "padding": 0, "output_padding": 0}


@transformation
def conv1d_as_conv2d(rewriter: Rewriter) -> None:
    for conv in rewriter.visit("convolution conv1d conv_transpose1d"):
        given = arguments(conv)
        if rank(given["weight"]) != 3:
            continue
        geometry = {
            name: [given[name][0], neutral]
            for name, neutral in _ALONG_THE_NEW_AXIS.items()
            if isinstance(given.get(name), list | tuple)  # padding may be "same"
        }
        image = rewriter.call(aten.unsqueeze.default, given["input"], -1)
        image = encoded(rewriter, image, dequantized_from(given["input"]))
        weight = with_trailing_axes(rewriter, given["weight"], 1)
        y = rewriter.call_like(conv, _IN_TWO_DIMENSIONS[conv.target], input=image, weight=weight, **geometry)
        y = encoded(rewriter, y, quantized_by_all_users(conv))
        rewriter.replace(conv, rewriter.call(aten.squeeze.dim, y, -1))
