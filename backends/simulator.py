"""Lets a simulator in Python stand behind a delegate that ExecuTorch's runtime lacks. The runtime does all the rest."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import torch

from edge_cts.backends.base import Platform, Program, Runnable, TargetNeeds
from edge_cts.backends.executorch_backend import ExecuTorchBackend
from edge_cts.backends.pte_delegates import Delegate
from edge_cts.backends.pte_runtime import LoadedProgram
from edge_cts.backends.simulator_bridge import Argument, Delegates, NamedData, Slot, register

__all__ = ["Delegate", "NamedData", "SimulatedBackend", "Simulator", "SimulatorError", "Slot"]


class SimulatorError(Exception):
    """What a simulator takes or gives does not fit the program."""


class Simulator(ABC):
    """One delegate of one loaded program. It may keep state between calls."""

    # The runtime passes inputs and outputs in one list, and only the delegate knows where they part.
    input_count: int
    output_count: int

    @abstractmethod
    def run(self, inputs: Sequence[Any], slots: Sequence[Slot | None]) -> Sequence[torch.Tensor]:
        """Give the outputs. Tensors come and go as a delegate sees them, with their axes in the order of memory.

        `slots` describes the inputs and then the outputs, with None for a number.
        """


class SimulatedBackend(ExecuTorchBackend):
    """Give `delegate_ids` and `simulator`, beside what any ExecuTorch adapter gives."""

    emulated: ClassVar[bool] = True
    emulation_note: ClassVar[str] = "The real lowering and ExecuTorch's runtime, with a simulator behind the delegate."

    @abstractmethod
    def simulator(self, delegate: Delegate, named_data: NamedData) -> Simulator:
        """Called for each delegate as a program is loaded. Meanwhile `named_data` gives a stored blob by its key."""

    def prepare(self) -> None:
        """An adapter that overrides it calls it too."""
        if isinstance(self.delegate_ids, str) or not self.delegate_ids:
            raise ValueError(f"delegate_ids must be a tuple of the names to simulate, not {self.delegate_ids!r}")
        for name in self.delegate_ids:
            register(name)

    def load(self, program: Program) -> Runnable:
        SimulatedBackend.prepare(self)
        delegates = Delegates(lambda delegate, named_data: partial(_call, self.simulator(delegate, named_data)))
        with delegates.answering():
            loaded = LoadedProgram(program)

        def call(*inputs: Any) -> Sequence[Any]:
            with delegates.answering():
                return loaded(*inputs)

        return call

    def target_needs(self, platform: Platform) -> TargetNeeds | None:
        """The device runner has no Python."""
        return None


def _call(simulator: Simulator, arguments: Sequence[Argument]) -> None:
    name, takes, gives = type(simulator).__name__, simulator.input_count, simulator.output_count
    if min(takes, gives) < 0 or takes + gives != len(arguments):
        raise SimulatorError(
            f"the program passes its delegate {len(arguments)} inputs and outputs, but {name} has {takes} and {gives}"
        )
    slots = [argument.slot for argument in arguments]
    outputs = simulator.run([argument.read() for argument in arguments[:takes]], tuple(slots))
    if not isinstance(outputs, list | tuple):
        raise SimulatorError(f"{name} must give a list of tensors, not {type(outputs).__name__}")
    if len(outputs) != gives:
        raise SimulatorError(f"{name} gave {len(outputs)} outputs, not {gives}")
    for position, (output, argument, slot) in enumerate(zip(outputs, arguments[takes:], slots[takes:], strict=True)):
        if misfit := _misfit(output, slot):
            raise SimulatorError(f"output {position} of {name} {misfit}")
        if not argument.write(output):
            raise SimulatorError(
                f"output {position} of {name} has shape {list(output.shape)}, for which there is no room"
            )


def _misfit(output: object, slot: Slot | None) -> str:
    if slot is None:
        return "is no tensor in the program, and a simulator can give nothing else"
    if not isinstance(output, torch.Tensor):
        return f"must be a tensor, not {type(output).__name__}"
    if output.dtype != slot.dtype:
        return f"has dtype {output.dtype}, not {slot.dtype}"
    if slot.shape not in (None, tuple(output.shape)):
        return f"has shape {list(output.shape)}, not {list(slot.shape or ())}"
    return "" if output.dim() == len(slot.dim_order) else f"has rank {output.dim()}, not {len(slot.dim_order)}"
