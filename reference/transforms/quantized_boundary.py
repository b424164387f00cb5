"""Quantization at a graph's boundary, where floats come in and go out.

The rule
    Within the graph, quantization is folded into encodings by `fold_quantization`. But the caller gives and takes
    floats. So the quantize of an input and the dequantize of an output are operators, and are not marked `is_folded`.
    An input is quantized once for all readers that want one encoding.

When it applies
    To each input and output that has an encoding. Stored tensors are quantized ahead of time, and need no operator.

What it preserves
    Every result exactly.
"""

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.reference.transforms.nodes import calls, is_folded, operand
from edge_cts.reference.transforms.quantization_folding import DEQUANTIZES, QUANTIZES, fold_quantization
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


def quantize_at_the_boundary(program: ExportedProgram) -> ExportedProgram:
    return _unfold_the_boundary(fold_quantization(program))


@transformation
def _unfold_the_boundary(rewriter: Rewriter) -> None:
    def is_input(node: Node) -> bool:
        return node.op == "placeholder" and rewriter.value(node) is None

    for quantize in filter(is_folded, rewriter.visit(QUANTIZES)):
        source = operand(quantize)
        if calls(source, "clone"):  # A quantize that is an operator needs no other to convert for it.
            source = operand(source)
        if is_input(source):
            rewriter.replace(quantize, rewriter.call_like(quantize, input=source))
    output = rewriter.graph.output_node()
    for dequantize in filter(is_folded, rewriter.visit(DEQUANTIZES)):
        if output in dequantize.users:
            output.replace_input_with(dequantize, rewriter.call_like(dequantize))
