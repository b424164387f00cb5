"""Quantize and dequantize around padding.

The rule
    Padding a dequantized tensor adds one value. If the tensor's encoding holds that value exactly, as it holds zero,
    it holds the whole result. So a quantize and dequantize follow, and the padding can be done on the integers.

When it applies
    To constant padding of a tensor that was dequantized with one fixed scale, for the users that do not quantize the
    result themselves. Not if the encoding would round or clip the value.

What it preserves
    Every result exactly. Whoever read floats, the caller included, still does.
"""

import torch

from edge_cts.reference.transforms.encodings import DEQUANTIZE, QUANTIZE, dequantized_from, encoded, quantizes_to
from edge_cts.reference.transforms.nodes import arguments, operand
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def quantize_padding(rewriter: Rewriter) -> None:
    for pad in rewriter.visit("constant_pad_nd pad"):
        given, encoding = arguments(pad), dequantized_from(operand(pad))
        value = given["value"] or 0
        if encoding is None or given.get("mode", "constant") != "constant" or not isinstance(value, int | float):
            continue
        added = torch.tensor(value, dtype=torch.float32)
        if DEQUANTIZE(QUANTIZE(added, *encoding), *encoding) != added:
            continue
        if readers := [user for user in pad.users if not quantizes_to(user)]:
            rewriter.go_after(pad)
            again = encoded(rewriter, pad, encoding)
            for reader in readers:
                reader.replace_input_with(pad, again)
