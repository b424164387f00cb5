"""A fork server whose children say which lines they ran, and can each be given a mutant."""

import functools
import gc
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import TypeVar

from slipcover import FileMatcher, ImportManager, Slipcover

from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.isolation import ForkServer, Limits
from edge_cts.conformance.harness.replies import Reply
from mutation.mutants import Mutant, plant
from mutation.sources import ROOT, Line, text_of

T = TypeVar("T")
_KEEP_PROBES = -2  # By default SlipCover reports a line once, and a child would miss what its server has run.


class ProbedServer(ForkServer):
    def __init__(self, folders: Sequence[str]) -> None:
        super().__init__()
        self.mutant: Mutant | None = None
        self.at_start: set[Line] = set()  # what the server itself has run
        self.reached: set[Line] = set()
        self.seconds = 0.0  # of CPU, that its children have used
        self._indexed = False
        if not (reply := super().call(partial(_install, folders), Limits(), None)).ok:
            raise RuntimeError(f"the probes cannot be installed: {reply.why}")

    def call(self, job: Callable[[], T], limits: Limits, start_method: str | None = "fork") -> Reply[T]:
        if self.mutant and start_method and not self._indexed:
            self._indexed = super().call(_index_functions, limits, None).ok
        reply = super().call(partial(_probed, job, self.mutant if start_method else None), limits, start_method)
        facts = dict(reply.facts)
        if self.mutant and start_method and not facts.pop("planted", False):
            raise RuntimeError(f"{self.mutant.id} cannot be planted: {reply.why}")
        (self.reached if start_method else self.at_start).update(facts.pop("lines", ()))
        self.seconds += facts.pop("seconds", 0.0) if start_method else 0.0
        return replace(reply, facts=facts)


class _SparingModules(Slipcover):
    """Passes export small modules of their own, and Dynamo cannot read a probe. So those lines count as missed."""

    def instrument(self, code: CodeType, parent: CodeType | None = None) -> CodeType:
        is_module = any(isinstance(each, CodeType) and each.co_name == "forward" for each in code.co_consts)
        return code if is_module else super().instrument(code, parent)


@functools.cache
def _slipcover() -> Slipcover:
    return _SparingModules(d_miss_threshold=_KEEP_PROBES)


def _install(folders: Sequence[str]) -> None:
    ImportManager(_slipcover(), FileMatcher([ROOT / folder for folder in folders])).__enter__()


@functools.cache
def _functions() -> dict[str, list[FunctionType]]:
    """By file. A module does not hold them all: a builder is only registered, and a patched method is wrapped."""
    gc.unfreeze()
    found, measured = defaultdict(list), _slipcover().code_lines
    for each in gc.get_objects():
        if type(each) is FunctionType and each.__code__.co_filename in measured:
            found[_relative(each.__code__.co_filename)].append(each)
    return found


def _index_functions() -> None:
    _functions()


@functools.cache
def _relative(path: str) -> str:
    return str(Path(path).resolve().relative_to(ROOT))


def _probed(job: Callable[[], T], mutant: Mutant | None) -> T:
    if mutant:
        plant(mutant, text_of(mutant.file), _functions()[mutant.file])
        stages.note(planted=True)
    _slipcover().signal_child_process()
    try:
        return job()
    finally:
        lines = [(_relative(path), number) for path, numbers in _slipcover().newly_seen.items() for number in numbers]
        stages.note(lines=lines, seconds=sum(os.times()[:4]))
