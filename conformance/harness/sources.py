"""Where cases come from. A case holds functions, so a child process is sent its address and looks it up."""

import functools
import importlib
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from edge_cts.backends.base import Backend, ExportSetting
from edge_cts.conformance.case import Case
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.harness.preparation import PiecesCase
from edge_cts.conformance.harness.programs.standing_in import ProgramCase
from edge_cts.conformance.models.files import users_case
from edge_cts.conformance.models.given import Given
from edge_cts.reference.judging.shares import Share

CATALOGUE = "edge_cts.conformance.catalogue"
WORKLOADS = "edge_cts.conformance.catalogue.workloads"
# Takes the adapter and the precision, and is entered around its `lower`. It must hash and pickle.
Variation = Callable[[Backend, str], AbstractContextManager[object]]


@dataclass(frozen=True)
class Address:
    id: str
    module: str | None = CATALOGUE
    model: str | None = None  # as given to `check`
    settings: tuple[ExportSetting, ...] = ()  # for that model, beyond those that it states
    in_pieces: Share | None = None
    given: Given = field(default_factory=Given)
    on_fallback: bool = False  # a stated recipe is followed in float, with no delegate
    variation: Variation | None = None  # a change to the real flow; the program is then run even if it is declined

    def case(self) -> Case:
        if self.model:
            case = users_case(self.model, self.settings, self.given, self.on_fallback)
            case = ProgramCase(**vars(case), given=self.given) if self.given.program else case
        else:
            case = cases_in(str(self.module))[self.id]
        return PiecesCase.of(case, self.in_pieces) if self.in_pieces else case


@functools.cache
def cases_in(module: str) -> Mapping[str, Case]:
    """The cases of a module, given by name or path: its `CASES`, or what its `cases()` gives."""
    if module == CATALOGUE:
        from edge_cts.conformance.catalogue.lookup import CasesById  # A user's model needs none of it.

        return CasesById()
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
