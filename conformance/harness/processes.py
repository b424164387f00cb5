"""The fork servers and device runners of a run. Each is started on first use."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from edge_cts.backends.base import Unavailable
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.adapters import BackendSpec
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.devices import DeviceProcess, Devices
from edge_cts.conformance.harness.isolation import require_view_of_processes
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.settings import HOST, Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.reports.runs import TargetInfo


class Processes:
    def __init__(self, settings: Settings) -> None:
        require_view_of_processes()
        self.settings = settings
        self._processes: dict[BackendSpec, BackendProcess | Unavailable] = {}
        self.devices = Devices(settings)
        self._lowerings: dict[object, Reply[Lowered]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.devices.close()
        for process in self._processes.values():
            if isinstance(process, BackendProcess):
                process.close()
        self._processes.clear()

    def process(self, backend: str, for_benchmarks: bool = False) -> BackendProcess:
        defaults = self.process(backend).info.benchmark_options if for_benchmarks else {}
        options = tuple(sorted((defaults | self.settings.backend_options).items()))
        spec = BackendSpec(backend, options, self.settings.after_pass, imports=self.settings.imports)
        return self._process(dataclasses.replace(spec, lift_limits=self.settings.lift_limits))

    def _process(self, spec: BackendSpec) -> BackendProcess:
        if spec not in self._processes:
            try:
                self._processes[spec] = BackendProcess(
                    spec, self.settings.limits, self.settings.in_process, self.settings.use_cache
                )
            except Unavailable as error:
                self._processes[spec] = error
        process = self._processes[spec]
        if isinstance(process, Unavailable):
            raise process
        return process

    def probe(self, backends: Sequence[str]) -> dict[str, Unavailable]:
        """Start the backends side by side, and give those that cannot run."""

        def trouble(backend: str) -> Unavailable | None:
            try:
                self.process(backend)
            except Unavailable as error:
                return error
            return None

        with ThreadPoolExecutor(1 if self.settings.in_process else len(backends) or 1) as threads:
            return {name: error for name, error in zip(backends, threads.map(trouble, backends), strict=True) if error}

    def fits(self, process: BackendProcess, target: str) -> bool:
        """Raises Unavailable if the backend would run there, but lacks a file."""
        return target == HOST or self.devices.device(process, target) is not None

    def device(self, process: BackendProcess, target: str) -> DeviceProcess:
        if (device := self.devices.device(process, target)) is None:
            raise UsageError(f"the programs of {process.spec.name} do not run on {target}")
        return device

    def target_info(self, target: str) -> TargetInfo:
        return self.devices.info(target)

    def emulated(self, process: BackendProcess, target: str) -> bool:
        if target == HOST:
            return bool(process.info.emulated)
        device = self.device(process, target)
        return device.needs.emulated or device.target.description.platform.emulated

    @contextlib.contextmanager
    def sharing_lowerings(self) -> Iterator[None]:
        """Inside, a case is lowered once for all targets. So no model file may be rewritten there."""
        outer = self._lowerings
        self._lowerings = {} if outer is None else outer
        try:
            yield
        finally:
            self._lowerings = outer

    def lower(
        self, process: BackendProcess, precision: str, target: str, addresses: Sequence[Address]
    ) -> Reply[Lowered]:
        allowed = () if target == HOST else self.devices.target(target).allowances
        # Bounds and rounded weights are made with the program, so a target that is allowed more needs its own.
        if more := sorted(each for each in allowed if each not in process.info.allowances):
            process = self._process(dataclasses.replace(process.spec, allowances=tuple(more)))
        shared, key = {} if self._lowerings is None else self._lowerings, (process.spec, precision, tuple(addresses))
        if key not in shared:
            shared[key] = process.lower(addresses, precision, self.settings.seed)
        return shared[key]
