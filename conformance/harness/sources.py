"""Where cases come from. A case holds functions, so a child process is sent its address and looks it up."""

import functools
import importlib
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from edge_cts.backends.base import ExportSetting
from edge_cts.conformance.case import Case
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.harness.programs.standing_in import ProgramCase
from edge_cts.conformance.models.files import users_case
from edge_cts.conformance.models.given import Given

CATALOGUE = "edge_cts.conformance.catalogue"
WORKLOADS = "edge_cts.conformance.catalogue.workloads"


@dataclass(frozen=True)
class Address:
    id: str
    module: str | None = CATALOGUE
    model: str | None = None  # as given to `check`
    settings: tuple[ExportSetting, ...] = ()  # for that model, beyond those that it states
    in_pieces: bool = False
    given: Given = field(default_factory=Given)
    on_fallback: bool = False  # a stated recipe is followed in float, with no delegate

    def case(self) -> Case:
        if self.model:
            case = users_case(self.model, self.settings, self.given, self.on_fallback)
            case = ProgramCase(**vars(case), given=self.given) if self.given.program else case
        else:
            case = cases_in(str(self.module))[self.id]
        return replace(case, in_pieces=True) if self.in_pieces else case


@functools.cache
def cases_in(module: str) -> dict[str, Case]:
    """The cases of a module, given by name or path: its `CASES`, or what its `cases()` gives."""
    name = module
    if module.endswith(".py"):
        sys.path.append(str(Path(module).resolve().parent))
        name = Path(module).stem
    try:
        names = vars(importlib.import_module(name))
        cases = list(names["cases"]() if callable(names.get("cases")) else names.get("CASES", ()))
    except Exception as error:
        raise UsageError(f"--cases {module}: {first_line(error)}") from error
    if not cases or not all(isinstance(case, Case) for case in cases):
        raise UsageError(f"--cases {module}: it must define CASES or cases(), with one or more edge_cts cases")
    if repeated := [id for id, count in Counter(case.id for case in cases).items() if count > 1]:
        raise UsageError(f"--cases {module}: more than one case has the id {', '.join(repeated[:5])}")
    return {case.id: case for case in cases}
