"""A program for a fuser: IR text, inputs, what is supported, and settings. The recorded ones come from Glow itself."""

import functools
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import torch

from edge_cts.reference.glow import FuserSettings
from edge_cts.reference.torchscript import Graph, api

# Stand-ins for operators that are not public.
_CUSTOM_OPS: dict[str, Any] = {
    "fb::equally_split": lambda x, parts, dim: [part.clone() for part in x.chunk(parts, dim)],
    "fb::broadcast_cat": lambda tensors, dim: torch.cat(tensors, dim),
}


@dataclass(frozen=True)
class FuserProgram:
    name: str
    ir: str
    inputs: Sequence[Mapping[str, Any]]  # each has a `type`, and a `value`, or a `shape`, a `dtype` and maybe `values`
    supported: Sequence[str]
    settings: FuserSettings
    custom_ops: Sequence[str] = ()

    def graph(self) -> Graph:
        for schema in self.custom_ops:
            api.register_operator(schema, _CUSTOM_OPS[schema.partition("(")[0]])
        return api.parse(self.ir)

    def arguments(self, trial: int, seed: int = 0) -> list[Any]:
        """Fresh inputs. Trial 0 has the stated flags, and the bits of a later trial's number flip them."""
        random = np.random.default_rng([zlib.crc32(self.name.encode()), trial, seed])
        arguments, flips = [], trial
        for spec in self.inputs:
            if spec["type"] == "Tensor":
                data = spec["values"] if "values" in spec else random.standard_normal(spec["shape"]) * 0.5
                arguments.append(torch.tensor(data, dtype=getattr(torch, spec["dtype"])).reshape(spec["shape"]))
            elif spec["type"] == "bool":
                arguments.append(spec["value"] != bool(flips & 1))
                flips >>= 1
            else:
                arguments.append(spec["value"])
        return arguments


@functools.cache
def recordings() -> dict[str, dict[str, Any]]:
    """What Glow's C++ fuser made of each recorded program. docs/lookup/glow.md gives the fields."""
    lines = files(__package__).joinpath("recorded.jsonl").read_text(encoding="utf-8").splitlines()
    return {record["name"]: record for record in map(json.loads, lines)}


def recorded_program(name: str) -> FuserProgram:
    record = recordings()[name]
    settings = FuserSettings(**record["settings"])
    return FuserProgram(name, record["ir"], record["inputs"], record["supported"], settings, record["custom_ops"])
