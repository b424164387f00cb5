"""How a pass is written down: one `Pass`, which in a table is the key to its cases.

The id of a case, as the table has it, says what is expected:

    fires/NAME      the real pass changes the graph, and keeps its results
    outside/NAME    it lies just outside what the pass is for, and the real pass keeps its results
    NAME            any implementation keeps its results, and transforms it as far as the reference does

A pass is specified by a `Reference`, by an invariant, or by both, and the first two kinds of case exercise each. The
reference gets the very graphs that the real pass gets. It must keep their results, and under fires/ make progress. The
invariant must hold after the real pass, and under fires/ it must not hold had the pass done nothing.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.export import ExportedProgram

from edge_cts.conformance.case import Case
from edge_cts.conformance.suites.transforms.progress import WorkLeft
from edge_cts.reference.programs.listing import Invariant


@dataclass(frozen=True)
class Reference:
    """A pass's specification, and how any implementation is held to it."""

    label: str  # in ids
    function: Callable[[ExportedProgram], ExportedProgram]
    work_left: WorkLeft
    flow: str = "usual"  # by which the real pass is reached; see `PassInspector.flow`
    in_delegate: bool = False  # the real pass does this work in each delegate, and not on the whole model
    from_export: bool = False  # earlier passes begin the work, so all up to this one are judged together
    as_operator: bool = False  # it writes out one operator, and is held to that operator's bound


@dataclass(frozen=True, eq=False)
class Pass:
    name: str  # of its class or function
    reference: Reference | None = None
    at: str = ""  # the precision at which it runs, if that is not the pipeline's
    since: str = "0"  # the first version of ExecuTorch that has it
    runs_again: bool = False  # before partitioning, and then in each delegate, where it does more
    specified_by: str = ""  # the dotted name of a reference that another subject checks
    invariant: Invariant | None = None  # for a pass that writes notes, or changes only the form of a graph
    by_invariant_alone: bool = False  # it changes how a graph is called, so that no results can be compared
    unreachable: str = ""  # the evidence that nothing can fire it. It then has no cases under fires/


@dataclass(frozen=True)
class Noted:
    """A case of which more is to be said than its id does."""

    case: Case
    # Under fires/ and outside/
    at: str = ""  # precisions, with spaces between, in place of the pass's
    flow: str = "usual"  # some passes are for graphs that the usual flow no longer makes
    script: str = ""  # the function of `scripts` that lowers the case, in the place of the adapter
    since: str = "0"  # the first version of ExecuTorch that it is a case for
    until: str = ""  # the first that it is no case for
    # For a reference
    # How many places the transformation applies to; 0 just outside its precondition. Under fires/, 0 says that what
    # the real pass does there is needless.
    sites: int = 1
    copies: int | None = None  # the most layout copies that it may add
    decomposed: bool = False  # a function gets the graph in Core ATen, and not as it is exported


Table = Mapping[Pass, Sequence[Case | Noted]]


@dataclass(frozen=True, kw_only=True)
class PassCase(Noted):
    """What a check gets: a case with its whole id, and all that the table says of it."""

    real: Pass
    expects: str  # "fires", "outside" or "reference"
    in_delegate: bool = False
    to_executorch: bool = False


@dataclass(frozen=True)
class Pipeline:
    name: str  # in ids
    title: str
    passes: Table = field(repr=False)
    at: str
    in_delegate: bool = False  # as of a `Reference`, for all of them
    to_executorch: bool = False  # its passes run once the delegates are made
    backends: Mapping[str, str] = field(default_factory=dict)  # by precision, if it is no backend's own

    def cases(self) -> Iterator[PassCase]:
        for real, cases in self.passes.items():
            for each in cases:
                yield self._placed(real, each if isinstance(each, Noted) else Noted(each))

    def _placed(self, real: Pass, noted: Noted) -> PassCase:
        name = noted.case.id
        notes: dict[str, Any] = {**vars(noted), "at": noted.at or real.at or self.at}
        if real.unreachable and name.startswith("fires/"):
            raise ValueError(f"{real.name} is said to be unreachable, so its case {name} belongs under outside/")
        if name.startswith(("fires/", "outside/")):
            id, notes["expects"] = f"passes/{self.name}/{real.name}/{name}", name.partition("/")[0]
        elif reference := real.reference:
            id, notes["expects"] = f"passes/transforms/{reference.label}/{name}", "reference"
            notes |= {"flow": reference.flow, "in_delegate": self.in_delegate or reference.in_delegate}
        else:
            raise ValueError(f"{real.name} has no reference, so its case {name} belongs under fires/ or outside/")
        notes["case"] = dataclasses.replace(noted.case, id=id)
        return PassCase(real=real, to_executorch=self.to_executorch, **notes)
