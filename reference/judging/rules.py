"""Works out what each output should be, and how far each of its elements may be off."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map_only

from edge_cts.reference.arithmetic import Arithmetic
from edge_cts.reference.judging import operators, randomness, structure
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.ensemble import Ensemble
from edge_cts.reference.judging.expected import (
    NUMPY_NAMES,
    Array,
    Candidates,
    Expectation,
    Expected,
    OracleDisagrees,
    Results,
    Value,
    rms,
    typical,
)
from edge_cts.reference.judging.limits import Limits
from edge_cts.reference.judging.members import Values
from edge_cts.reference.judging.oracle import Oracle, in_float64, widened
from edge_cts.reference.judging.tracing import Tracer
from edge_cts.reference.programs.queries import declared_dtype, is_getitem, name_of
from edge_cts.reference.programs.state import placeholders, state_of

Calls = Sequence[Sequence[Any]]  # the flat inputs of each call


def expect(
    program: ExportedProgram, calls: Calls, eager: Results, updated_inputs: list[int], arithmetic: Arithmetic
) -> Expectation:
    """`eager` holds what eager PyTorch gave for the same calls. It fixes the dtypes, and cross-checks the oracle."""
    state, specs = state_of(program), placeholders(program).items()
    held = {node.name: state[str(spec.target)] for node, spec in specs if spec.kind is not InputKind.USER_INPUT}
    expectation = _Evidence(program.graph_module, held, calls, eager, updated_inputs, arithmetic, program).expectation()
    if faults := judge(expectation, eager).faults:
        raise OracleDisagrees(f"eager PyTorch and the float64 oracle disagree: {faults[0]}")
    return expectation


def expect_quantized(
    module: GraphModule, calls: Calls, eager: Results, updated_inputs: list[int], arithmetic: Arithmetic
) -> Expectation:
    """The same for a quantizer's graph, in its initial state. `eager` holds that graph's own results."""
    return _Evidence(module, {}, calls, eager, updated_inputs, arithmetic).expectation()


@dataclasses.dataclass
class _Evidence:
    module: GraphModule
    held: Mapping[str, Any]
    calls: Calls
    eager: Results
    updated: list[int]
    arithmetic: Arithmetic
    program: ExportedProgram | None = None

    def expectation(self) -> Expectation:
        ensemble, calls = Ensemble(self.module, self.held, self.arithmetic, len(self.calls)), []
        placeholders = [node for node in self.module.graph.find_nodes(op="placeholder") if node.name not in self.held]
        updated = [placeholders[position] for position in self.updated]
        for call, inputs in enumerate(self.calls):
            tracer = Tracer(self.module, updated, self.arithmetic)
            with in_float64():
                outputs, after = ensemble(inputs, tracer)
                results = [*outputs, *((node, after[node]) for node in updated)]
                calls.append([self._expected(call, at, *result, tracer) for at, result in enumerate(results)])
        loose = [_is_loose(output) for output in zip(*calls, strict=True)]
        calls = [[dataclasses.replace(e, loose=flag) for e, flag in zip(call, loose, strict=True)] for call in calls]
        return Expectation(calls, self.updated)

    def _expected(self, call: int, position: int, node: Node | None, values: Values, tracer: Tracer) -> Expected:
        value = Value(Value.of(values.exact).array, self.eager[call][position].dtype)
        if node is None:
            return Expected("exact", value)
        if name_of(node) in operators.UNINITIALIZED and len(values.runs) == 1:
            return Expected("shape and dtype", value, np.inf)
        known = tracer.known(node, values)
        if isinstance(known, Candidates):
            return Expected("an index of an equal value", value, candidates=known)
        if known is None:
            return self._exact(value) if values.is_certain else self._decided(call, position, node, values, value)
        expected = self._limited(node, value, known, self.arithmetic.storage(values.storage))
        if any(origin.estimated and not origin.quantized for origin in known.origins.values()):
            expected = _admitting(expected, self._eager_at_precision[call][position])
        return self._with_ranges(call, position, node, expected)

    def _exact(self, value: Value) -> Expected:
        if value.array.dtype.kind != "f" or not isinstance(dtype := getattr(torch, value.dtype, None), torch.dtype):
            return Expected("exact", value)
        storage = self.arithmetic.storage(dtype.to_real())
        held = torch.from_numpy(value.array).to(storage).double().numpy()
        subnormal = np.abs(held) < torch.finfo(storage).smallest_normal
        bound = np.where(subnormal & (held != 0), self.arithmetic.underflow(storage), 0.0)
        return Expected("exact", Value(held, value.dtype), bound, held_as=NUMPY_NAMES.get(storage))

    def _limited(self, node: Node, value: Value, limits: Limits, storage: torch.dtype) -> Expected:
        rule = ", ".join(dict.fromkeys(origin.rule for origin in limits.origins.values()))
        bound, scale = limits.bound.numpy().copy(), limits.scale.numpy().copy()
        places = None if limits.places is None else limits.places.numpy().copy()
        if value.array.dtype.kind != "f":
            return Expected(rule, value, bound, scale, limits.origins, places)
        # What overflows is infinite, and an element that nothing moves is as the format holds it.
        exact = self._exact(value)
        held = np.where(bound == 0, exact.value.array, _overflowed(value.array, storage))
        bound = np.where(bound == 0, exact.bound, bound)
        jumps = any(map(_decides, structure.ancestors([node])))
        return Expected(
            rule, Value(held, value.dtype), bound, scale, limits.origins, places, exact.held_as, jumps=jumps
        )

    def _decided(self, call: int, position: int, node: Node, values: Values, value: Value) -> Expected:
        """An integer that follows from inexact floats is exact, except where rounding error alone would change it."""
        others = [*map(Value.of, values.runs[1:]), self._eager_at_precision[call][position]]
        rule = "exact where rounding cannot decide"
        bound = np.max([_distance(other, value) for other in others], axis=0)
        # Between two indices that are both right, the others are not.
        indexes = any(map(structure.chooses_index, structure.ancestors([node], _is_integral)))
        alternatives = np.stack([other.array for other in others]) if indexes else None
        return Expected(rule, value, bound, alternatives=alternatives, jumps=True)

    def _with_ranges(self, call: int, position: int, node: Node, expected: Expected) -> Expected:
        masks = [expected.elements_of(number) for number, origin in expected.origins.items() if origin.random]
        if not masks or not (random := np.any(masks, axis=0)).any():
            return expected
        sources = structure.ancestors([node])
        drawing = next((str(each.target) for each in self.module.graph.nodes if randomness.may_draw(each)), "")
        computing = [each for each in sources if structure.computes(each) and not randomness.may_draw(each)]
        if computing or self.program is None:
            expected = dataclasses.replace(expected, hidden_by=drawing or "in a nested graph")
        if len(computing) > 1 or self.program is None:  # A range would say next to nothing, at the cost of many runs.
            return dataclasses.replace(expected, bound=np.where(random, np.inf, expected.bound))
        draws = np.array([run[call][position].array for run in self._draws], dtype=np.float64)
        low, high = randomness.range_of(node.all_input_nodes[0] if is_getitem(node) else node, draws)
        return dataclasses.replace(
            expected,
            value=Value(np.where(random, (low + high) / 2, expected.value.array), expected.value.dtype),
            bound=np.where(random, (high - low) / 2, expected.bound),
            random=len({draw.tobytes() for draw in draws}) == len(draws),
        )

    @cached_property
    def _draws(self) -> list[Results]:
        return [self._run(None) for _ in range(randomness.DRAWS)]

    @cached_property
    def _eager_at_precision(self) -> Results:
        """Where a float32 model is run in fp16, eager's float32 error says nothing: each result is rounded instead."""
        working = self.arithmetic.working
        as_run = working == torch.float32 or any(declared_dtype(node) == working for node in self.module.graph.nodes)
        return self.eager if as_run or self.program is None else self._run(working)

    def _run(self, rounding: torch.dtype | None) -> Results:
        assert self.program is not None
        oracle, results = Oracle(self.program, rounding), []
        for inputs, eager in zip(self.calls, self.eager, strict=True):
            given = tree_map_only(torch.Tensor, widened, list(inputs))
            outputs = [*oracle(given), *(given[position] for position in self.updated)]
            results.append([Value(Value.of(o).array, e.dtype) for o, e in zip(outputs, eager, strict=True)])
        return results


def _admitting(expected: Expected, eager: Value) -> Expected:
    """PyTorch's own error shows what the ensemble does not know of, such as an overflow or an unstable algorithm."""
    distance, value = _distance(eager, expected.value), expected.value.array
    before = np.asarray(expected.scale)
    scale, origins = before.copy(), dict(expected.origins)
    for number, origin in expected.origins.items():
        own = expected.elements_of(number) & (before > 0)
        if origin.estimated and own.any():
            with np.errstate(invalid="ignore"):
                factor = max(1.0, 3 * rms(np.nan_to_num(distance[own] / before[own]).clip(max=8)))
            scale[own] = np.maximum(factor * before[own], 2 * distance[own])
            if factor > 1 or (scale[own] > before[own]).mean() > 0.01:
                origins[number] = dataclasses.replace(origin, slope=None)
    with np.errstate(invalid="ignore"):
        bound = np.where(scale > before, expected.bound * (scale / np.where(before > 0, before, 1)), expected.bound)
    if all(origin.estimated for origin in origins.values()):
        bound = np.where(bound > 0, np.maximum(bound, 2 * distance), bound)
    far = distance > np.maximum(np.abs(value), typical(value)) / 8
    own_answer = eager.array if far.any() else None
    return dataclasses.replace(expected, bound=bound, scale=scale, origins=origins, eager=own_answer)


def _is_loose(calls: Sequence[Expected]) -> bool:
    """Whether, for most of what one operator gives, the limit is half of the value or more."""
    shares: dict[int, list[Array]] = {}
    for expected in calls:
        value = expected.value.array
        if value.dtype.kind != "f" and expected.jumps:
            shares.setdefault(-1, []).append(np.ravel(np.asarray(expected.bound) > np.abs(value.astype(float)) / 2))
        for number, origin in expected.origins.items():
            own = expected.elements_of(number) & (np.asarray(expected.scale) > 0)
            size = typical(value[own])
            if origin.estimated and size > np.finfo(expected.held_as or "float32").smallest_normal:
                loose = np.asarray(expected.scale)[own] > np.maximum(np.abs(value[own]), size) / 2
                shares.setdefault(number, []).append(loose)
    pooled = map(np.concatenate, shares.values())
    return any(np.count_nonzero(each) > each.size / 2 for each in pooled)


def _is_integral(node: Node) -> bool:
    return not declared_dtype(node).is_floating_point


def _decides(node: Node) -> bool:
    from_floats = any(declared_dtype(source).is_floating_point for source in node.all_input_nodes)
    decides = structure.jumps(node) or structure.chooses_index(node) or (from_floats and _is_integral(node))
    return decides and bool(name_of(node)) and any(map(structure.computes, structure.ancestors([node])))


def _overflowed(array: Array, storage: torch.dtype) -> Array:
    held = torch.from_numpy(array).to(storage).double().numpy()
    return np.where(np.isinf(held), held, array)


def _distance(other: Value, value: Value) -> Array:
    if other.array.shape != value.array.shape:
        raise OracleDisagrees("the shape of a result depends on rounding")
    with np.errstate(invalid="ignore"):
        distance = np.abs(other.array.astype(np.float64) - value.array)
    return np.where(np.isfinite(value.array), np.nan_to_num(distance, nan=np.inf, posinf=np.inf), 0.0)
