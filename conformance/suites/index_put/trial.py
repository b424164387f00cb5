"""One form with its data and its right answers, and the rule by which an output is held against them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from edge_cts.conformance.suites.index_put.forms import ENCODINGS, Form, IndexPut
from edge_cts.reference.qnn import Graph, interpret
from edge_cts.reference.qnn.graph import Array

Inputs = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Trial:
    module: IndexPut
    input_sets: Sequence[Inputs]
    expected: Sequence[Array]
    bound: Array | None = None  # for each element; None if outputs must be exact

    @classmethod
    def exact(cls, form: Form) -> "Trial":
        """The module comes quantized, if at all, with an encoding that holds the data exactly."""
        module, input_sets = form.build()
        return cls(module.with_quantization(), input_sets, [module(*inputs).numpy() for inputs in input_sets])

    @classmethod
    def calibrated(cls, form: Form) -> "Trial":
        """The backend's quantizer picks the encoding, so both calls use the inputs that it calibrates on.

        An element may be off by one step of an encoding that spans x, the values and the result, and by half a step
        more for each value that is added to it.
        """
        module, (inputs, _) = form.build()
        x, values, *indices = inputs
        expected = module(*inputs)
        everything = torch.cat([x.flatten(), values.flatten(), expected.flatten(), torch.zeros(1)])
        *_, lowest, highest, _ = ENCODINGS[form.precision]
        step = (everything.max() - everything.min()) / (highest - lowest)
        bound = step * (1 + form.writes(module, indices) * form.accumulate / 2)
        return cls(module, [inputs] * 2, [expected.numpy()] * 2, bound.numpy())

    def interpret(self, graph: Graph, positions: Sequence[int] | None = None) -> list[Array]:
        """The one output of each call. `positions` says which of the module's inputs the graph takes."""
        outputs = []
        for inputs in self.input_sets:
            arguments = inputs if positions is None else [inputs[position] for position in positions]
            results = interpret(graph, [tensor.numpy() for tensor in arguments])
            if len(results) != 1:
                raise ValueError(f"the graph has {len(results)} outputs, not one")
            outputs.append(results[0])
        return outputs

    def difference(self, outputs: Sequence[Array], others: Sequence[Array] | None = None) -> str | None:
        """How the outputs depart from the right ones, or from `others`."""
        for call, (got, want) in enumerate(zip(outputs, self.expected if others is None else others, strict=True), 1):
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                return f"the output is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
            right = got == want if self.bound is None else np.abs(got - want) <= self.bound
            if not right.all():
                first = tuple(np.argwhere(~right)[0].tolist())
                return (
                    f"{(~right).sum()} of {right.size} elements differ in call {call}: "
                    f"{list(first)} is {got[first]:g}, not {want[first]:g}"
                )
        return None

    def from_emulator(self, output: torch.Tensor) -> Array:
        """The HTP widens fp16 to float32 with noise in the new bits, so an exact result is rounded back first."""
        return (output.half().to(output.dtype) if self.bound is None else output).numpy()
