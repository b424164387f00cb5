"""One backend behind its fork server, as the controller sees it."""

import dataclasses
import importlib
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from edge_cts.backends.base import Unavailable
from edge_cts.backends.import_speedups import apply_import_speedups
from edge_cts.backends.large_data import LARGE
from edge_cts.conformance.harness import dependencies, pipeline, stages, warming
from edge_cts.conformance.harness.adapters import BackendSpec, adapter, describe, load_adapter
from edge_cts.conformance.harness.cache import LoweringCache
from edge_cts.conformance.harness.details import below_headline
from edge_cts.conformance.harness.forking import modules_by_name
from edge_cts.conformance.harness.garbage import importing
from edge_cts.conformance.harness.isolation import Executor, ForkServer, InProcess, Limits
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.preparation import call_module
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.sources import CATALOGUE, Address, cases_in
from edge_cts.conformance.harness.stored_files import StoredFiles
from edge_cts.conformance.harness.variations import varied
from edge_cts.reference.judging.expected import Results
from edge_cts.reports.failures import Ending, Stage
from edge_cts.reports.runs import BackendInfo

T = TypeVar("T")
_STARTUP = Limits(seconds=300)


class FailedToStart(Unavailable):
    """The adapter raised or died, with no remedy of its own."""

    def __init__(self, cause: str, remedy: str, evidence: str) -> None:
        super().__init__(cause, remedy)
        self.evidence = evidence

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.evidence}".rstrip()


class BackendProcess:
    """Raises Unavailable, or UsageError for a bad option, if the backend cannot start."""

    def __init__(self, spec: BackendSpec, limits: Limits, in_process: bool = False, use_cache: bool = False) -> None:
        self.spec, self.limits = spec, limits
        self._executor: Executor = InProcess() if in_process else ForkServer()
        self._loaded: set[str] = set()
        self._can_warm_up, self._lowerings = not in_process, 0
        self._programs = tempfile.TemporaryDirectory(prefix="edge-cts-", ignore_cleanup_errors=True)
        self._started_ns = time.time_ns()
        try:
            self.info = self._start(partial(describe if in_process else _load_backend, spec), None)
            if self.info.start_method != "fork":
                self._can_warm_up = False
                self._start(partial(load_adapter, spec), self.info.start_method)
            # Only a forked child knows every file that its server has read.
            self._cache = LoweringCache() if use_cache and self.info.cacheable and self._can_warm_up else None
        except BaseException:
            self.close()
            raise

    def call(self, job: Callable[[], T], precision: str | None = None) -> Reply[T]:
        """Run a job in a child. Give the precision if it will lower, so that the server is warm for that."""
        if precision and self._can_warm_up and precision not in self._loaded:
            self._loaded.add(precision)
            trouble = self._executor.call(partial(warming.warm_up, self.spec, precision), self.limits, None).trouble
            if trouble and trouble.kind.is_death:
                # The adapter took the server with it. Its cases show that one by one, from a server that is cold.
                self._can_warm_up = False
                self._loaded.clear()
                self._start(partial(_load_backend, self.spec), None)
        if precision and self._can_warm_up:
            self._lowerings += 1
            if self._lowerings == warming.LOWERINGS_OF_A_SHORT_RUN + 1:
                self._executor.call(warming.warm_up_further, _STARTUP, None)
        return _unless_refused(self._executor.call(job, self.limits, self.info.start_method))

    def lower(self, addresses: Sequence[Address], precision: str, seed: int) -> Reply[Lowered]:
        request = (addresses, self.spec, self.info.model_dump_json(), precision, seed)
        cache = None if addresses[0].variation else self._cache  # A variation is there to be seen at work.
        if cache and (cached := cache.get(request)):
            return cached
        modules = {address.module for address in addresses if address.module}
        # In a short run, each child builds just the family of its case.
        later = {CATALOGUE} if self._lowerings < warming.LOWERINGS_OF_A_SHORT_RUN and self._can_warm_up else set()
        for module in modules - self._loaded - later:
            self._loaded.add(module)
            self._executor.call(partial(_load_cases, module), _STARTUP, None)
        job = partial(_lower, addresses, self.spec, precision, seed, bool(cache), self._programs.name)
        reply = self.call(job, None if addresses[0].given.program else precision)
        trouble = reply.trouble if reply.stage is Stage.PREPARE and len(addresses) == 1 else None
        if trouble and trouble.kind is Ending.RAISED and not trouble.of_the_case:
            # The suite's own code may only have been the first to call a model that cannot run.
            eager = self.call(partial(_call_eagerly, addresses[0], seed))
            if eager.trouble and eager.trouble.of_the_case:
                return eager.holding(eager.trouble)
        files = reply.facts.pop("files", None)
        if reply.ok and isinstance(stored := reply.value.program.files, StoredFiles):
            stored.remove_with_this_object()
        # A failure may come of a file that was missing, or of the machine's state, and no entry could name those.
        elif cache and files and reply.ok:
            cache.put(request, reply, files, self._started_ns)
        return reply

    def preload(self, module: str) -> None:
        """Import it in the server, so that no child has to."""
        if module not in self._loaded:
            self._loaded.add(module)
            self._executor.call(partial(_import, module), _STARTUP, None)

    def execute(self, lowered: Lowered) -> Reply[Results]:
        return self.call(partial(_execute, dataclasses.replace(lowered, parts=[]), self.spec))

    def close(self) -> None:
        self._executor.close()
        self._programs.cleanup()

    def _start(self, job: Callable[[], T], start_method: str | None) -> T:
        reply = _unless_refused(self._executor.call(job, _STARTUP, start_method))
        if reply.trouble:
            remedy = f"mend the adapter; pytest conformance --in-process --backend {self.spec.name} lets a debugger in"
            raise FailedToStart(f"it failed to start: {reply.why}", remedy, below_headline(reply.trouble, reply.log))
        return reply.value


def _unless_refused(reply: Reply[T]) -> Reply[T]:
    if reply.trouble and reply.trouble.refusal:
        raise reply.trouble.refusal
    return reply


def _load_backend(spec: BackendSpec) -> BackendInfo:
    with importing(), modules_by_name():
        apply_import_speedups()
        return describe(spec)


def _import(module: str) -> None:
    importlib.import_module(module)


def _load_cases(module: str) -> None:
    list(cases_in(module))


def _lower(
    addresses: Sequence[Address], spec: BackendSpec, precision: str, seed: int, for_cache: bool, folder: str
) -> Lowered:
    with varied(adapter(spec), addresses[0].variation):
        lowered = pipeline.lower([address.case() for address in addresses], adapter(spec), precision, seed)
    if for_cache:
        stages.note(files=dependencies.files_used())
    if sum(map(len, lowered.program.files.values())) < LARGE:
        return lowered
    program = dataclasses.replace(lowered.program, files=StoredFiles(lowered.program.files, folder))
    return dataclasses.replace(lowered, program=program)


def _call_eagerly(address: Address, seed: int) -> None:
    model = address.case().model(seed)
    for inputs in model.inputs:
        call_module(model.module, inputs)


def _execute(lowered: Lowered, spec: BackendSpec) -> Results:
    return pipeline.execute(lowered, adapter(spec))
