"""A case is a module, its input sets, its tags and its subject. It knows nothing of backends."""

import copy
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch.export import ExportedProgram

from edge_cts.backends.base import ExportSetting
from edge_cts.backends.recipe import Recipe
from edge_cts.conformance.errors import InvalidCase, first_line
from edge_cts.conformance.task import Task
from edge_cts.reference.precision import Precision

__all__ = ["Case", "Model", "Usage"]

Level = Literal["smoke", "standard", "full"]
_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_./+-]*")


@dataclass(frozen=True)
class Usage:
    """What an application does around a program's calls. None of it may change their results."""

    threads: int = 1
    # A second program is loaded, called and unloaded meanwhile: the case with other weights, or this very program.
    neighbours: Literal["", "other", "same"] = ""
    # The last call's tensors lie in memory otherwise than those that it was exported with. It may be refused.
    relaid: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.threads, int) and self.threads >= 1):
            raise ValueError(f"threads must be a whole number from 1, not {self.threads!r}")
        if self.neighbours not in ("", "other", "same"):
            raise ValueError(f"neighbours must be 'other' or 'same', not {self.neighbours!r}")


@dataclass(frozen=True)
class Model:
    module: torch.nn.Module
    inputs: Sequence[tuple[Any, ...]]  # one tuple for each call; the first is used to export and calibrate
    dynamic_shapes: Any = None
    # Those that a user's model states. The suite's own cases have None, and get the adapter's catalogue_settings.
    settings: frozenset[ExportSetting] | None = None
    other_inputs: bool = False  # the harness adds calls with the values and sizes that `inputs` leave untried
    origin: ExportedProgram | None = None  # if it came as a program: that alone knows which dimensions go together
    recipe: Recipe = field(default_factory=Recipe)
    task: Task | None = None
    left_out: str = ""  # what of the user's model this is not, which its verdict must say
    prompt_tokens: int = 0  # of a decoder, whose first call reads so many tokens, and each later call one
    usage: Usage = field(default_factory=Usage)

    @property
    def is_users(self) -> bool:
        return self.settings is not None


def copy_of(module: torch.nn.Module) -> torch.nn.Module:
    """For running a model without advancing its state."""
    try:
        return copy.deepcopy(module)
    except (TypeError, RuntimeError) as error:
        advice = "let build() return it as an exported program"
        raise InvalidCase(f"the module cannot be deep-copied ({first_line(error)}); {advice}") from error


@dataclass(frozen=True)
class Case:
    """Tags that the harness reads:

    nonfinite    has NaN or infinity; not run at a quantized precision
    float32      its values need float32's range or resolution; run at fp32 only
    unquantized  has nothing that a quantizer could represent; not run at a quantized precision
    model        a whole model: it has no subject, is run even if nothing is delegated, and has the low SQNR floor
    random       its subject is a random operator, so the range of its values is all that is asked
    distribution each element of its outputs is an independent draw, and they must be distributed as PyTorch's are
    """

    id: str
    build: Callable[[np.random.Generator], Model]
    subject: tuple[str, ...] = ()  # operator names such as "conv2d"; if empty, all but those that only move data
    tags: frozenset[str] = frozenset()
    level: Level = "standard"
    core: bool = True  # whether the standard level keeps it where lowering is slow
    packable: bool = False  # stateless and with three calls, so it can share a program with others
    in_pieces: bool = False  # the harness cuts the model between its layers

    def __post_init__(self) -> None:
        if not self.is_model and not _ID.fullmatch(self.id):
            raise ValueError(f"the case id {self.id!r} may hold only letters, digits and _ . / + -")

    @property
    def is_model(self) -> bool:
        """Whole or in pieces."""
        return "model" in self.tags

    @property
    def is_whole_model(self) -> bool:
        return self.is_model and not self.in_pieces

    def model(self, seed: int) -> Model:
        # numpy's generators give the same numbers on every instruction set; torch's do not.
        return self.build(np.random.default_rng([seed, *hashlib.sha256(self.id.encode()).digest()[:16]]))

    def applies_to(self, precision: Precision) -> bool:
        if "float32" in self.tags:
            return precision.keeps_float32
        return not (precision.quantized and self.tags & {"nonfinite", "unquantized"})
