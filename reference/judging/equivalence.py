"""Whether two graphs compute the same thing.

Both are interpreted in float64, so the order of their arithmetic does not matter. What may still differ is what a
rewrite has to round: a folded weight, a scalar that became a tensor, a value that is quantized once more. The allowance
for that is measured, by running the first graph again with every operand moved by a few roundings.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from edge_cts.reference.arithmetic import unit_roundoff
from edge_cts.reference.judging import operators
from edge_cts.reference.judging.expected import Array, Value, rms
from edge_cts.reference.judging.oracle import Oracle, widened
from edge_cts.reference.programs.purity import owners_of_outputs
from edge_cts.reference.programs.queries import base_name, declared_dtype, is_quantize_or_dequantize, updates_in_place
from edge_cts.reference.programs.queries import operators as operators_of
from edge_cts.reference.programs.running import Instance, observe
from edge_cts.reference.programs.state import mutated_state, state_of, with_state

ROUNDINGS = 16  # by which each operand is moved
ELEMENT_FACTOR = 4  # by which one element may exceed what that moved it by
MATERIAL = 0.01  # a relative RMS difference that is never called the same, even if rounding could explain it
_NEGLIGIBLE_ROUNDINGS = 2
_QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"

Results = dict[str, Value]  # by a name such as "call 1, output 0"


@dataclass(frozen=True)
class Comparison:
    status: Literal["same", "changed", "undetermined"]
    detail: str = ""


class Behaviour:
    """What a program gives for some calls, each from its initial state. Building one raises if it cannot be run."""

    def __init__(self, program: ExportedProgram, calls: Sequence[Sequence[Any]]) -> None:
        self.program, self.calls = program, calls
        formats = {dtype for dtype in map(declared_dtype, program.graph.nodes) if dtype.is_floating_point}
        self.roundoff = max(map(unit_roundoff, {*formats, torch.float32}))
        self.quantizers = Counter(n.args[1:] for n in program.graph.nodes if str(n.target) == _QUANTIZE and n.users)
        self.results = self.run()

    def run(self, seed: int = 0) -> Results:
        results: Results = {}
        for number, inputs in enumerate(self.calls, 1):
            oracle, given = Oracle(self.program), tree_map_only(torch.Tensor, widened, list(inputs))
            with torch.random.fork_rng(devices=()):
                torch.default_generator.manual_seed(seed)
                outputs = oracle(given)
            named = {f"output {position}": value for position, value in enumerate(outputs)}
            results |= {
                f"call {number}, {name}": Value.of(v)
                for name, v in (named | self._updates(oracle, inputs, given)).items()
            }
        return results

    @cached_property
    def dtypes(self) -> list[torch.dtype]:
        results: Any = self.program.graph.output_node().args[0]
        return [declared_dtype(result) for result in results if isinstance(result, Node)]

    def is_repeatable(self) -> bool:
        if any(base_name(op) in operators.UNINITIALIZED for op in operators_of(self.program.graph_module)):
            return False
        again = self.run(seed=1)
        return all(not _distance(value, again[name]).any() for name, value in self.results.items())

    def _updates(self, oracle: Oracle, inputs: Sequence[Any], given: Sequence[Any]) -> dict[str, Any]:
        if not updates_in_place(self.program.graph_module):
            return {}
        initial = state_of(self.program)
        pairs = {f"updated {name}": (initial[name], value) for name, value in oracle.state.items()}
        pairs |= {f"updated input {position}": pair for position, pair in enumerate(zip(inputs, given, strict=True))}
        return {
            name: new
            for name, (old, new) in pairs.items()
            if isinstance(new, torch.Tensor)
            and (old.shape != new.shape or _distance(Value.of(old), Value.of(new)).any())
        }


def compare(
    before: Behaviour,
    after: Behaviour,
    *,
    own_memory: bool = False,
    updated_state: bool = False,
    exact_quantization: bool = False,
) -> Comparison:
    """Each option asks more of `after`.

    own_memory: no output has become a view of an input, a constant or another output.
    updated_state: a functional program is compared again, from the state that its first call leaves.
    exact_quantization: quantizing in other places is no excuse for a difference.
    """
    if own_memory and _outputs_with_own_memory(after) < _outputs_with_own_memory(before):
        return Comparison("changed", "an output has become an input, a constant or another output")
    found = _compare_results(before, after, exact_quantization)
    if found.status != "same" or not (updated_state and mutated_state(before.program)):
        return found
    found = _compare_results(_after_one_call(before), _after_one_call(after), exact_quantization)
    return Comparison(found.status, found.detail and f"once the state is updated, {found.detail}")


def _outputs_with_own_memory(behaviour: Behaviour) -> int:
    return sum(node.op == "call_function" for node in owners_of_outputs(behaviour.program.graph))


def _after_one_call(behaviour: Behaviour) -> Behaviour:
    instance = Instance(behaviour.program)
    observe(instance, behaviour.calls[:1])
    return Behaviour(with_state(behaviour.program, instance.state), behaviour.calls)


def _compare_results(before: Behaviour, after: Behaviour, exact_quantization: bool) -> Comparison:
    if fault := next(_faults_of_form(before, after), None):
        return Comparison("changed", fault)
    roundoff = before.roundoff
    differing = {
        name: distance
        for name, value in before.results.items()
        if not _is_negligible(distance := _distance(value, after.results[name]), value, roundoff)
    }
    if not differing:
        return Comparison("same")
    if not before.is_repeatable():
        return Comparison("undetermined", "the results differ, but the graph's are random or uninitialized")
    # Quantizing in other places, with parameters that were there before, moves values by less than a step.
    requantized = after.quantizers != before.quantizers and after.quantizers.keys() <= before.quantizers.keys()
    reach = _reach_of_rounding(before, requantized and not exact_quantization)
    doubt = ""
    for name, distance in differing.items():
        wanted, moved = before.results[name], reach[name]
        typical = rms(moved[np.isfinite(moved)]) if wanted.array.dtype.kind == "f" else 0.0
        outside = distance > ELEMENT_FACTOR * np.maximum(moved, typical)
        if outside.any() or rms(distance) > ROUNDINGS * roundoff * _size(wanted) + 2 * rms(moved):
            return Comparison("changed", _described(name, wanted, after.results[name], distance))
        if wanted.array.dtype.kind != "f" or rms(distance) > MATERIAL * _size(wanted):
            difference = _described(name, wanted, after.results[name], distance)
            doubt = doubt or f"rounding alone could move the results this far: {difference}"
    return Comparison("undetermined", doubt) if doubt else Comparison("same")


def _faults_of_form(before: Behaviour, after: Behaviour) -> Iterator[str]:
    yield from (f"{name} is gone" for name in before.results if name not in after.results)
    yield from (f"{name} is new" for name in after.results if name not in before.results)
    for name, value in before.results.items():
        if (shape := after.results[name].array.shape) != value.array.shape:
            yield f"{name}: the shape {list(value.array.shape)} became {list(shape)}"
    for position, (old, new) in enumerate(zip(before.dtypes, after.dtypes, strict=False)):
        if old != new:
            yield f"output {position}: the dtype {old} became {new}"


def _reach_of_rounding(behaviour: Behaviour, requantized: bool) -> dict[str, Array]:
    """For each element, how far rounding moves it. Each pattern is tried both ways, to cross any step that is near."""
    reach = {name: np.zeros(value.array.shape) for name, value in behaviour.results.items()}
    for pattern in range(2):
        for sign in (1, -1):
            with _Rounding(pattern, sign, ROUNDINGS * behaviour.roundoff, requantized):
                moved = behaviour.run()
            for name, value in behaviour.results.items():
                if name in moved and moved[name].array.shape == value.array.shape:
                    reach[name] = np.maximum(reach[name], _distance(value, moved[name]))
    return reach


class _Rounding(TorchFunctionMode):
    """Moves the operands and results of inexact operators and, if asked, what is quantized by half a step."""

    def __init__(self, pattern: int, sign: int, amount: float, requantized: bool) -> None:
        super().__init__()
        self.rng, self.sign, self.amount, self.requantized = np.random.default_rng(pattern), sign, amount, requantized

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs = str(func) if isinstance(func, torch._ops.OpOverload) else "", kwargs or {}
        if op == _QUANTIZE and self.requantized:
            return func(args[0] + self._signs(args[0]) * args[1] * 0.51, *args[1:], **kwargs)
        if not op or is_quantize_or_dequantize(op) or base_name(op) in operators.MOVEMENT | operators.SELECTION:
            return func(*args, **kwargs)
        if func._schema.is_mutable:
            return func(args[0], *tree_map_only(torch.Tensor, self._moved, args[1:]), **kwargs)
        return tree_map_only(torch.Tensor, self._moved, func(*tree_map_only(torch.Tensor, self._moved, args), **kwargs))

    def _moved(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor * (1 + self.amount * self._signs(tensor)) if tensor.is_floating_point() else tensor

    def _signs(self, like: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(self.rng.integers(0, 2, like.shape, np.int8) * 2 - 1).to(like.dtype) * self.sign


def _distance(first: Value, second: Value) -> Array:
    """Infinite where a NaN or an infinity is missing or out of place."""
    a, b = first.array, second.array
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.float64) - b)
    # Two large integers can differ and yet be one float64.
    gap = np.where(np.isfinite(gap), np.where(gap == 0, 1.0, gap), np.inf)
    return np.where((a == b) | ((a != a) & (b != b)), 0.0, gap)


def _is_negligible(distance: Array, value: Value, roundoff: float) -> bool:
    if value.array.dtype.kind != "f":
        return not distance.any()
    return bool((distance <= _NEGLIGIBLE_ROUNDINGS * roundoff * np.nan_to_num(np.abs(value.array), posinf=0)).all())


def _size(value: Value) -> float:
    return rms(value.array[np.isfinite(value.array)]) if value.array.dtype.kind == "f" else 0.0


def _described(name: str, old: Value, new: Value, distance: Array) -> str:
    index = np.unravel_index(np.argmax(distance), distance.shape)
    count = f"{np.count_nonzero(distance)} of {distance.size} elements differ"
    return f"{name}: {count}; at {[int(i) for i in index]}, {old.array[index]:.8g} became {new.array[index]:.8g}"
