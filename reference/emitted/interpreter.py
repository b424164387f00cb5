"""Runs a graph in numpy, by its library's table of ops, and stops at the first rule that it breaks."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edge_cts.reference.emitted import values
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, Graph, Op, Tensor


@dataclass(frozen=True)
class Definition:
    """Of an op. `compute` takes the op and the real values of its inputs, and gives those of its outputs."""

    compute: Callable[..., Sequence[Array]]
    inputs: int | Collection[int] | None  # None for any number but zero
    outputs: int | None = 1  # None for as many as it computes
    required: tuple[str, ...] = ()  # parameters
    optional: tuple[str, ...] = ()
    complete: bool = False  # the library has no other parameters, so that one more makes the graph invalid


@dataclass(frozen=True)
class Library:
    """What a delegate's library takes."""

    ops: Mapping[str, Definition]
    declared_shapes: bool = False  # every tensor must have its declared shape; otherwise shapes follow from the inputs
    unique_names: bool = False
    max_rank: int | None = None
    # For a tensor that is held more coarsely than it is stored.
    rounded: Callable[[Tensor, Array], Array] = lambda tensor, real: real
    noun: str = "op"  # its word for one

    def interpret(self, graph: Graph, inputs: Sequence[Array], stored: values.Stored | None = None) -> list[Array]:
        """Give the graph's outputs. Inputs and outputs are stored elements, with their axes in the order of memory.

        An op computes on real values, in float64 unless they are integers, and rounds once, to its output's type.
        `stored` gains each tensor as it is written.
        """
        arrays = [np.atleast_1d(array) if self.declared_shapes else array for array in inputs]
        if len(arrays) != len(graph.inputs) or not all(map(self._takes, graph.inputs, arrays)):
            wanted, given = "; ".join(map(str, graph.inputs)), "; ".join(map(values.describe, arrays))
            raise ValueError(f"the graph takes ({wanted}), and is given ({given})")
        if self.unique_names:
            _check_names(graph)
        stored = {} if stored is None else stored
        stored.update(zip(graph.inputs, arrays, strict=True))
        for op in graph.ops:
            try:
                with np.errstate(all="ignore"):
                    self._run(op, stored)
            except (InvalidGraph, NotInterpretable) as error:
                raise type(error)(f"{op.type} '{op.name}': {error}") from None
        for tensor in graph.outputs:
            require(tensor in stored and tensor not in graph.inputs, f"no {self.noun} writes the output {tensor.name}")
        return [stored[tensor] for tensor in graph.outputs]

    def _takes(self, tensor: Tensor, array: Array) -> bool:
        return values.fits(tensor, array) if self.declared_shapes else array.dtype == tensor.dtype.storage

    def _run(self, op: Op, stored: values.Stored) -> None:
        if op.type not in self.ops:
            raise NotInterpretable(f"the interpreter has no such {self.noun}")
        definition = self.ops[op.type]
        _check_signature(op, definition)
        for tensor in (*op.inputs, *op.outputs):
            self._check_declaration(tensor)

        operands = [values.decode(tensor, values.read(tensor, stored)) for tensor in op.inputs]
        results = definition.compute(op, *operands)
        require(len(results) == len(op.outputs), f"it gives {len(results)} outputs, and declares {len(op.outputs)}")
        for tensor, result in zip(op.outputs, results, strict=True):
            require(tensor not in stored and tensor.data is None, f"{tensor.name} already has a value")
            real = np.atleast_1d(result) if self.declared_shapes else result
            if self.declared_shapes and real.shape != tensor.shape:
                declared = f"{tensor.name} declares {list(tensor.shape)}"
                raise InvalidGraph(f"it gives shape {list(real.shape)}, and {declared}")
            stored[tensor] = values.encode(tensor, self.rounded(tensor, real))

    def _check_declaration(self, tensor: Tensor) -> None:
        if self.declared_shapes and min(tensor.shape, default=0) < 1:
            raise InvalidGraph(f"{tensor} is empty or of rank 0")
        if self.max_rank is not None and len(tensor.shape) > self.max_rank:
            raise InvalidGraph(f"{tensor} has more than {self.max_rank} axes")
        values.check_encoding(tensor)


def _check_names(graph: Graph) -> None:
    tensors = dict.fromkeys([*graph.inputs, *(tensor for op in graph.ops for tensor in (*op.inputs, *op.outputs))])
    for name, count in Counter(tensor.name for tensor in tensors).items():
        require(count == 1, f"{count} tensors are named {name}")


def _check_signature(op: Op, definition: Definition) -> None:
    inputs = definition.inputs
    counts = [inputs] if isinstance(inputs, int) else inputs or [max(len(op.inputs), 1)]
    if len(op.inputs) not in counts or definition.outputs not in (None, len(op.outputs)):
        raise InvalidGraph(f"it cannot have {len(op.inputs)} inputs and {len(op.outputs)} outputs")
    if missing := set(definition.required) - set(op.params):
        raise InvalidGraph(f"it lacks the parameters {sorted(missing)}")
    if unknown := sorted(set(op.params) - {*definition.required, *definition.optional}):
        require(not definition.complete, f"it has no parameters {unknown}")
        raise NotInterpretable(f"the interpreter lacks its parameters {unknown}")
