"""Runs a QNN graph in numpy, and stops at the first rule that it breaks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from edge_cts.reference.emitted import values
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable
from edge_cts.reference.qnn.graph import Array, DataType, Graph, Op, Tensor
from edge_cts.reference.qnn.ops import OPS, Rule

__all__ = ["interpret"]


def interpret(
    graph: Graph, inputs: Sequence[Array], stored: values.Stored | None = None, half: bool = False
) -> list[Array]:
    """Give the graph's outputs. Inputs and outputs are stored elements, as a device would see them.

    An op computes on real values, in float64 unless they are integers, and rounds once, to its output's type. With
    `half`, a FLOAT_32 result is rounded to float16, as on the HTP. `stored` gains each tensor as it is written.
    """
    arrays = [np.atleast_1d(array) for array in inputs]
    if len(arrays) != len(graph.inputs) or not all(map(values.fits, graph.inputs, arrays)):
        wanted, given = "; ".join(map(str, graph.inputs)), "; ".join(map(values.describe, arrays))
        raise ValueError(f"the graph takes ({wanted}), and is given ({given})")
    _check_names(graph)
    stored = {} if stored is None else stored
    stored.update(zip(graph.inputs, arrays, strict=True))
    for op in graph.ops:
        try:
            with np.errstate(all="ignore"):
                _run(op, stored, half)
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


def _run(op: Op, stored: values.Stored, half: bool) -> None:
    if op.type not in OPS:
        raise NotInterpretable("the interpreter has no such op")
    rule = OPS[op.type]
    _check_signature(op, rule)
    for tensor in (*op.inputs, *op.outputs):
        _check_declaration(tensor)

    results = rule.compute(op, *(values.decode(tensor, values.read(tensor, stored)) for tensor in op.inputs))
    if len(results) != len(op.outputs):
        raise InvalidGraph(f"it gives {len(results)} outputs, and declares {len(op.outputs)}")
    for tensor, result in zip(op.outputs, results, strict=True):
        real = np.atleast_1d(result)
        if tensor in stored or tensor.data is not None:
            raise InvalidGraph(f"{tensor.name} already has a value")
        if real.shape != tensor.shape:
            raise InvalidGraph(f"it gives shape {list(real.shape)}, and {tensor.name} declares {list(tensor.shape)}")
        stored[tensor] = values.encode(tensor, real.astype(np.float16) if half and _is_float32(tensor) else real)


def _is_float32(tensor: Tensor) -> bool:
    return tensor.dtype is DataType.FLOAT_32


def _check_signature(op: Op, rule: Rule) -> None:
    counts = [rule.inputs] if isinstance(rule.inputs, int) else rule.inputs or [max(len(op.inputs), 1)]
    if len(op.inputs) not in counts or rule.outputs not in (None, len(op.outputs)):
        raise InvalidGraph(f"it cannot have {len(op.inputs)} inputs and {len(op.outputs)} outputs")
    if missing := set(rule.required) - set(op.params):
        raise InvalidGraph(f"it lacks the parameters {sorted(missing)}")
    if unknown := sorted(set(op.params) - {*rule.required, *rule.optional}):
        if rule.complete:
            raise InvalidGraph(f"it has no parameters {unknown}")
        raise NotInterpretable(f"the interpreter lacks its parameters {unknown}")


def _check_declaration(tensor: Tensor) -> None:
    if min(tensor.shape, default=0) < 1:
        raise InvalidGraph(f"{tensor} is empty or of rank 0")
    values.check_encoding(tensor)
