"""The suite's own work on a case, done before any backend sees it: export, eager PyTorch and the oracle."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.backends.base import Backend
from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.harness.adapters import arithmetic_of
from edge_cts.reference.graphs import operators
from edge_cts.reference.judging.expected import Expectation, Value
from edge_cts.reference.judging.rules import draws_random_numbers, expect


@dataclass(frozen=True)
class Prepared:
    case: Case
    model: Model  # at the working precision, in its initial state, with at least two calls
    exported: ExportedProgram
    ops: list[str]
    expectation: Expectation
    updated_state: list[str]  # the buffers and parameters that the calls change


def fresh(inputs: Any) -> Any:
    """Copies, for something that may update them."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), inputs)


def at_precision(model: Model, backend: Backend, precision: str) -> Model:
    """Weights and inputs are rounded first, so that a backend is not charged for what it cannot hold."""
    arithmetic = arithmetic_of(backend, precision)
    dtype = backend.fp16_dtype if precision == "fp16" else torch.float32

    def converted(tensor: torch.Tensor) -> torch.Tensor:
        return arithmetic.rounded(tensor.detach().to(dtype if tensor.dtype == torch.float32 else tensor.dtype))

    @functools.cache
    def whole(storage: torch.UntypedStorage, holding: torch.dtype) -> torch.Tensor:
        return converted(torch.empty(0, dtype=holding).set_(storage))

    @functools.cache
    def weight(tensor: torch.Tensor) -> torch.Tensor:
        """A backend can be wrong about a view, so each keeps its place in memory. Only model.half() gives that up."""
        if not _is_plain(tensor) or (tensor.dtype, dtype) == (torch.float32, torch.float16):
            return converted(tensor)
        memory = whole(tensor.untyped_storage(), tensor.dtype)
        return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    for module in model.module.modules():
        for name, tensor in {**module._parameters, **module._buffers, **vars(module)}.items():
            if not (isinstance(tensor, torch.Tensor) and tensor.is_floating_point()):
                continue
            if tensor._is_view():  # With other data it would still name its old base, which export traces.
                setattr(module, name, weight(tensor))
            else:
                tensor.data = weight(tensor)
    return Model(model.module, tree_map_only(torch.Tensor, converted, list(model.inputs)), model.dynamic_shapes)


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided


def prepare(case: Case, backend: Backend, precision: str, seed: int) -> Prepared:
    model = at_precision(case.model(seed), backend, precision)
    exported = torch.export.export(model.module, fresh(model.inputs[0]), dynamic_shapes=model.dynamic_shapes)
    torch.manual_seed(seed)
    random = draws_random_numbers(exported, tree_leaves(model.inputs[0]))
    # Some defects show only in a second call; a random operator's, only in one with the same inputs.
    calls = [*model.inputs, model.inputs[-1]] if random or len(model.inputs) == 1 else list(model.inputs)

    eager = copy.deepcopy(model.module)
    state = dict([*eager.named_parameters(), *eager.named_buffers()])
    versions = {name: tensor._version for name, tensor in state.items()}
    given = [fresh(inputs) for inputs in calls]
    before = [getattr(value, "_version", None) for value in tree_leaves(given[0])]
    outputs = [call_module(eager, inputs) for inputs in given]
    after = [getattr(value, "_version", None) for value in tree_leaves(given[0])]
    updated = [position for position, version in enumerate(before) if after[position] != version]
    results = [[*values, *updated_values(inputs, updated)] for values, inputs in zip(outputs, given, strict=True)]

    flat_calls = [tree_leaves(inputs) for inputs in calls]
    expectation = expect(exported, flat_calls, results, updated, arithmetic_of(backend, precision), random)
    updated_state = [name for name, tensor in state.items() if tensor._version != versions[name]]
    model = Model(model.module, calls, model.dynamic_shapes)
    return Prepared(case, model, exported, operators(exported.graph_module), expectation, updated_state)


def call_module(module: Callable[..., Any], inputs: Sequence[Any]) -> list[Value]:
    with torch.no_grad():
        return [Value.of(output) for output in tree_leaves(module(*inputs))]


def updated_values(inputs: Sequence[Any], positions: Sequence[int]) -> list[Value]:
    flat = tree_leaves(inputs)
    return [Value.of(flat[position]) for position in positions]
