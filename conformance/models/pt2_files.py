"""Reads what torch.export.save has written."""

import contextlib
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.data.attaching import with_data
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.models.inputs import BadInputs, from_program
from edge_cts.conformance.models.libraries import is_defined
from edge_cts.conformance.models.prequantized import register_quantized_operators

_GRAPH = re.compile(r"(.*/)?(models/[^/]+|serialized_exported_program)\.json")
_OPERATOR = re.compile(rb'"(?:target|as_operator)": ?"torch\.ops\.([\w.]+)"')
_NAMED = 3


def read_pt2(path: Path, given: Given, rng: np.random.Generator) -> Model:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path}: it is truncated, or was not written by torch.export.save")
    register_quantized_operators()
    try:
        with path.open("rb") as file:
            program = torch.export.load(file)
    except Exception as error:
        raise UsageError(f"{path}: {_why_unreadable(path, given)}") from error
    try:
        model = replace(from_program(program), settings=frozenset(), other_inputs=True)
    except BadInputs as error:
        raise UsageError(f"{path}: {error}") from error
    return with_data(model, given, str(path))


def _why_unreadable(path: Path, given: Given) -> str:
    """torch.export.load gives one error for every cause."""
    missing = [operator for operator in _operators_in(path) if not is_defined(operator)]
    if not missing:
        return "torch.export.load cannot read it, so it is damaged or of another kind"
    names = ", ".join(missing[:_NAMED]) + (f" and {len(missing) - _NAMED} more" if missing[_NAMED:] else "")
    if all(operator.startswith(("aten.", "prims.", "higher_order.")) for operator in missing):
        return f"it calls {names}, which torch {torch.__version__} lacks; use the torch that saved it"
    where = "which --import has not defined" if given.imports else "which PyTorch does not define"
    return f"it calls {names}, {where}; name what does with --import MODULE, FILE.py or LIBRARY.so"


def _operators_in(path: Path) -> list[str]:
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:
        graphs = (archive.read(name) for name in archive.namelist() if _GRAPH.fullmatch(name))
        return list(dict.fromkeys(name.decode() for graph in graphs for name in _OPERATOR.findall(graph)))
    return []
