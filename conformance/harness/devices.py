"""Targets as the controller sees them. A job on one ends in a Reply, as on the host, or in TargetLost."""

import dataclasses
import hashlib
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from edge_cts.backends.base import Inexpressible, Program, Runnable, TargetNeeds, Unavailable
from edge_cts.backends.targets.blocks import Block, BlockRequest
from edge_cts.backends.targets.building import OWN_RUNNER, build_runner, runtime_version
from edge_cts.backends.targets.connection import Connection
from edge_cts.backends.targets.device import Device, Refused, SetupFault, WorkerDied, WorkerTimedOut, runner_files
from edge_cts.backends.targets.machines import ConnectionLost, ThisMachine
from edge_cts.backends.targets.protocol import ProgramError, encode_inputs
from edge_cts.backends.targets.resources import Resources, resources_of
from edge_cts.backends.targets.target import NATIVE, Target, forms, parse_target
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.harness.adapters import BackendSpec, needs_of
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.calling import call_as_used, call_program
from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.output import shortened
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.replies import Reply, Trouble
from edge_cts.conformance.harness.settings import HOST, Settings
from edge_cts.conformance.harness.stages import Facts
from edge_cts.reference.judging.expected import Results
from edge_cts.reference.programs.running import cloned
from edge_cts.reports.failures import Ending, Stage
from edge_cts.reports.runs import TargetInfo

T = TypeVar("T")
RETRY_PAUSES: Sequence[float] = (1, 4, 15)  # seconds before each new try; a first contact gets the first only


class TargetLost(UsageError):
    """A target cannot be reached or cannot go on. It stops the run, and is no verdict."""


def named_target(name: str) -> Target:
    try:
        target = parse_target(name)
    except ValueError as error:
        # What stands before an @ may be a password.
        raise UsageError(f"target {name.rpartition('@')[2] if 'password' in str(error) else name}: {error}") from error
    if target is None:
        raise UsageError(f"unknown target {name!r}; choose from {', '.join(forms())}")
    return target


class DeviceProcess:
    """One backend's device runner on one target."""

    def __init__(
        self, target: Target, needs: TargetNeeds, files: Mapping[str, Path], limits: Limits, resources: Resources
    ) -> None:
        self.target, self.needs, self._files = target, needs, files
        self.limits, self._why_that_memory = limits, ""
        if (spare := resources.spare_megabytes(target.description.platform.system)) and spare < limits.megabytes:
            self.limits = dataclasses.replace(limits, megabytes=spare)
            self._why_that_memory = f" (all that the target can spare of its {resources.megabytes} MB)"
        self._device = self._new_device(())
        self._used = False  # its worker has run a program
        self._stage = Stage.LOAD

    def start(self) -> dict[str, str]:
        """Gives what the runner says of itself."""
        try:
            _retried(partial(self._start_worker, 1), RETRY_PAUSES[:1], partial(self._device.close, lost=True))
        except (ConnectionLost, Unavailable) as error:
            self.close()
            remedy = f"see that its temporary folder has room and may hold programs; or {OWN_RUNNER}"
            cause = (
                error if isinstance(error, Unavailable) else Unavailable(f"the runner does not start: {error}", remedy)
            )
            raise TargetLost(f"target {self.target.name} is unavailable: {cause}") from error
        return self._device.connection.hello

    @property
    def can_pin(self) -> bool:
        return self._device.takes("cores")

    def execute(self, lowered: Lowered, fresh: bool = False, threads: int = 1) -> Reply[Results]:
        def job() -> Results:
            if lowered.neighbour:
                raise Inexpressible("the device runner holds one program at a time, so this case runs only on the host")
            if lowered.usage.threads > 1:
                self._start_pool(lowered.usage.threads)
            elif fresh or self._device.threads != threads:
                self._start_worker(threads)
            facts["reused"] = self._used
            load = partial(self._load, lowered)
            results = call_as_used(load, lowered.program, lowered.calls, lowered.usage, None, refusal=ProgramError)
            self._device.unload()
            return results

        facts = Facts(reused=False)
        return dataclasses.replace(self._reply(job), facts=facts)

    def execute_with(self, lowered: Lowered, emulator_args: Sequence[str]) -> Reply[Results]:
        """As `execute`, in a new qemu that is given these words, and has ended when this returns."""
        usual, used, self._device = self._device, self._used, self._new_device(emulator_args)
        try:
            return self.execute(lowered, fresh=True)
        finally:
            self._device.close()
            self._device, self._used = usual, used

    def time_block(self, lowered: Lowered, request: BlockRequest) -> Reply[Block]:
        def job() -> Block:
            # Another worker receives the program, or that would count towards the peak memory.
            if not self._device.has(lowered.program):
                self._start_worker(request.threads)
                self._device.keep(lowered.program)
            self._start_worker(request.threads, cores=request.cores)
            self._stage, self._used = Stage.RUN, True
            return self._device.time_block(lowered.program, lowered.calls, request)

        reply = self._reply(job)
        self.retire_worker()  # its threads would spin while the next contender is timed
        return reply

    def profile(self, lowered: Lowered, threads: int, repeats: int, cores: Sequence[int] = ()) -> Reply[bytes]:
        """An ETDump of one load, and so many passes over all the calls. A runner that cannot trace may go on."""

        def job() -> bytes | Trouble:
            try:
                self._start_worker(threads, trace=True, cores=cores)
                call_program(self._load(lowered, lowered.program), lowered.calls * repeats)
                return self._device.etdump()
            except Refused as error:
                return Trouble(Ending.RAISED, error.why)

        reply: Reply[bytes] = self._reply(job)
        self.retire_worker()
        return reply

    def retire_worker(self) -> None:
        """The next program gets a new worker. This one may have been damaged."""
        if self._device.threads is not None:
            self._reply(partial(self._start_worker, 1))

    def close(self) -> None:
        self._device.close()

    def _new_device(self, emulator_args: Sequence[str]) -> Device:
        return Device(
            Connection(self.target, self._files, self.needs.environment, emulator_args), self.needs.setup_faults
        )

    def _start_worker(self, threads: int, trace: bool = False, cores: Sequence[int] = ()) -> None:
        self._device.start_worker(self.limits.seconds, self.limits.megabytes, threads, trace, cores)
        self._used = False

    def _start_pool(self, threads: int) -> None:
        try:
            self._start_worker(threads)
        except Unavailable as error:
            self._start_worker(1)  # If it cannot do that either, the target is lost.
            raise Inexpressible(f"the case needs {threads} threads, and {error.cause}") from error

    def _load(self, lowered: Lowered, program: Program) -> Runnable:
        self._stage, self._used = Stage.LOAD, True
        runnable = self._device.load(program)
        _require_transferable(lowered)
        self._stage = Stage.RUN
        return runnable

    def _reply(self, job: Callable[[], T | Trouble]) -> Reply[T]:
        def drop() -> None:
            self._device.close(lost=True)
            self._device.printed = ""

        def with_a_second_try() -> T | Trouble:
            try:
                return job()
            except SetupFault:  # An accelerator that an earlier program brought down takes a moment to come back.
                time.sleep(RETRY_PAUSES[1])
            self._start_worker(1)
            self._device.printed = ""
            return job()

        self._device.printed = ""
        try:
            result: T | Trouble = _retried(with_a_second_try, RETRY_PAUSES, drop)
        except ConnectionLost as error:
            tries = len(RETRY_PAUSES) + 1
            raise TargetLost(f"lost the connection to {self.target.name}, after {tries} tries: {error}") from error
        except Unavailable as error:
            raise TargetLost(f"target {self.target.name} cannot go on: {error}") from error
        except WorkerDied as error:
            kind = Ending.OVER_MEMORY if error.over_memory else Ending.KILLED if error.killed else Ending.DIED
            result = Trouble(kind, f"{error}{self._why_that_memory if error.over_memory else ''}")
        except WorkerTimedOut:
            result = Trouble(Ending.TIMED_OUT)
        except ProgramError as error:
            result = Trouble(Ending.RAISED, first_line(RuntimeError(error)), ("RuntimeError",))
        except Inexpressible as error:
            result, self._stage = Trouble(Ending.RAISED, first_line(error), of_the_case=True), Stage.JUDGE
        except Exception as error:
            result, self._stage = Trouble.of(error, of_the_case=False), Stage.JUDGE
        return Reply(result, self._stage, log=shortened(self._device.printed))


class Devices:
    """The targets of a run, and a device runner for each backend on each. All are started on first use."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._targets: dict[str, Target] = {}
        self._resources: dict[str, Resources] = {}
        self._hellos: dict[str, dict[str, str]] = {}
        self._started: dict[tuple[BackendSpec, str], DeviceProcess | None] = {}

    def target(self, name: str) -> Target:
        """Raises TargetLost unless it answers, and has a runner."""
        if name not in self._targets:
            target, own = named_target(name), self._settings.runners.get(name)
            if own and not own.is_file():
                raise UsageError(f"--runner {own}: {'it is a folder' if own.is_dir() else 'no such file'}")
            try:
                description = _retried(lambda: target.description, RETRY_PAUSES[:1])
                self._resources[name] = _retried(partial(resources_of, target.machine), RETRY_PAUSES[:1])
                if own is None:
                    build_runner(description.platform, ())
            except (ConnectionLost, Unavailable) as error:
                unreachable = Unavailable(f"cannot reach it: {error}", target.machine.remedy)
                cause = error if isinstance(error, Unavailable) else unreachable
                raise TargetLost(f"target {name} is unavailable: {cause}") from error
            self._targets[name] = target
        return self._targets[name]

    def resources(self, name: str) -> Resources:
        if name != HOST:
            self.target(name)
        elif name not in self._resources:
            self._resources[name] = resources_of(ThisMachine()) if platform.system() == "Linux" else Resources()
        return self._resources[name]

    def device(self, process: BackendProcess, name: str) -> DeviceProcess | None:
        """None if the backend's programs do not run there. Raises Unavailable if it lacks a file for that."""
        key = dataclasses.replace(process.spec, allowances=()), name
        if key not in self._started:
            target = self.target(name)
            reply = process.call(partial(needs_of, process.spec, target.description.platform))
            if not reply.ok:
                raise Unavailable(f"its target_needs() failed: {reply.why}", "mend the adapter")
            device = None
            if reply.value is not None:
                files = runner_files(target, reply.value, self._settings.runners.get(name))
                device = DeviceProcess(target, reply.value, files, self._settings.limits, self.resources(name))
                self._hellos[name] = device.start()
            self._started[key] = device
        return self._started[key]

    def info(self, name: str) -> TargetInfo:
        if name == HOST:
            return _host_info()
        target, hello = self.target(name), self._hellos.get(name, {})
        description = target.description
        info = TargetInfo(
            cpu=description.cpu,
            architecture=description.platform.architecture,
            isa_features=description.features or hello.get("features", "").split(),
            os=description.os,
            runtime_version=hello.get("runtime", ""),
            emulated=description.platform.emulated,
            emulator=description.emulator,
            provider=description.provider,
            allowances=sorted(target.allowances),
        )
        if own := self._settings.runners.get(name):
            info.runner = _digest(runner_files(target, TargetNeeds(), own))
        return info

    def close(self) -> None:
        for device in filter(None, self._started.values()):
            device.close()
        self._started.clear()


def _require_transferable(lowered: Lowered) -> None:
    for inputs in cloned(lowered.calls):
        try:
            encode_inputs(inputs)
        except TypeError as error:
            raise Inexpressible(error) from error


def _host_info() -> TargetInfo:
    here = named_target(NATIVE).description
    return TargetInfo(
        cpu=here.cpu or platform.processor(),
        architecture=here.platform.architecture,
        isa_features=here.features,
        os=here.os,
        runtime_version=runtime_version(),
    )


def _digest(files: Mapping[str, Path]) -> str:
    digest = hashlib.sha256()
    for path in files.values():
        digest.update(path.read_bytes())
    return f"sha256:{digest.hexdigest()}"


def _retried(job: Callable[[], T], pauses: Sequence[float], after_loss: Callable[[], None] = lambda: None) -> T:
    """Trouble with this machine's own files or processes is no more a verdict than a lost connection is."""
    try:
        return job()
    except (ConnectionLost, OSError) as error:
        after_loss()
        if not pauses:
            raise ConnectionLost(str(error)) from error
    time.sleep(pauses[0])
    return _retried(job, pauses[1:], after_loss)
