"""Matches a model's calls with a program's methods, and refuses a program whose signature does not fit."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from edge_cts.backends.pte_files import FORWARD, Schedule, Step
from edge_cts.backends.pte_reading import Method, ProgramFile, TensorSlot
from edge_cts.conformance.case import Model
from edge_cts.conformance.harness.preparation import Prepared
from edge_cts.reference.judging.expected import Value


class Misfit(Exception):
    """Says how, without naming the file."""


def schedule_for(file: ProgramFile, prepared: Prepared) -> Schedule:
    model, expectation = prepared.model, prepared.expectation
    calls = [tree_leaves(inputs) for inputs in model.inputs]
    everything, steps, slots = list(range(len(calls[0]))), [], list[Any]()
    for name, positions in _method_calls(file, model, everything):
        method = file.methods[name]
        if len(method.inputs) != len(positions):
            raise Misfit(f"its {name} takes {_count(len(method.inputs), 'input')}, and the model {len(positions)}")
        for number, call in enumerate(calls, 1):
            for at, (slot, position) in enumerate(zip(method.inputs, positions, strict=True)):
                if misfit := _misfit_of_input(slot, call[position]):
                    when = f" in call {number}" if number > 1 else ""
                    raise Misfit(f"input {at} of its {name} is {misfit[0]}, and the model's is {misfit[1]}{when}")
        updated = [at for at, position in enumerate(positions) if position in expectation.updated_inputs]
        slots += method.outputs[len(updated) :]
        chosen = None if positions == everything else positions
        steps.append(Step(name, chosen, updated, len(method.outputs) - len(updated)))
    updates = len(expectation.updated_inputs)
    given = sum(len(file.methods[step.method].outputs) for step in steps)
    if given != len(expectation.calls[0]):
        also = f" and {_count(updates, 'updated input')}" if updates else ""
        raise Misfit(f"it gives {_count(given, 'output')}, and the model {len(expectation.calls[0]) - updates}{also}")
    for call in expectation.calls:
        for at, (slot, expected) in enumerate(zip(slots, call, strict=False)):
            if not _output_fits(slot, expected.value):
                ours = f"{expected.value.dtype}{list(expected.value.array.shape)}"
                raise Misfit(f"its {expectation.name(at)} is {_described(slot)}, and the model's is {ours}")
    return Schedule(steps, file.shares_state)


def _method_calls(file: ProgramFile, model: Model, everything: list[int]) -> Iterator[tuple[str, list[int]]]:
    names = ", ".join(file.methods) or "none that computes anything"
    if model.recipe.schedule:
        for call in model.recipe.schedule:
            if call.method not in file.methods:
                raise Misfit(f"the model calls {call.method}, and its methods are {names}")
            yield call.method, list(call.inputs)
        return
    if FORWARD not in file.methods and len(file.methods) != 1:
        raise Misfit(f"it has no {FORWARD}, and its methods are {names}; let the model file state which it calls")
    name = FORWARD if FORWARD in file.methods else next(iter(file.methods))
    yield name, _in_order_of(file.methods[name], model, everything)


def _in_order_of(method: Method, model: Model, everything: list[int]) -> list[int]:
    """Its export may have been given the same keywords in another order."""
    parameters = list(inspect.signature(model.module.forward).parameters)[: len(everything)]
    # The suite's wrapper of a model puts each input's position before its name.
    names = [name.removeprefix(f"x{position}_") for position, name in enumerate(parameters)]
    first = len(everything) - len(method.keywords)
    if first < 0 or len(model.inputs[0]) != len(everything) or sorted(names[first:]) != sorted(method.keywords):
        return everything
    return [*range(first), *map(names.index, method.keywords)]


def _misfit_of_input(slot: Any, value: Any) -> tuple[str, str] | None:
    """The program's and the model's, in words."""
    if not (isinstance(slot, TensorSlot) and isinstance(value, torch.Tensor)):
        alike = type(slot) is type(value) and (slot == value or slot != slot)
        return None if alike else (_described(slot), _described(value))
    if slot.dtype != value.dtype or not _takes(slot, value.shape):
        return _described(slot), _described(value)
    if not value.permute(tuple(slot.dim_order)).is_contiguous():
        return f"laid out in the dim order {list(slot.dim_order)}", f"of the strides {list(value.stride())}"
    return None


def _output_fits(slot: Any, value: Value) -> bool:
    dtype = getattr(torch, value.dtype, None)
    if not isinstance(slot, TensorSlot):
        return value.dtype in ("none", "bool", "int", "float", "str")  # it may be computed, so its value is open
    shape = value.array.shape[:-1] if slot.dtype and slot.dtype.is_complex else value.array.shape
    return dtype == slot.dtype and _takes(slot, shape)


def _takes(slot: TensorSlot, shape: Sequence[int]) -> bool:
    if len(shape) != len(slot.sizes):
        return False
    return all(size <= most if slot.dynamic else size == most for size, most in zip(shape, slot.sizes, strict=True))


def _described(value: Any) -> str:
    if not isinstance(value, TensorSlot | torch.Tensor):
        return f"the constant {value!r}"
    dtype = str(value.dtype).removeprefix("torch.")
    if isinstance(value, torch.Tensor):
        return f"{dtype}{list(value.shape)}"
    return f"{dtype} of at most {list(value.sizes)}" if value.dynamic else f"{dtype}{list(value.sizes)}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
