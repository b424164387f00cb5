"""The suite's own work on a case, done before any backend sees it: export, eager PyTorch and the oracle."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export._trace import _ignore_backend_decomps
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.backends.base import Backend, ExportSetting, Inexpressible, Limit
from edge_cts.backends.large_data import free_copies
from edge_cts.conformance.case import Case, Model, copy_of
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.adapters import arithmetic_of
from edge_cts.conformance.harness.declared_limits import require_within
from edge_cts.conformance.models.other_inputs.calls import other_calls
from edge_cts.conformance.models.prequantized import has_quantized_operators, may_be_quantized, unwrap_subclasses
from edge_cts.reference.arithmetic import float_type
from edge_cts.reference.judging.expected import Expectation, Results, Value
from edge_cts.reference.judging.later_calls import continued
from edge_cts.reference.judging.pieces import Pieces, cut
from edge_cts.reference.judging.randomness import draws_random_numbers
from edge_cts.reference.judging.rules import expect
from edge_cts.reference.judging.shares import Share
from edge_cts.reference.programs.queries import operators
from edge_cts.reference.programs.running import cloned


@dataclass(frozen=True)
class PiecesCase(Case):
    share: Share = Share.ALL

    @classmethod
    def of(cls, case: Case, share: Share) -> "PiecesCase":
        return cls(**vars(dataclasses.replace(case, in_pieces=True)), share=share)


@dataclass(frozen=True)
class Prepared:
    case: Case
    model: Model  # at the working precision, in its initial state, with at least two calls
    exported: ExportedProgram
    ops: list[str]
    expectation: Expectation
    updated_state: list[str]  # the buffers and parameters that the calls change
    untried: str = ""  # why its calls would not show a program that ignores its inputs
    more_pieces: bool = False  # it is some of a model's pieces, and the rest are still to be judged


def at_precision(model: Model, backend: Backend, precision: str) -> Model:
    """Weights and inputs are rounded first, so that a backend is not charged for what it cannot hold."""
    arithmetic = arithmetic_of(backend, precision)
    dtype = _module_type(backend, precision)

    def converted(tensor: torch.Tensor) -> torch.Tensor:
        return arithmetic.rounded(tensor.detach().to(dtype if tensor.dtype == torch.float32 else tensor.dtype))

    @functools.cache
    def whole(storage: torch.UntypedStorage, holding: torch.dtype) -> torch.Tensor:
        return converted(torch.empty(0, dtype=holding).set_(storage))

    @functools.cache
    def weight(tensor: torch.Tensor) -> torch.Tensor:
        """A backend can be wrong about a view, so each keeps its place in memory. Only model.half() gives that up."""
        if not _is_plain(tensor) or (tensor.dtype == torch.float32 and dtype != torch.float32):
            return converted(tensor)
        memory = whole(tensor.untyped_storage(), tensor.dtype)
        return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    if model.is_users:
        unwrap_subclasses(model.module)
    # A scale that is rounded makes another model, so one that arrives quantized keeps all that it holds.
    keeps_weights = model.is_users and may_be_quantized(model.module)
    if keeps_weights and not backend.precision_row(precision).keeps_float32:
        keeps_weights = _arrives_quantized(export(model), backend, precision)
    held = (lambda tensor: tensor.detach()) if keeps_weights else weight
    for module in model.module.modules():
        for name, tensor in {**module._parameters, **module._buffers, **vars(module)}.items():
            if not (isinstance(tensor, torch.Tensor) and tensor.is_floating_point()):
                continue
            # With other data a view would still name its old base, which export traces.
            if (tensor._is_view() or not tensor.is_leaf) and not isinstance(tensor, torch.nn.Parameter):
                setattr(module, name, held(tensor))
            else:
                # Frozen, since an adapter may export outside no_grad, where a cache would become part of autograd.
                tensor.grad = None
                tensor.requires_grad_(False).data = held(tensor)
    return dataclasses.replace(model, inputs=tree_map_only(torch.Tensor, converted, list(model.inputs)))


def _module_type(backend: Backend, precision: str) -> torch.dtype:
    dtype = float_type(backend.precision_row(precision))
    return backend.fp16_dtype if dtype == torch.float16 else dtype


def _arrives_quantized(program: ExportedProgram, backend: Backend, precision: str) -> bool:
    """Raises if it does, and the precision would quantize or convert it again."""

    def takes_as_it_is(precision: str) -> bool:
        return not backend.precision_row(precision).quantized and _module_type(backend, precision) == torch.float32

    quantized = has_quantized_operators(program)
    if quantized and not takes_as_it_is(precision):
        fitting = next(filter(takes_as_it_is, backend.precisions), None)
        advice = f"check it at {fitting}, which takes it as it is" if fitting else "check the float model instead"
        raise Inexpressible(f"the model is quantized already, and {precision} would change it again; {advice}")
    return quantized


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided


@torch.no_grad()
def export(model: Model) -> ExportedProgram:
    inputs, shapes = cloned(model.inputs[0]), model.dynamic_shapes
    return torch.export.export(model.module, inputs, dynamic_shapes=shapes, strict=model.recipe.strict)


def as_checked(case: Case, backend: Backend, precision: str, seed: int) -> tuple[Model, ExportedProgram, str]:
    """The model at the working precision with the calls that are added to it, its program, and `Prepared.untried`."""
    model = at_precision(case.model(seed), backend, precision)
    exported = export(model)
    if model.is_users:
        _arrives_quantized(exported, backend, precision)
    if not model.other_inputs:
        return model, exported, ""
    _free_copies(model)
    rounded = arithmetic_of(backend, precision).rounded
    added, untried = other_calls(model, exported, rounded, backend.precision_row(precision).quantized, seed)
    return dataclasses.replace(model, inputs=[*model.inputs, *added], other_inputs=False), exported, untried


def prepare(case: Case, backend: Backend, precision: str, seed: int, limits: Collection[Limit] = ()) -> Prepared:
    """Raises BeyondLimits, before the oracle has taken its time."""
    names, more_pieces = list[str](), False
    if case.in_pieces:
        model, pieces = _in_pieces(case, backend, precision, seed)
        names, more_pieces = pieces.names, not pieces.has_all
        exported, untried = export(model), ""
    else:
        model, exported, untried = as_checked(case, backend, precision, seed)
    torch.default_generator.manual_seed(seed)
    random = draws_random_numbers(exported, tree_leaves(model.inputs[0]))
    # Some defects show only in a second call; a random operator's, only in one with the same inputs.
    repeats = random or (len(model.inputs) == 1 and not case.in_pieces)
    calls = [*model.inputs, model.inputs[-1]] if repeats else list(model.inputs)

    _free_copies(model)
    results, updated, updated_state = _run_eagerly(copy_of(model.module), calls)
    if not case.in_pieces:  # The whole model has been held to them.
        require_within(limits, model, exported, updated_state)
    _free_copies(model)
    flat_calls = [tree_leaves(inputs) for inputs in calls]
    quantized, arithmetic = backend.precision_row(precision).quantized, arithmetic_of(backend, precision)
    # A quantized program gets its bounds from its quantized graph. Float bounds only hold eager to the oracle.
    with stages.judging():
        if quantized and case.in_pieces:  # which the whole model has done for these operators
            expectation = dataclasses.replace(Expectation.within(results), updated_inputs=updated)
        elif quantized and model.prompt_tokens:
            first = expect(exported, flat_calls[:1], results[:1], updated, arithmetic)
            expectation = continued(first, exported, flat_calls, results)
        else:
            expectation = expect(exported, flat_calls, results, updated, arithmetic)
    _free_copies(model)
    model, expectation = dataclasses.replace(model, inputs=calls), dataclasses.replace(expectation, names=names)
    ops = operators(exported.graph_module)
    return Prepared(case, model, exported, ops, expectation, updated_state, untried, more_pieces)


def hold_to_limits(model: Model, limits: Collection[Limit]) -> None:
    """For a model that is lowered without `prepare`. Raises BeyondLimits."""
    if limits:
        require_within(limits, model, export(model), _run_eagerly(copy_of(model.module), model.inputs)[2])


def _free_copies(model: Model) -> None:
    free_copies(sum(x.numel() * x.element_size() for x in (*model.module.parameters(), *model.module.buffers())))


def _run_eagerly(eager: torch.nn.Module, calls: Sequence[Any]) -> tuple[Results, list[int], list[str]]:
    """With the positions of the inputs, and the names of the state, that the calls update."""
    state = dict([*eager.named_parameters(), *eager.named_buffers()])
    versions = {name: tensor._version for name, tensor in state.items()}
    given = [cloned(inputs) for inputs in calls]
    before = [getattr(value, "_version", None) for value in tree_leaves(given[0])]
    outputs = [call_module(eager, inputs) for inputs in given]
    after = [getattr(value, "_version", None) for value in tree_leaves(given[0])]
    updated = [position for position, version in enumerate(before) if after[position] != version]
    results = [[*values, *updated_values(inputs, updated)] for values, inputs in zip(outputs, given, strict=True)]
    left = dict([*eager.named_parameters(), *eager.named_buffers()])
    updated_state = [name for name, x in state.items() if x._version != versions[name] or left.get(name, x) is not x]
    return results, updated, updated_state


def _in_pieces(case: Case, backend: Backend, precision: str, seed: int) -> tuple[Model, Pieces]:
    """A quantizer that is calibrated on their first call sees the values that it saw in the whole."""
    share, exported = case.share if isinstance(case, PiecesCase) else Share.ALL, None
    if share is Share.ALL:
        model = at_precision(case.model(seed), backend, precision)
    else:
        model, exported, _ = as_checked(case, backend, precision, seed)
    if model.recipe.quantizes:
        # A user's own quantization may name submodules or calibrate on whole inputs, so it is its graph that is cut.
        with backend.with_settings(model.settings, model.recipe):
            graph = backend.quantized_graph(model.module, cloned(model.inputs[0]), model.dynamic_shapes, precision)
        model, exported = dataclasses.replace(model, module=graph), None
    # The two shares of a model with state are cut from the same graph, so that no piece is lost between them.
    exported = exported or export(dataclasses.replace(model, dynamic_shapes=None) if share is Share.ALL else model)
    calls = [tree_leaves(inputs) for inputs in model.inputs]
    torch.default_generator.manual_seed(seed)
    pieces = cut(exported.module(check_guards=False), calls if len(calls) > 1 else calls * 2, share)
    inputs = tree_map_only(torch.Tensor, arithmetic_of(backend, precision).rounded, pieces.calls)
    settings = model.settings
    if settings is not None and share is Share.EVERY_CALL:  # A piece shows the state that the model masks.
        settings |= {ExportSetting.INITIALIZED_BUFFERS}
    return Model(pieces.module, inputs, pieces.dynamic_shapes, settings, recipe=model.recipe.for_pieces()), pieces


def call_module(module: Callable[..., Any], inputs: Sequence[Any]) -> list[Value]:
    # Without oneDNN: with AVX-512 its GELU of infinity is NaN, and a large float16 depthwise convolution hangs.
    with torch.no_grad(), _ignore_backend_decomps():
        return [Value.of(output) for output in tree_leaves(module(*inputs))]


def updated_values(inputs: Sequence[Any], positions: Sequence[int]) -> list[Value]:
    flat = tree_leaves(inputs)
    return [Value.of(flat[position]) for position in positions]
