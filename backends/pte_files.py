"""The files of a `Program` that ExecuTorch runs, and how one call of the model is split among its methods."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from edge_cts.backends.base import Program

FORMAT = "pte"
PTE = "model.pte"
WEIGHTS_SUFFIX = ".ptd"
SIGNATURE = "signature.json"
FORWARD = "forward"


@dataclass(frozen=True)
class Step:
    """One call of one method, which returns the inputs that it updates and then its outputs."""

    method: str = FORWARD
    inputs: Sequence[int] | None = None  # positions among the model's flat inputs; None for all
    updated_inputs: Sequence[int] = ()  # positions among its own
    outputs: int | None = None  # None for all that it returns

    def taken_from(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return inputs if self.inputs is None else [inputs[position] for position in self.inputs]

    def outputs_among(self, returned: Sequence[Any], given: Sequence[Any]) -> Sequence[Any]:
        """Also writes the updated values to the inputs that it was given."""
        for position, value in zip(self.updated_inputs, returned, strict=False):
            given[position].copy_(value)
        return returned if self.outputs is None else returned[len(returned) - self.outputs :]


@dataclass(frozen=True)
class Schedule:
    steps: Sequence[Step]
    shared_memory: bool  # the methods' planned memory is one, as `share_mutable_buffers` needs

    @classmethod
    def of(cls, program: Program) -> "Schedule":
        signature = json.loads(program.files.get(SIGNATURE, b"{}"))
        alone = {name: signature[name] for name in ("updated_inputs", "outputs") if name in signature}
        return cls([Step(**step) for step in signature.get("schedule", [alone])], signature.get("shared_memory", True))

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(step.method for step in self.steps))

    @property
    def is_forward(self) -> bool:
        """It is one call of `forward`, with the model's inputs in their order."""
        first, *others = self.steps
        return not others and first.method == FORWARD and first.inputs is None


def weights_of(program: Program) -> dict[str, bytes]:
    return {name: program.files[name] for name in program.files if name.endswith(WEIGHTS_SUFFIX)}


def shares_state(plans: Iterable[Any]) -> bool:
    """For `shared_memory`. `share_mutable_buffers` plans a second arena; the first of these sizes is unused."""
    return any(len(plan.non_const_buffer_sizes) > 2 for plan in plans)
