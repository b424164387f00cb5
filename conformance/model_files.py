"""A user's own model as a case: a .pt2, a Python file, or hf:NAME."""

import functools
import importlib.util
import sys
import zipfile
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.operands import with_arity

HUGGING_FACE = "hf:"


def model_case(model: str) -> Case:
    """Only the name is examined here. The file is code, and is read in a child process."""
    tags = frozenset({"model"})
    if model.startswith(HUGGING_FACE):
        from edge_cts.conformance.hugging_face import load_pretrained

        return Case(model, functools.partial(load_pretrained, model.removeprefix(HUGGING_FACE)), tags=tags)
    path = Path(model)
    if not path.is_file():
        raise UsageError(
            f"{model}: {'is a folder; a Hugging Face one is hf:FOLDER' if path.is_dir() else 'no such file'}"
        )
    reader = {".py": _read_python, ".pt2": _read_pt2}.get(path.suffix.lower())
    if reader is None:
        raise UsageError(f"{model}: a model is a .pt2 from torch.export.save, a .py with build(), or hf:NAME")
    return Case(path.stem, functools.partial(reader, path), tags=tags)


def _read_python(path: Path, rng: np.random.Generator) -> Model:
    def attempt(what: str, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (Exception, SystemExit) as error:
            raise UsageError(f"{path}: {what} raised {first_line(error)}") from error

    # As when it is run as a script, it may import the files beside it.
    sys.path.insert(0, str(path.resolve().parent))
    torch.manual_seed(int(rng.integers(2**31)))
    names = attempt("importing it", lambda: _import_file(path))
    if not callable(names.get("build")):
        raise UsageError(f"{path}: it defines no build()")
    match built := attempt("build()", names["build"]):
        case (torch.nn.Module() as module, tuple() | list() as inputs):
            calls = [tuple(inputs)]
        case _:
            raise UsageError(f"{path}: build() must return (module, tuple of inputs), not {_describe(built)}")
    later = attempt("later_inputs()", names.get("later_inputs", list))
    if not isinstance(later, list | tuple) or not all(
        isinstance(call, tuple | list) and len(call) == len(calls[0]) for call in later
    ):
        raise UsageError(f"{path}: later_inputs() must return a list of tuples of {len(calls[0])} inputs each")
    dynamic_shapes = attempt("dynamic_shapes()", names.get("dynamic_shapes", lambda: None))
    return Model(module, [*calls, *map(tuple, later)], dynamic_shapes)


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


def _read_pt2(path: Path, rng: np.random.Generator) -> Model:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path}: it is truncated, or was not written by torch.export.save")
    try:
        with path.open("rb") as file:
            program = torch.export.load(file)
    except Exception as error:
        raise UsageError(f"{path}: torch.export.load cannot read it, so it is damaged or of another kind") from error
    if program.example_inputs is None:
        raise UsageError(f"{path}: it holds no example inputs; set program.example_inputs before saving it")
    inputs, structure = tree_flatten(program.example_inputs)
    module = with_arity(_Positional, len(inputs))(program.module(check_guards=False), structure)
    return Model(module, [tuple(inputs)], _dynamic_shapes(program))


class _Positional(torch.nn.Module):
    """Takes flat inputs in place of a program's positional and keyword ones."""

    def __init__(self, model: torch.nn.Module, structure: Any) -> None:
        super().__init__()
        self.model, self.training = model, False
        self.unflatten = functools.partial(tree_unflatten, treespec=structure)

    def forward(self, *inputs: Any) -> Any:
        args, kwargs = self.unflatten(inputs)
        return tree_leaves(self.model(*args, **kwargs))


def _dynamic_shapes(program: ExportedProgram) -> Any:
    """The dimensions that were dynamic when it was exported, with their ranges."""

    def dim(size: torch.SymInt) -> Any:
        limits = program.range_constraints.get(size.node.expr)
        if limits is None:
            return torch.export.Dim.AUTO
        return torch.export.Dim.AUTO(min=int(limits.lower), max=int(limits.upper) if limits.upper.is_Integer else None)

    placeholders = zip(program.graph_signature.input_specs, program.graph.nodes, strict=False)
    values = [node.meta.get("val") for spec, node in placeholders if spec.kind is InputKind.USER_INPUT]
    shapes = [
        {axis: dim(size) for axis, size in enumerate(getattr(value, "shape", ())) if isinstance(size, torch.SymInt)}
        for value in values
    ]
    return tuple(shape or None for shape in shapes) if any(shapes) else None
