"""Chooses each output's rule from the graph, and works out its bounds from the data."""

import dataclasses
import operator
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map_only

from edge_cts.reference.graphs import base_name, declared_dtype, is_bookkeeping, is_mutating, named_arguments
from edge_cts.reference.judging import operators, single_op
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import (
    NUMPY_NAMES,
    Array,
    Candidates,
    Expectation,
    Expected,
    Results,
    Value,
    rms,
)
from edge_cts.reference.oracle import Oracle, widened
from edge_cts.reference.precision import Arithmetic, unit_roundoff

GRAPH_RMS_FACTOR = 16
GRAPH_ELEMENT_FACTOR = 64
_RANDOM_DRAWS = 48

Calls = Sequence[Sequence[Any]]  # the flat inputs of each call


class OracleDisagrees(Exception):
    """Eager PyTorch is itself outside the bounds, so the case can judge nobody."""


def draws_random_numbers(program: ExportedProgram, inputs: Sequence[Any]) -> bool:
    """Tags alone do not say: attention and dropout carry the tag even where they draw nothing."""
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, GraphModule)]
    if not any(torch.Tag.nondeterministic_seeded in getattr(n.target, "tags", ()) for g in graphs for n in g.nodes):
        return False
    before = torch.get_rng_state()
    Oracle(program)(tree_map_only(torch.Tensor, widened, list(inputs)))
    return not torch.equal(before, torch.get_rng_state())


def expect(
    program: ExportedProgram,
    calls: Calls,
    eager: Results,
    updated_inputs: list[int],
    arithmetic: Arithmetic,
    random: bool = False,
) -> Expectation:
    """`eager` holds what eager PyTorch gave for the same calls. It fixes the dtypes, and cross-checks the oracle."""
    evidence = _Evidence(program, calls, eager, updated_inputs, arithmetic)
    outputs = [evidence.expect(position, random) for position in range(len(eager[0]))]
    expectation = Expectation([[output[call] for output in outputs] for call in range(len(calls))], updated_inputs)
    if faults := judge(expectation, eager).faults:
        raise OracleDisagrees(f"eager PyTorch and the float64 oracle disagree: {faults[0]}")
    return dataclasses.replace(expectation, doubt="; ".join(evidence.doubts))


class _Evidence:
    """The oracle's runs of one case. Those that only some rules need are made on demand."""

    def __init__(
        self, program: ExportedProgram, calls: Calls, eager: Results, updated: list[int], arithmetic: Arithmetic
    ) -> None:
        self.program, self.calls, self.eager, self.updated, self.arithmetic = program, calls, eager, updated, arithmetic
        self.doubts: list[str] = []
        self._moved = cache(self._run_moved)  # one run serves every output
        nodes = list(program.graph.nodes)
        # Through a view or a buffer, an update can reach a value that no edge of the graph leads to.
        self.entangled = any(is_mutating(node) or node.op == "get_attr" for node in nodes)
        returned = [*nodes[-1].args[0], *[None] * len(updated)]
        self.producers = [_producer(node) for node in returned]
        self.operands: list[dict[Node, tuple[Any, Any]]] = []
        self.exact = self._run(Oracle(program, watched={node for node in self.producers if node}), self.operands)

    def expect(self, position: int, random: bool) -> list[Expected]:
        values = [call[position] for call in self.exact]
        producer = self.producers[position]
        name = base_name(str(producer.target)) if producer else ""
        sources = list(self.program.graph.nodes) if self.entangled or not producer else _ancestors(producer)
        inexact = [node for node in sources if _is_inexact(node)]
        formats = [dtype for dtype in map(declared_dtype, sources) if dtype.is_floating_point]
        storage = self.arithmetic.storage(max(formats, key=unit_roundoff, default=torch.float32))
        is_float = values[0].array.dtype.kind == "f"

        if name in operators.UNINITIALIZED and not self.entangled:
            return [Expected("shape and dtype", value, np.inf) for value in values]
        if random and (drawn := self._random(position, name, producer)):
            return drawn
        if producer and not is_float and not self.entangled and _chooses_index(name, producer):
            return [self._choice(call, producer, value, storage, bool(inexact)) for call, value in enumerate(values)]
        if not inexact:
            return [self._exact(value) for value in values]
        if not is_float:
            return self._stable_integers(position, storage)
        values = [_overflowed(value, storage) for value in values]
        if inexact == [producer] and producer and not self.entangled:
            op: Any = producer.target
            calls = [(named_arguments(op, *seen[producer]), v) for seen, v in zip(self.operands, values, strict=True)]
            if name in operators.ULPS:
                return [single_op.elementwise(str(op), *call, storage, self.arithmetic) for call in calls]
            if name in operators.SUMS_OF_PRODUCTS | operators.AVERAGES:
                return [single_op.sum_of_products(op, *call, storage, self.arithmetic) for call in calls]
        return self._graph(position, values, storage)

    def _exact(self, value: Value) -> Expected:
        if value.array.dtype.kind != "f" or not isinstance(dtype := getattr(torch, value.dtype, None), torch.dtype):
            return Expected("exact", value)
        storage = self.arithmetic.storage(dtype.to_real())
        held = torch.from_numpy(value.array).to(storage).double().numpy()
        subnormal = np.abs(held) < torch.finfo(storage).smallest_normal
        bound = np.where(subnormal & (held != 0), self.arithmetic.underflow(storage), 0.0)
        return Expected("exact", Value(held, value.dtype), bound, held_as=NUMPY_NAMES.get(storage))

    def _graph(self, position: int, values: list[Value], storage: torch.dtype) -> list[Expected]:
        """The yardstick is the largest of eager's own error, one rounding, and the effect of moving the inputs."""
        u, underflow = unit_roundoff(storage), self.arithmetic.underflow(storage)
        finite = [np.nan_to_num(value.array, nan=0, posinf=0, neginf=0) for value in values]
        measures = [[u * np.abs(array) for array in finite]]
        for run in (self._eager_at_precision, self._moved(u)):
            measures.append([_distance(call[position], value) for call, value in zip(run, values, strict=True)])
        yardstick = max(*(rms(np.concatenate([m.ravel() for m in measure])) for measure in measures), underflow)
        size = rms(np.concatenate([array.ravel() for array in finite]))
        if size > underflow and not GRAPH_RMS_FACTOR * yardstick < size / 2:
            self.doubts.append(f"result {position} is too ill-conditioned to judge at this precision")
        bounds = [
            GRAPH_ELEMENT_FACTOR * np.maximum(np.max(call, axis=0), yardstick) for call in zip(*measures, strict=True)
        ]
        return [Expected("graph", v, b, GRAPH_RMS_FACTOR * yardstick) for v, b in zip(values, bounds, strict=True)]

    def _stable_integers(self, position: int, storage: torch.dtype) -> list[Expected]:
        """An integer that follows from inexact floats is exact, except where rounding error alone would change it."""
        step = GRAPH_RMS_FACTOR * unit_roundoff(storage)
        others = [self._eager_at_precision, *(self._moved(sign * step, seed) for seed in (0, 1) for sign in (1, -1))]
        expected = []
        for call, results in enumerate(self.exact):
            value = results[position]
            bound = np.max([_distance(run[call][position], value) for run in others], axis=0)
            if np.count_nonzero(bound) > bound.size / 2:
                self.doubts.append(f"most of result {position} depends on rounding")
            expected.append(Expected("exact where rounding cannot decide", value, bound))
        return expected

    def _choice(self, call: int, node: Node, value: Value, storage: torch.dtype, inexact: bool) -> Expected:
        op: Any = node.target
        arguments = named_arguments(op, *self.operands[call][node])
        source = Value.of(arguments["self"]).array
        tolerance = GRAPH_ELEMENT_FACTOR * unit_roundoff(storage) * rms(source[np.isfinite(source)]) if inexact else 0.0
        axis = arguments.get("dim")
        if planes := operators.POOLS_WITH_INDICES.get(base_name(str(op))):
            source, axis = source.reshape(-1, int(np.prod(source.shape[-planes:]))), None
        elif axis is None or source.ndim == 0:
            source, axis = source.ravel(), 0
        return Expected("an index of an equal value", value, candidates=Candidates(source, axis, tolerance))

    def _random(self, position: int, name: str, producer: Node | None) -> list[Expected]:
        expected = []
        for call, results in enumerate(self.exact):
            draws = np.array([run[call][position].array for run in self._draws], dtype=np.float64)
            if (draws == draws[0]).all():
                return []
            if name in ("rand", "rand_like", "bernoulli"):
                low, high = np.zeros(draws.shape[1:]), np.ones(draws.shape[1:])
            elif name in ("randint", "randperm") and producer:
                op: Any = producer.target
                arguments = named_arguments(op, *self.operands[call][producer])
                low = np.full(draws.shape[1:], arguments.get("low", 0))
                high = np.full(draws.shape[1:], arguments["n" if name == "randperm" else "high"] - 1)
            else:
                reach = 3 * np.abs(draws - draws.mean(0)).max()
                low, high = draws.mean(0) - reach, draws.mean(0) + reach
            never_repeats = len({draw.tobytes() for draw in draws}) == len(draws)
            middle = Value((low + high) / 2, results[position].dtype)
            expected.append(Expected("range of a random operator", middle, (high - low) / 2, random=never_repeats))
        return expected

    @cached_property
    def _draws(self) -> list[Results]:
        return [self._run(Oracle(self.program)) for _ in range(_RANDOM_DRAWS)]

    @cached_property
    def _eager_at_precision(self) -> Results:
        """Where a float32 model is run in fp16, eager's float32 error says nothing: each result is rounded instead."""
        working = self.arithmetic.working
        if working == torch.float32 or any(declared_dtype(node) == working for node in self.program.graph.nodes):
            return self.eager
        return self._run(Oracle(self.program, rounding=working))

    def _run_moved(self, step: float, seed: int = 0) -> Results:
        generator = np.random.default_rng(seed)

        def move(tensor: torch.Tensor) -> torch.Tensor:
            signs = torch.from_numpy(np.asarray(generator.integers(0, 2, tuple(tensor.shape)) * 2.0 - 1))
            return widened(tensor).mul_(1 + step * signs) if tensor.is_floating_point() else tensor

        return self._run(Oracle(self.program), calls=tree_map_only(torch.Tensor, move, self.calls))

    def _run(self, oracle: Oracle, operands: list[Any] | None = None, calls: Calls | None = None) -> Results:
        results = []
        for inputs, eager in zip(calls or self.calls, self.eager, strict=True):
            given = tree_map_only(torch.Tensor, widened, list(inputs))
            outputs = [*oracle(given), *(given[position] for position in self.updated)]
            results.append([Value(Value.of(o).array, e.dtype) for o, e in zip(outputs, eager, strict=True)])
            if operands is not None:
                operands.append(dict(oracle.operands))
        return results


def _producer(returned: Any) -> Node | None:
    if not isinstance(returned, Node):
        return None
    return returned.all_input_nodes[0] if returned.target is operator.getitem else returned


def _ancestors(node: Node) -> list[Node]:
    """The node, and all that it depends on."""
    found, pending = {node: None}, [node]
    while pending:
        fresh = [source for source in pending.pop().all_input_nodes if source not in found]
        found.update(dict.fromkeys(fresh))
        pending += fresh
    return list(found)


def _is_inexact(node: Node) -> bool:
    dtype = declared_dtype(node)
    if not isinstance(node.target, torch._ops.OpOverload):
        return isinstance(node.target, torch._ops.HigherOrderOperator)
    op = str(node.target)
    if is_bookkeeping(op) or not (dtype.is_floating_point or dtype.is_complex):
        return False
    if switch := operators.EXACT_WITHOUT.get(base_name(op)):
        return bool(named_arguments(node.target, node.args, node.kwargs).get(switch))
    return base_name(op) not in operators.MOVEMENT | operators.SELECTION


def _chooses_index(name: str, node: Node) -> bool:
    """Whether the node's integer result is an index. Of max(integers, dim), only the second is."""
    value = node.meta["val"]
    ranks_floats = isinstance(value, tuple | list) and value[0].is_floating_point()
    chooses = name in operators.CHOOSES_INDEX or name in operators.POOLS_WITH_INDICES
    return chooses and (ranks_floats or name.startswith("arg"))


def _overflowed(value: Value, storage: torch.dtype) -> Value:
    held = torch.from_numpy(value.array).to(storage).double().numpy()
    return Value(np.where(np.isinf(held), held, value.array), value.dtype)


def _distance(other: Value, value: Value) -> Array:
    if other.array.shape != value.array.shape:
        raise OracleDisagrees("the shape of a result depends on rounding")
    with np.errstate(invalid="ignore"):
        distance = np.abs(other.array.astype(np.float64) - value.array)
    return np.where(np.isfinite(value.array), np.nan_to_num(distance, nan=np.inf, posinf=np.inf), 0.0)
