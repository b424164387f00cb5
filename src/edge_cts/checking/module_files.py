"""Hands a module in memory to child processes, as a model file. It is exported, since its class may be a local one."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_structure

from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.models.inputs import arguments_of

_FILE = """\
from pathlib import Path

import torch

from edge_cts.conformance.models.prequantized import register_quantized_operators

HERE = Path(__file__).parent
EXPORT_SETTINGS = {settings!r}


def build():
    register_quantized_operators()
    return torch.export.load(HERE / "model.pt2")
"""
_CALLS = """

def {name}():
    return torch.load(HERE / "{name}.pt", weights_only=False)
"""


def write_model_file(
    folder: Path,
    model: torch.nn.Module | ExportedProgram,
    inputs: Any,
    dynamic_shapes: Any,
    later_inputs: Sequence[Any],
    calibration_inputs: Iterable[Any] | None,
    export_settings: Sequence[str],
) -> Path:
    """Raises AssertionError for a module that cannot be exported, which `check` calls invalid."""
    __tracebackhide__ = True
    name = type(model).__name__
    if isinstance(model, ExportedProgram) == (inputs is not None):
        raise UsageError("a module needs its example inputs, and an exported program has its own")
    if isinstance(model, ExportedProgram) and dynamic_shapes is not None:
        raise UsageError("an exported program has its own dynamic dimensions, so leave out dynamic_shapes")
    if not isinstance(inputs, torch.Tensor | tuple | list | Mapping | None):
        raise UsageError(f"the inputs are a tensor, a tuple or a dict, not {type(inputs).__name__}")
    try:
        program = model if isinstance(model, ExportedProgram) else _exported(model, _call(inputs), dynamic_shapes)
        torch.export.save(_with_flat_outputs(program), folder / "model.pt2")
    except OSError:
        raise
    except Exception as error:
        raise AssertionError(f"{name} is invalid, since it cannot be exported: {first_line(error)}") from error
    settings = [export_settings] if isinstance(export_settings, str) else list(map(str, export_settings))
    text = _FILE.format(settings=settings)
    for function, calls in {"later_inputs": later_inputs or None, "calibration_inputs": calibration_inputs}.items():
        if calls is not None:
            torch.save(list(map(_call, calls)), folder / f"{function}.pt")
            text += _CALLS.format(name=function)
    path = folder / f"{name}.py"
    path.write_text(text, encoding="utf-8")
    return path


def _call(inputs: Any) -> Any:
    return (inputs,) if isinstance(inputs, torch.Tensor) else inputs


@torch.no_grad()
def _exported(module: torch.nn.Module, inputs: Any, dynamic_shapes: Any) -> ExportedProgram:
    return torch.export.export(module, *arguments_of(module, inputs), dynamic_shapes=dynamic_shapes)


def _with_flat_outputs(program: ExportedProgram) -> ExportedProgram:
    """A class that holds them could not be named in the file. The caller's program is left as it is."""
    flat = copy.copy(program)
    root, *others = program.module_call_graph
    root = copy.copy(root)
    root.signature = copy.copy(root.signature)
    assert root.signature is not None
    root.signature.out_spec = tree_structure([0] * root.signature.out_spec.num_leaves)
    flat._module_call_graph = [root, *others]
    return flat
