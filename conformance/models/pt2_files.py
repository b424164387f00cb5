"""Reads what torch.export.save has written."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.models.inputs import BadInputs, from_program
from edge_cts.conformance.models.prequantized import register_quantized_operators


def read_pt2(path: Path, given: Given, rng: np.random.Generator) -> Model:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path}: it is truncated, or was not written by torch.export.save")
    register_quantized_operators()
    try:
        with path.open("rb") as file:
            program = torch.export.load(file)
    except Exception as error:
        raise UsageError(f"{path}: torch.export.load cannot read it, so it is damaged or of another kind") from error
    try:
        return replace(from_program(program), settings=frozenset(), other_inputs=True)
    except BadInputs as error:
        raise UsageError(f"{path}: {error}") from error
