"""Runs a transformation on a case, and gives each graph that it saw with the graph that it made."""

import contextlib
import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from edge_cts.backends.inspection.explicit import make_explicit
from edge_cts.backends.inspection.observing import Finished, Observation, observe_passes
from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import root_cause
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.preparation import fresh
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.transforms.cases import TransformCase
from edge_cts.conformance.suites.transforms.table import TRANSFORMATIONS, Transformation
from edge_cts.reference import transforms
from edge_cts.reference.programs.queries import is_mutating

_PASSES = {"xnnpack": "executorch.backends.xnnpack._passes", "qnn": "executorch.backends.qualcomm._passes"}
_BEFORE_QUANTIZING = ("DecomposeEinsum", "DecomposeGlu", "DecomposeSilu")  # They run in the quantizer alone.
_OFF_THE_HTP = "DecomposeHardsigmoid"  # Only the LPAI pipeline has it, so it is run by itself.
_LAST_BEFORE_PARTITIONING = "ResolveDebugHandle"


@dataclass(frozen=True)
class Step:
    before: ExportedProgram
    calls: Sequence[Sequence[Any]]
    after: Callable[[], ExportedProgram]  # raises if the graph cannot be run


def load(transformation: Transformation, implementation: str) -> Any:
    """A function from program to program, or the class of a pass. None if there is none for this transformation."""
    if implementation == "reference":
        function = getattr(transforms, transformation.reference)
        return partial(function, families=[transformation.family]) if transformation.family else function
    if implementation == transformation.real:
        return _real_class(transformation)
    held = pkgutil.resolve_name(implementation)
    if not isinstance(held, Mapping):
        raise TypeError(f"{implementation} must be a dict such as {{'{transformation.real}': yours}}, not {held!r}")
    if unknown := held.keys() - {each.real for each in TRANSFORMATIONS.values()}:
        raise ValueError(
            f"{implementation} has the key {min(map(repr, unknown))}, which names no pass with a reference"
        )
    return held.get(transformation.real)


def exported(case: TransformCase, model: Model) -> ExportedProgram:
    """The functional ATen program that a function is given."""
    program = torch.export.export(model.module, fresh(model.inputs[0]), dynamic_shapes=model.dynamic_shapes)
    if case.decomposed or any(map(is_mutating, program.graph.nodes)):
        program = program.run_decompositions(None if case.decomposed else {})
    return program


def steps(case: TransformCase, model: Model, program: ExportedProgram, implementation: Any) -> list[Step]:
    """What the implementation raises is raised in the stage LOWER, and what else goes wrong in PREPARE."""
    if not isinstance(implementation, type):
        return [_alone(implementation, program, model)]
    if case.transformation.real == _OFF_THE_HTP:
        return [_alone(partial(_in_place, implementation), program, model)]
    with _in_place_of(_real_class(case.transformation), implementation):
        seen = _in_the_pipeline(case.transformation, implementation.__name__, model)
    if case.transformation.name == "quantization_folding":
        # QNN folds in two passes, and the first has chosen each tensor's encoding by now. They are judged together.
        return [replace(step, before=make_explicit(program, step.calls[0])) for step in seen]
    return seen


def _alone(function: Callable[[ExportedProgram], Any], program: ExportedProgram, model: Model) -> Step:
    calls = [tree_leaves(inputs) for inputs in model.inputs]
    before = make_explicit(program, calls[0])
    stages.enter(Stage.LOWER)
    result = function(program)
    if not isinstance(result, ExportedProgram):
        raise TypeError(f"a transformation must return an ExportedProgram, not {type(result).__name__}")
    return Step(before, calls, partial(make_explicit, result, calls[0]))


def _in_place(pass_class: type, program: ExportedProgram) -> ExportedProgram:
    program._graph_module = pass_class()(program.graph_module).graph_module
    return program


def _in_the_pipeline(transformation: Transformation, name: str, model: Model) -> list[Step]:
    """XNNPACK's passes run once for each delegate, and so get only what its partitioner lets through."""
    on_whole_model = transformation.backend == "qnn" and transformation.name != "layout"
    seen: list[Observation] = []

    def on_start(starting: str) -> bool:
        if on_whole_model and starting == _LAST_BEFORE_PARTITIONING:
            raise Finished
        if starting == name:
            stages.enter(Stage.LOWER)
        return starting == name

    def on_pass(observation: Observation) -> None:
        stages.enter(Stage.APPROACH)
        # QNN's layout pass runs first on the whole model, where it inserts nothing.
        if on_whole_model or observation.in_delegate or observation.error:
            seen.append(observation)
        before, after = observation.before, observation.after
        if after is None or (on_whole_model and before.snapshot.fingerprint != after.snapshot.fingerprint):
            raise Finished

    with _lowering(transformation) as (backend, precision):
        try:
            observe_passes(backend, model.module, model.inputs, model.dynamic_shapes, precision, on_pass, on_start)
        except Exception:
            if not seen:  # What fails after the pass has run is not held against it.
                raise
    if seen and (error := seen[-1].error):
        stages.enter(Stage.LOWER)
        raise root_cause(error)
    return [Step(each.before.program, each.before.calls, partial(getattr, each.after, "program")) for each in seen]


@contextlib.contextmanager
def _lowering(transformation: Transformation) -> Iterator[tuple[Any, str]]:
    """The backend and the precision at which the pass runs."""
    if transformation.backend == "xnnpack":
        from edge_cts.backends.xnnpack import XnnpackBackend

        backend = XnnpackBackend()
        if transformation.name == "linear":  # Only where to_edge runs before partitioning are linear layers decomposed.
            backend.edge_pass = lambda program: program
        yield backend, "fp32"
        return
    utils: Any = importlib.import_module("executorch.backends.qualcomm.utils.utils")
    wanted = transformation.name == "linear_as_conv2d"  # It is off by default.
    lower = partial(utils.to_edge_transform_and_lower_to_qnn, convert_linear_to_conv2d=wanted)
    with mock.patch.object(utils, "to_edge_transform_and_lower_to_qnn", lower):
        yield _qnn(), "int8" if transformation.real in _BEFORE_QUANTIZING else "fp16"


def _qnn() -> Any:
    from edge_cts.backends.qnn import QnnBackend

    backend = QnnBackend()
    backend.prepare()
    return backend


def _real_class(transformation: Transformation) -> Any:
    if transformation.backend == "qnn":
        _qnn()  # Qualcomm's modules may be imported only once the SDK is loaded.
    if transformation.real == "DecomposeScaledDotProductAttention":
        return pkgutil.resolve_name(f"executorch.backends.transforms.decompose_sdpa:{transformation.real}")
    return getattr(importlib.import_module(_PASSES[transformation.backend]), transformation.real, None)


@contextlib.contextmanager
def _in_place_of(real: type, replacement: type) -> Iterator[None]:
    """The pass managers look their passes up by name, each time that they are built."""
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            is_manager = name == _PASSES["xnnpack"] or (name.startswith(_PASSES["qnn"]) and "pass_manager" in name)
            if is_manager and getattr(module, real.__name__, None) is real:
                stack.enter_context(mock.patch.object(module, real.__name__, replacement))
        yield
