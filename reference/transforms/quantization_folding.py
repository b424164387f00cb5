"""Quantize/dequantize folding: quantization stops being an operator, and becomes the encoding of a tensor.

The rule
    A quantize and the dequantize that undoes it are the encoding of the tensor before them, and a dequantize of a
    constant is the encoding of that constant. They stay in the graph to spell it out, and are marked `is_folded`.

    A tensor has one encoding. Where its users ask for several, or some for none, or where an encoded tensor is encoded
    anew, each further one belongs to a conversion: a `clone` with that encoding. Repeats of one encoding are merged.

When it applies
    To quantization with fixed parameters. A quantize whose integers are read or returned stays an operator, as does a
    dequantize of integers that come from elsewhere or that were made with other parameters.

What it preserves
    Every result exactly: no rounding and no clipping is lost.
"""

from collections.abc import Hashable

from torch.fx import Node

from edge_cts.reference.transforms.nodes import arguments, aten, is_folded, mark_folded, operand, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

QUANTIZES = "quantize_per_tensor quantize_per_channel"
DEQUANTIZES = "dequantize_per_tensor dequantize_per_channel"


@transformation
def fold_quantization(rewriter: Rewriter) -> None:
    _merge_repeats(rewriter)
    for dequantize in rewriter.visit(DEQUANTIZES):
        if _parameters(rewriter, dequantize) and rewriter.value(operand(dequantize)) is not None:
            mark_folded(dequantize)
    for quantize in rewriter.visit(QUANTIZES):
        dequantize, *others = quantize.users
        if others or not _undoes(rewriter, dequantize, quantize):
            continue
        source = operand(quantize)
        if len(source.users) > 1 or (is_folded(source) and "dequantize" in str(source.target)):
            quantize.replace_input_with(source, rewriter.call(aten.clone.default, source))
        mark_folded(quantize)
        mark_folded(dequantize)


def _merge_repeats(rewriter: Rewriter) -> None:
    first: dict[Hashable, Node] = {}
    for node in rewriter.visit(f"{QUANTIZES} {DEQUANTIZES}"):
        if not (parameters := _parameters(rewriter, node)):
            continue
        source = operand(node)
        same = first.setdefault((node.target, source, parameters, traced(node).dtype), node)
        # Integers that are dequantized and quantized again are the same integers, if they were within the range.
        if _undoes(rewriter, source, node) and _undoes(rewriter, source, operand(source)):
            same = operand(source)
        if same is not node and not any(user.op == "output" for user in node.users):
            rewriter.replace(node, same)
    rewriter.drop_unused()


def _undoes(rewriter: Rewriter, dequantize: Node, quantize: Node) -> bool:
    paired = str(dequantize.target) == str(quantize.target).replace(".quantize_", ".dequantize_")
    if not paired or ".quantize_" not in str(quantize.target) or not (parameters := _parameters(rewriter, quantize)):
        return False
    same_floats = traced(dequantize).dtype == traced(operand(quantize)).dtype
    return same_floats and parameters == _parameters(rewriter, dequantize)


def _parameters(rewriter: Rewriter, node: Node) -> tuple[Hashable, ...]:
    """Scales, zero points, axis, range and dtype. Nothing if any is known only at run time."""
    found = []
    for name, argument in arguments(node).items():
        if name in ("input", "out_dtype"):
            continue
        if isinstance(argument, Node):
            if (value := rewriter.value(argument)) is None:
                return ()
            argument = tuple(value.flatten().tolist())
        found.append(argument)
    return tuple(found)
