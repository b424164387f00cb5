"""Writes a sketch as a model file. A candidate is tried in this very form, so what is kept is what was tested."""

import json
import keyword
import math
import re
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge_cts.backends.base import FOR_STATE
from edge_cts.conformance.models.libraries import loading_statements
from edge_cts.conformance.models.prequantized import LIBRARIES
from edge_cts.conformance.models.sketches.sketch import Ref, Sketch, Source, Step, Subgraph, layout_of, subgraphs_in

_SPELLED_OUT = 2048  # numbers that a file may hold; with more, its larger tensors go into a file beside it
_SMALL = 8
_TENSORS_SUFFIX = ".tensors.pt"
_INDENT = " " * 4
_IMPORTS = {
    "builtins.": "import builtins",
    "copy.deepcopy": "import copy",
    "importlib.": "import importlib",
    "math.": "import math",
    "operator.": "import operator",
    "sys.path": "import sys",
    "Path(__file__)": "from pathlib import Path",
}


@dataclass(frozen=True)
class ModelFile:
    text: str
    tensors: dict[str, torch.Tensor]  # those that are too large to spell out

    def write(self, path: Path) -> None:
        """Neither file is ever seen half written."""
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".edge-cts-") as folder:
            draft = Path(folder, "draft")
            if self.tensors:
                torch.save(self.tensors, draft)
                draft.replace(tensors_path(path))
            draft.write_text(self.text, encoding="utf-8")
            draft.replace(path)


def tensors_path(path: Path) -> Path:
    return path.with_suffix(_TENSORS_SUFFIX)


def model_file(sketch: Sketch, notes: Sequence[str] = (), script: str = "") -> ModelFile:
    """`notes` become comments at the top, and `script` goes at the end."""
    data = _Data(sketch)
    calls = [_tuple([data.tensor(x, call) for x in sketch.inputs], 1) for call in range(sketch.calls)]
    parts = [
        *(line for subgraph in subgraphs_in(sketch.steps) for line in _functions(subgraph)),
        _model(sketch, data),
        f"def build():\n    torch.manual_seed(0)\n    return Model().eval(), {calls[0]}",
    ]
    if calls[1:]:
        parts.append(f"def later_inputs():\n    return [{', '.join(calls[1:])}]")
    if any(source.dynamic for source in sketch.inputs):
        parts.append(f"def dynamic_shapes():\n    return {_tuple([*map(_dynamic_axes, sketch.inputs)], 1)}")
    settings = [] if sketch.other_inputs else ["OTHER_INPUTS = False  # check makes only the calls below"]
    settings.append("aten = torch.ops.aten")
    if stated := [each for each in sketch.settings if sketch.stateful or each not in FOR_STATE]:
        settings.insert(0, f"EXPORT_SETTINGS = {json.dumps(stated)}")
    settings += loading_statements(sketch.imports)
    if data.stored:
        settings.append(f'TENSORS = torch.load(Path(__file__).with_suffix("{_TENSORS_SUFFIX}"))')
    body = "\n\n\n".join(["\n".join(settings), *parts, *filter(None, [script.strip()])])
    standard = [line for use, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){re.escape(use)}", body)]
    registers = [f"import {library}" for space, library in LIBRARIES.items() if f"torch.ops.{space}." in body]
    comments = [f"# {line}" for note in notes for line in textwrap.wrap(_printable(note), 118, subsequent_indent="  ")]
    # Python would take "coding: x" in a comment on the first two lines for the file's encoding.
    head = [['"""A model reduced by edge-cts."""'], comments, standard, ["import torch", *registers]]
    return ModelFile("\n\n".join([*("\n".join(lines) for lines in head if lines), body]) + "\n", data.stored)


def _model(sketch: Sketch, data: "_Data") -> str:
    held = [source for source in sketch.sources if source.role != "input"]
    names = {source.name for source in held}
    lines = ["class Model(torch.nn.Module):"]
    if held:
        lines += ["    def __init__(self):", "        super().__init__()"]
        lines += [*(textwrap.indent(_holding(x, data.tensor(x, 0)), _INDENT * 2) for x in held), ""]
    lines.append(f"    def forward({', '.join(['self', *(source.name for source in sketch.inputs)])}):")
    statements = _statements(sketch.steps, sketch.outputs, lambda name: f"self.{name}" if name in names else name)
    return "\n".join([*lines, *(_INDENT * 2 + statement for statement in statements)])


def _holding(source: Source, tensor: str) -> str:
    if source.role == "parameter":
        return f"self.{source.name} = torch.nn.Parameter({tensor}, requires_grad=False)"
    return (
        f'self.register_buffer("{source.name}", {tensor})'
        if source.role == "buffer"
        else f"self.{source.name} = {tensor}"
    )


def _functions(subgraph: Subgraph) -> Iterator[str]:
    """Nested, since the names of subgraphs are unique only within their own graph."""
    inner = [text for each in subgraphs_in(subgraph.steps) for text in _functions(each)]
    body = "\n".join([*inner, *_statements(subgraph.steps, subgraph.outputs, str)])
    yield f"def {subgraph.name}({', '.join(subgraph.parameters)}):\n{textwrap.indent(body, _INDENT)}"


def _statements(steps: Sequence[Step], outputs: Any, spell: Callable[[str], str]) -> Iterator[str]:
    for step in steps:
        arguments = [_literal(argument, spell) for argument in step.args]
        if step.target == "operator.getitem":
            call = f"{arguments[0]}[{arguments[1]}]"
        else:
            arguments += [f"{key}={_literal(value, spell)}" for key, value in step.kwargs.items()]
            owner, _, last = step.target.rpartition(".")
            function = f'getattr({owner}, "{last}")' if keyword.iskeyword(last) else step.target
            call = f"{function}({', '.join(arguments)})"
        origin = f"  # {_printable(step.module)}" if step.module and step.is_operator else ""
        yield (call if step.gives == "nothing" else f"{step.name} = {call}") + origin
    yield f"return {_literal(outputs, spell)}"


def _literal(value: Any, spell: Callable[[str], str] = str) -> str:
    match value:
        case Ref(name):
            return spell(name)
        case Subgraph(name):
            return name
        case list():
            return f"[{', '.join(_literal(item, spell) for item in value)}]"
        case tuple():
            return f"({', '.join(_literal(item, spell) for item in value)}{',' * (len(value) == 1)})"
        case float() | np.floating():
            return str(value) if math.isfinite(value) else f'float("{value}")'
        case complex():
            return f"complex({_literal(value.real)}, {_literal(value.imag)})"
        case torch.device():
            return f'torch.device("{value}")'
    return repr(value)


def _tuple(items: Sequence[str], depth: int) -> str:
    if len(items) <= 1 and "\n" not in "".join(items):
        return f"({''.join(items)}{',' * len(items)})"
    lines = textwrap.indent("".join(f"{item},\n" for item in items), _INDENT * (depth + 1))
    return f"(\n{lines}{_INDENT * depth})"


def _dynamic_axes(source: Source) -> str:
    axes = (f"{at}: torch.export.Dim.AUTO(min={low}, max={high})" for at, (low, high) in source.dynamic.items())
    return f"{{{', '.join(axes)}}}" if source.dynamic else "None"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


class _Data:
    """Gives an expression for each tensor."""

    def __init__(self, sketch: Sketch) -> None:
        exact = [value for source in sketch.sources if source.spread is None for value in source.values]
        self._limit = _SPELLED_OUT if sum(value.numel() for value in exact) <= _SPELLED_OUT else _SMALL
        self.stored: dict[str, torch.Tensor] = {}

    def tensor(self, source: Source, call: int) -> str:
        value = source.values[call]
        shape, layout = _literal(tuple(value.shape)), layout_of(value)
        dtype = "" if value.dtype == torch.float32 else f", dtype={value.dtype}"
        if layout != torch.contiguous_format:
            empty = f"torch.empty({shape}{dtype}, memory_format={layout})"
        elif not value.is_contiguous():
            empty = f"torch.empty_strided({shape}, {value.stride()}{dtype})"
        else:
            empty = f"torch.empty({shape}{dtype})"
        if source.spread is not None:
            return f"{empty}.uniform_({source.spread[0]}, {source.spread[1]})"
        if not value.numel():
            return empty
        if value.numel() > self._limit:
            self.stored[f"{source.name}/{call}"] = value
            return f'TENSORS["{source.name}/{call}"].clone()'
        numbers = "\n    ".join(textwrap.wrap(_literal(_numbers(value)), 100, break_on_hyphens=False))
        spelled = f"torch.tensor({numbers}{dtype})"
        return spelled if empty == f"torch.empty({shape}{dtype})" else f"{empty}.copy_({spelled})"


def _numbers(tensor: torch.Tensor) -> Any:
    """Nested lists. numpy's floats print with the fewest digits that give the same value back."""
    if tensor.dim():
        return [*map(_numbers, tensor)]
    return tensor.numpy()[()] if tensor.dtype in (torch.float16, torch.float32) else tensor.item()
