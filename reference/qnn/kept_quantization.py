"""Keeps the HTP's compiler from losing the saturation and the rounding of a Quantize.

The rule
    The compiler cancels a Quantize against a Dequantize, also if values are moved between them. It then lets values
    through that are out of range, and gives a float op operands that were never rounded. So such a Quantize gets a
    clamp to its range in front. And if another op reads the floats, the integers first pass through a maximum with
    themselves. An input that takes this way gets no clamp, behind which the compiler may still drop its rounding.

When it applies
    To a finished graph. The maximum is for 8 bits alone, since float16 cannot hold the steps of more.

What it preserves
    Everything: the Quantize would saturate at the same limits, and the maximum changes nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from edge_cts.reference.emitted.graph import Encoding, Graph, Op, Tensor
from edge_cts.reference.lowerings.integers import range_of
from edge_cts.reference.qnn.integers import QnnIntegers


def with_quantization_kept(graph: Graph) -> Graph:
    rounding = replace(graph, ops=tuple(_rounding(graph.ops)))
    exposed = _only_moved(rounding.ops)
    computed = {op.outputs[0] for op in graph.ops if op.inputs[0] not in graph.inputs} & _only_moved(graph.ops)
    return replace(graph, ops=tuple(_saturating(rounding.ops, exposed | computed)))


def _only_moved(ops: Sequence[Op]) -> set[Tensor]:
    """The tensors that reach a Dequantize with nothing but moves on the way."""
    found: set[Tensor] = set()
    for op in reversed(ops):
        if op.type == "Dequantize" or (op.type in QnnIntegers.moves and op.outputs[0] in found):
            found.update(op.inputs)
    return found


def _saturating(ops: Sequence[Op], results: set[Tensor]) -> Iterator[Op]:
    for op in ops:
        x, result = op.inputs[0], op.outputs[0]
        if op.type == "Quantize" and result in results and isinstance(result.encoding, Encoding):
            low, high = range_of((result.dtype, result.encoding))
            clamped = replace(x, name=f"{op.name}.saturated")
            yield Op("ReluMinMax", clamped.name, (x,), (clamped,), {"min_value": low, "max_value": high})
            yield replace(op, inputs=(clamped,))
        else:
            yield op


def _rounding(ops: Sequence[Op]) -> Iterator[Op]:
    read = {x for op in ops for x in op.inputs}
    just_quantized: set[Tensor] = set()
    for op in ops:
        x, result = op.inputs[0], op.outputs[0]
        if op.type == "Quantize" or (op.type in QnnIntegers.moves and just_quantized.intersection(op.inputs)):
            just_quantized.add(result)
        if op.type == "Dequantize" and x in just_quantized and result in read and x.dtype.storage.itemsize == 1:
            rounded = replace(x, name=f"{op.name}.rounded")
            yield Op("ElementWiseMaximum", rounded.name, (x, x), (rounded,))
            yield replace(op, inputs=(rounded,))
        else:
            yield op
