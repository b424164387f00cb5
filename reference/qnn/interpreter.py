"""Runs a QNN graph in numpy, and stops at the first rule that it breaks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from edge_cts.reference.qnn.errors import InvalidGraph, NotInterpretable
from edge_cts.reference.qnn.graph import Array, Encoding, Graph, Op, OtherEncoding, Tensor
from edge_cts.reference.qnn.ops import OPS

__all__ = ["interpret"]


def interpret(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Give the graph's outputs. Inputs and outputs are stored elements, as a device would see them.

    An op computes on real values, in float64 unless they are integers, and rounds once, to its output's type.
    """
    arrays = [np.atleast_1d(array) for array in inputs]
    if len(arrays) != len(graph.inputs) or not all(map(_fits, graph.inputs, arrays)):
        wanted, given = "; ".join(map(str, graph.inputs)), "; ".join(map(_describe, arrays))
        raise ValueError(f"the graph takes ({wanted}), and is given ({given})")
    _check_names(graph)
    stored = dict(zip(graph.inputs, arrays, strict=True))
    for op in graph.ops:
        try:
            _run(op, stored)
        except (InvalidGraph, NotInterpretable) as error:
            raise type(error)(f"{op.type} '{op.name}': {error}") from None
    for tensor in graph.outputs:
        if tensor not in stored or tensor in graph.inputs:
            raise InvalidGraph(f"no op writes the output {tensor.name}")
    return [stored[tensor] for tensor in graph.outputs]


def _check_names(graph: Graph) -> None:
    tensors = dict.fromkeys([*graph.inputs, *(tensor for op in graph.ops for tensor in (*op.inputs, *op.outputs))])
    for name, count in Counter(tensor.name for tensor in tensors).items():
        if count > 1:
            raise InvalidGraph(f"{count} tensors are named {name}")


def _fits(tensor: Tensor, array: Array) -> bool:
    return bool(array.dtype == tensor.dtype.storage and array.shape == tensor.shape)


def _describe(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _run(op: Op, stored: dict[Tensor, Array]) -> None:
    if op.type not in OPS:
        raise NotInterpretable("the interpreter has no such op")
    rule = OPS[op.type]
    if len(op.inputs) != (rule.inputs or max(len(op.inputs), 1)) or len(op.outputs) != rule.outputs:
        raise InvalidGraph(f"it cannot have {len(op.inputs)} inputs and {len(op.outputs)} outputs")
    if missing := set(rule.required) - set(op.params):
        raise InvalidGraph(f"it lacks the parameters {sorted(missing)}")
    if unknown := set(op.params) - {*rule.required, *rule.optional}:
        raise InvalidGraph(f"it has no parameters {sorted(unknown)}")
    for tensor in (*op.inputs, *op.outputs):
        _check_declaration(tensor)

    results = rule.compute(op, *(_decode(tensor, _read(tensor, stored)) for tensor in op.inputs))
    for tensor, real in zip(op.outputs, results, strict=True):
        if tensor in stored or tensor.data is not None:
            raise InvalidGraph(f"{tensor.name} already has a value")
        if real.shape != tensor.shape:
            raise InvalidGraph(f"it gives shape {list(real.shape)}, and {tensor.name} declares {list(tensor.shape)}")
        stored[tensor] = _encode(tensor, real)


def _check_declaration(tensor: Tensor) -> None:
    if min(tensor.shape, default=0) < 1:
        raise InvalidGraph(f"{tensor} is empty or of rank 0")
    if tensor.dtype.quantized != (tensor.encoding is not None):
        raise InvalidGraph(f"{tensor} must have an encoding if, and only if, its type is quantized")
    if isinstance(tensor.encoding, OtherEncoding):
        raise NotInterpretable(f"the interpreter lacks the encoding of {tensor}")
    if tensor.encoding and not tensor.encoding.scale > 0:
        raise InvalidGraph(f"{tensor} needs a positive scale")


def _read(tensor: Tensor, stored: dict[Tensor, Array]) -> Array:
    if tensor.data is not None:
        if not _fits(tensor, tensor.data):
            raise InvalidGraph(f"{tensor} holds {_describe(tensor.data)}")
        return tensor.data
    if tensor not in stored:
        raise InvalidGraph(f"{tensor.name} is read before it is written")
    return stored[tensor]


def _decode(tensor: Tensor, array: Array) -> Array:
    if isinstance(tensor.encoding, Encoding):
        return (array.astype(np.float64) + tensor.encoding.offset) * tensor.encoding.scale
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _encode(tensor: Tensor, real: Array) -> Array:
    if isinstance(tensor.encoding, Encoding):
        limits = np.iinfo(tensor.dtype.storage)
        real = np.clip(np.rint(real / tensor.encoding.scale) - tensor.encoding.offset, limits.min, limits.max)
    return real.astype(tensor.dtype.storage)
