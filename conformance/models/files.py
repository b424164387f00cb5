"""A user's own model as a case: a .pt2, a Python file, or hf:NAME."""

import functools
import importlib.util
import random
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import ExportSetting
from edge_cts.backends.recipe import Call
from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.models.data.model_file import with_data_of_file
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.models.hugging_face import load_pretrained
from edge_cts.conformance.models.inputs import BadInputs, arguments_of, call_like, from_module, from_program
from edge_cts.conformance.models.libraries import load_libraries
from edge_cts.conformance.models.methods import from_methods, names_methods, scheduled_call
from edge_cts.conformance.models.misspellings import misspelling
from edge_cts.conformance.models.pt2_files import read_pt2
from edge_cts.conformance.models.recipes import with_recipe

HUGGING_FACE = "hf:"


def model_case(model: str, given: Given | None = None) -> Case:
    """Only the name is examined here. The file is code, and is read in a child process."""
    tags, given = frozenset({"model"}), given or Given()
    if model.startswith(HUGGING_FACE):
        return Case(model, functools.partial(load_pretrained, model.removeprefix(HUGGING_FACE), given), tags=tags)
    path = Path(model)
    if not path.is_file():
        raise UsageError(
            f"{model}: {'is a folder; a Hugging Face one is hf:FOLDER' if path.is_dir() else 'no such file'}"
        )
    reader = {".py": _read_python, ".pt2": read_pt2}.get(path.suffix.lower())
    if reader is None:
        raise UsageError(f"{model}: a model is a .pt2 from torch.export.save, a .py with build(), or hf:NAME")
    return Case(path.stem, functools.partial(reader, path, given), tags=tags)


def users_case(
    model: str, settings: Collection[ExportSetting] = (), given: Given | None = None, on_fallback: bool = False
) -> Case:
    """Lowered by the documented flow, even if the catalogue has it too, but for these settings and its own."""
    case = model_case(model, given)

    def build(rng: np.random.Generator) -> Model:
        load_libraries(given.imports if given else ())
        built = case.build(rng)
        recipe = built.recipe.for_fallback() if on_fallback else built.recipe
        return replace(built, settings=frozenset({*(built.settings or ()), *settings}), recipe=recipe)

    return replace(case, build=build)


def _read_python(path: Path, given: Given, rng: np.random.Generator) -> Model:
    def attempt(what: str, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (Exception, SystemExit) as error:
            raise UsageError(f"{path}: {what} raised {first_line(error)}") from error

    # As when it is run as a script, it may import the files beside it.
    sys.path.insert(0, str(path.resolve().parent))
    seed = int(rng.integers(2**31))
    for seeder in (random.seed, np.random.seed, torch.manual_seed):
        seeder(seed)
    names = attempt("importing it", lambda: _import_file(path))
    if not callable(names.get("build")):
        raise UsageError(f"{path}: it defines no build()")
    if misspelt := misspelling(path.read_bytes(), names, "evaluation_data" in names or given.data is not None):
        raise UsageError(f"{path}: {misspelt}")
    built = attempt("build()", names["build"])
    later = attempt("later_inputs()", names.get("later_inputs", list))
    dynamic_shapes = attempt("dynamic_shapes()", names.get("dynamic_shapes", lambda: None))
    if not callable(export_recipe := names.get("export_recipe", dict)):
        raise UsageError(f"{path}: export_recipe must be a function, which returns the recipe")
    stated = attempt("export_recipe()", export_recipe)
    if not isinstance(other_inputs := names.get("OTHER_INPUTS", True), bool):
        raise UsageError(f"{path}: OTHER_INPUTS must be True or False")
    try:
        model, as_call = _model_of(built, later, dynamic_shapes)
        model = with_recipe(model, stated)
    except BadInputs as error:
        raise UsageError(f"{path}: {error}") from error
    if model.recipe.calibration and "calibration_inputs" in names:
        raise UsageError(f"{path}: it has both calibration_inputs() and a calibration_inputs_fn; leave one out")
    model = replace(model, settings=_settings(path, names.get("EXPORT_SETTINGS", ())), other_inputs=other_inputs)
    return with_data_of_file(model, given, path, names, as_call)


def _model_of(built: Any, later: Any, dynamic_shapes: Any) -> tuple[Model, Callable[[Any], Call]]:
    """Also gives what brings an item like those of later_inputs() into the form of the model's calls."""
    match built:
        case ExportedProgram() if dynamic_shapes is not None:
            raise BadInputs("an exported program has its own dynamic dimensions, so leave out dynamic_shapes()")
        case ExportedProgram():
            return from_program(built, later), lambda item: tuple(tree_leaves(call_like(built.example_inputs, item)))
        case (torch.nn.Module() as module, calls) if names_methods(calls):
            model = from_methods(module, calls, later, dynamic_shapes)
            return model, functools.partial(scheduled_call, model.recipe.schedule)
        case (torch.nn.Module() as module, tuple() | list() | Mapping() as inputs):
            example = arguments_of(module, inputs)
        case (torch.nn.Module() as module, tuple() | list() as args, Mapping() as kwargs):
            example = tuple(args), dict(kwargs)
        case _:
            raise BadInputs(f"build() must return (module, tuple or dict of inputs), not {_describe(built)}")
    return from_module(module, example, later, dynamic_shapes), functools.partial(call_like, example)


def _settings(path: Path, stated: Any) -> frozenset[ExportSetting]:
    choices = ", ".join(f'"{each}"' for each in ExportSetting)
    if not isinstance(stated, list | tuple | set | frozenset):
        raise UsageError(f"{path}: EXPORT_SETTINGS must be a list, which may hold {choices}")
    if unknown := [each for each in stated if each not in list(ExportSetting)]:
        raise UsageError(f"{path}: EXPORT_SETTINGS holds {unknown[0]!r}; known are {choices}")
    return frozenset(map(ExportSetting, stated))


def _import_file(path: Path) -> dict[str, Any]:
    """It stays in sys.modules, where export and TorchScript look for a class's source."""
    name = "edge_cts_model_file"
    spec = importlib.util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled afresh: cached bytecode would hide an edit that was made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return vars(module)


def _describe(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(type(item).__name__ for item in value[:4])})"
    return type(value).__name__
