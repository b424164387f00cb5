"""Measures one model on contenders that take turns, in fresh processes, so that the machine's changes reach all."""

import dataclasses
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from edge_cts.backends.pte_files import Schedule
from edge_cts.backends.registry import BASELINE_BACKEND
from edge_cts.backends.targets import protocol
from edge_cts.backends.targets.blocks import Block, BlockRequest
from edge_cts.backends.targets.resources import core_list
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.case_runner import judged
from edge_cts.conformance.harness.latency import counts, figures, profiling, timing
from edge_cts.conformance.harness.latency.blocks import block_request
from edge_cts.conformance.harness.latency.cores import Pinning, choose_cores
from edge_cts.conformance.harness.latency.timing import Timing
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import FASTEST_CORES, HOST
from edge_cts.conformance.harness.sources import Address
from edge_cts.reference.judging.expected import Results
from edge_cts.reports.records import Record, Verdict

Measurement = tuple[Record, Timing | None]


@dataclass(frozen=True)
class Contender:
    backend: str
    precision: str
    target: str = HOST
    threads: int = 1


@dataclass(frozen=True)
class Effort:
    """What is spent on each contender."""

    rounds: int = 20
    max_rounds: int = 60  # more than `rounds` are taken while too few were undisturbed
    min_seconds: float = 1.0  # of timed calls, over all rounds
    max_seconds: float = 60.0  # with starting and loading; past it, the contender sits out the other rounds
    warmup_seconds: float = 0.02  # in each round, and never less than one pass over the calls
    for_benchmarks: bool = True  # with the adapter's benchmark_options
    profile: bool = False
    baselines: bool = True  # eager PyTorch is timed too, and `bench` adds the baseline backend


_FOR_CHECK = Effort(6, 6, min_seconds=0.18, max_seconds=3, warmup_seconds=0.01, for_benchmarks=False)
_FOR_TESTS = Effort(10, 10, min_seconds=0.5, max_seconds=20)


def gives_latency(runner: Runner, backend: str, target: str) -> bool:
    """An emulator's time is the emulator's. Kernels that stand in for a backend's, and run natively, do have one."""
    process = runner.process(backend)
    return not runner.emulated(process, target) or (target == HOST and process.info.native_kernels)


def pinning_of(runner: Runner, contender: Contender) -> Pinning:
    """Raises UsageError if its target cannot give the cores that --cores names."""
    choice, target = runner.settings.cores, contender.target
    if not gives_latency(runner, contender.backend, target):
        return Pinning()
    can_pin = target == HOST or runner.device(runner.process(contender.backend), target).can_pin
    try:
        return choose_cores(choice, runner.devices.resources(target).cores, contender.threads, can_pin)
    except ValueError as error:
        raise UsageError(f"--cores {choice} on {target}: {error}") from error


def measure_one(
    runner: Runner, address: Address, backend: str, precision: str, threads: int, for_benchmarks: bool, target: str
) -> Measurement:
    contender = Contender(backend, precision, target, threads)
    return measure(runner, address, [contender], _FOR_TESTS if for_benchmarks else _FOR_CHECK)[0]


def measure(runner: Runner, address: Address, contenders: Sequence[Contender], effort: Effort) -> list[Measurement]:
    """A record for each contender. One whose result is wrong, before or during the timing, has no figures."""
    attempts: dict[Contender, Attempt] = {}
    with runner.sharing_lowerings():
        trials = [_Trial(runner, address, contender, effort, attempts) for contender in contenders]
    timed = [trial for trial in trials if trial.right and not trial.on_emulator]
    beside_eager = [trial for trial in timed if trial.contender.target == HOST and effort.baselines]
    eager = {trial.contender.threads: trial.eager_series() for trial in beside_eager}

    _take_turns(timed, list(eager.values()), effort, runner.settings.seed)
    for trial in trials:
        if trial.right and trial.on_emulator:
            trial.count()
        elif trial.right and effort.profile:
            trial.profile()
    return [
        trial.conclude(eager[trial.contender.threads] if trial in beside_eager else None, timed) for trial in trials
    ]


def compare_programs(
    runner: Runner, address: Address, contender: Contender, attempts: Sequence[Attempt]
) -> list[dict[str, float] | None]:
    """The latency, or an emulator's counts, of several programs for one model. One that is wrong is measured too.

    None for one that does not run, or that was right and fails while it is measured.
    """
    shared = dataclasses.replace(contender, threads=1)
    trials = [
        (_WrongTrial if each.outcome.verdict.failed else _Trial)(runner, address, contender, _FOR_CHECK, {shared: each})
        for each in attempts
    ]
    _take_turns([trial for trial in trials if trial.right and not trial.on_emulator], [], _FOR_CHECK, 0)
    for trial in trials:
        if trial.right and trial.on_emulator:
            trial.count()
    return [trial.cost() if trial.right else None for trial in trials]


def _take_turns(timed: "Sequence[_Trial]", others: "Sequence[_Series]", effort: Effort, seed: int) -> None:
    order, shuffler = [*(trial.series for trial in timed), *others], random.Random(seed)
    for done in range(effort.max_rounds):
        if done >= effort.rounds and all(trial.series.settled(effort) for trial in timed):
            break
        shuffler.shuffle(order)
        for series in order:
            if series.spent < effort.max_seconds and any(trial.right for trial in timed):
                series.take_block()


@dataclass
class _Series:
    """The blocks of one contender. `job` gives none if it failed, and the series then holds none."""

    job: Callable[[], Block | None]
    blocks: list[Block] = field(default_factory=list)
    spent: float = 0.0
    failed: bool = False

    def settled(self, effort: Effort) -> bool:
        return self.failed or self.spent >= effort.max_seconds or figures.enough_undisturbed(self.blocks, effort.rounds)

    def take_block(self) -> None:
        if self.failed:
            return
        start, block = time.monotonic(), self.job()
        self.spent += time.monotonic() - start
        self.failed = block is None
        self.blocks = [*self.blocks, dataclasses.replace(block, results=[], differing=[])] if block else []


class _Trial:
    """One contender, from its lowering to its record."""

    def __init__(
        self,
        runner: Runner,
        address: Address,
        contender: Contender,
        effort: Effort,
        attempts: "dict[Contender, Attempt]",
    ) -> None:
        self.runner, self.address, self.contender, self.effort = runner, address, contender, effort
        self.on_emulator = not gives_latency(runner, contender.backend, contender.target)
        self.pinning = pinning_of(runner, contender)
        self.process = runner.process(contender.backend, effort.for_benchmarks)
        shared = dataclasses.replace(contender, threads=1)
        if shared not in attempts:
            attempts[shared] = runner.attempt(address, self.process, contender.precision, contender.target)
        self.attempt = attempts[shared]
        self.series = _Series(self._block)
        self.counted: dict[str, float] = {}
        self.fields: dict[str, Any] = {}
        self.notes: list[str] = []

    @property
    def right(self) -> bool:
        return self.attempt.results is not None and self.attempt.outcome.verdict in (Verdict.PASS, Verdict.DECLINED)

    @property
    def lowered(self) -> Lowered:
        assert self.attempt.lowered is not None
        return self.attempt.lowered

    @property
    def request(self) -> BlockRequest:
        seconds = self.effort.min_seconds / self.effort.rounds
        request = block_request(self.lowered, self.contender.threads, self.effort.warmup_seconds, seconds)
        return dataclasses.replace(request, cores=self.pinning.cores)

    def eager_series(self) -> _Series:
        def job() -> Block | None:
            seed, calls = self.runner.settings.seed, len(self.lowered.calls)
            return timing.block_of_eager(self.process, self.address, seed, calls, self.request).value_or(None)

        return _Series(job)

    def count(self) -> None:
        printed = self.process.call(partial(_lowering_counts, self.process.spec, self.attempt.log))
        self.counted |= printed.value_or({})
        if not printed.ok:
            self.notes.append(f"no counts from the lowering: {printed.why}")
        if self.contender.target == HOST:
            return
        device = self.runner.device(self.process, self.contender.target)
        if not device.target.emulator:
            return
        try:
            reply, each = counts.count_instructions(device.target.emulator, partial(device.execute_with, self.lowered))
        except counts.CannotCount as error:
            self.notes.append(f"no instruction count: {error}")
            return
        if not self._accepts(reply, reply.value_or(None)):
            return
        if len(each) == len(self.lowered.calls):
            self.counted["instructions"] = each[self.request.timed[-1]]
        else:
            self.notes.append("no instruction count: the runner does not mark its calls")

    def profile(self) -> None:
        if self.lowered.program.format != protocol.FORMAT:
            self.notes.append("no profile: only ExecuTorch's runtime writes an ETDump")
            return
        if len(Schedule.of(self.lowered.program).steps) > 1:
            self.notes.append("no profile: a call of this model runs several methods")
            return
        request, lowered, calls = self.request, dataclasses.replace(self.lowered, parts=[]), len(self.lowered.calls)
        passes = profiling.passes_to_profile(request, calls * min(figures.samples_of(self.series.blocks)))
        if self.contender.target == HOST:
            job = partial(profiling.record_on_host, self.process.spec, lowered, request, passes)
            reply = self.process.call(job)
        else:
            device = self.runner.device(self.process, self.contender.target)
            reply = device.profile(lowered, request.threads, passes, request.cores)
        if not reply.ok:
            self.notes.append(f"no profile: {reply.why}")
            return
        times = self.process.call(partial(profiling.operator_times, reply.value, calls, request.timed))
        self.fields["profile"] = times.value_or([])
        if not self.fields["profile"]:
            self.notes.append(f"no profile: {times.why or 'the runtime recorded no events'}")

    def conclude(self, eager: _Series | None, others: "Sequence[_Trial]") -> Measurement:
        contender, blocks = self.contender, self.series.blocks
        ran = self.address, contender.backend, contender.precision, self.attempt, contender.target
        record = self.runner.record(*ran, for_benchmarks=self.effort.for_benchmarks)
        metrics = record.metrics | {"threads": 1 if self.on_emulator else contender.threads}
        command = f"{record.command} --threads {contender.threads}" if contender.threads > 1 else record.command
        if (cores := self.runner.settings.cores) != FASTEST_CORES:
            command = f"{command} --cores {cores}"
        samples = None
        if self.right:
            size = sum(map(len, self.lowered.program.files.values()))
            metrics |= {} if self.address.given.program else {"lowering_s": self.lowered.seconds}
            metrics |= {"program_bytes": size} | self.counted
        if blocks:
            metrics |= self._figures(eager, self._baseline_among(others))
            samples = Timing(
                contender.threads, figures.samples_of(blocks), figures.samples_of(eager.blocks if eager else [])
            )
        fields = {"metrics": metrics, "notes": self.notes, "command": command, **self.fields}
        return record.model_copy(update=fields), samples

    def cost(self) -> dict[str, float]:
        if not (blocks := self.series.blocks):
            return self.counted
        return {"latency_ms": figures.latency(blocks)["latency_ms"], "noisy": bool(figures.noise(blocks))}

    def _figures(self, eager: _Series | None, baseline: _Series | None) -> dict[str, float]:
        blocks = self.series.blocks
        metrics, noise = figures.latency(blocks), figures.noise(blocks)
        if prompt_tokens := self.lowered.prompt_tokens:
            metrics |= figures.generation(blocks, prompt_tokens)
        if eager and eager.blocks:
            metrics["eager_ms"] = figures.latency(eager.blocks)["latency_ms"]
            metrics |= figures.speedup("speedup", blocks, eager.blocks)
            if not noise and (theirs := figures.noise(eager.blocks)):
                noise = f"eager PyTorch: {theirs}"
        elif eager:
            self.notes.append("eager PyTorch failed while it was timed")
        if baseline:
            metrics |= figures.speedup("portable_speedup", blocks, baseline.blocks)
        self.fields |= {
            "blocks": figures.for_comparison(blocks),
            "noise": noise,
            "cores": core_list(self.pinning.cores),
        }
        self.notes += self.pinning.notes
        return metrics | {"noisy": float(bool(noise))}

    def _baseline_among(self, others: "Sequence[_Trial]") -> _Series | None:
        wanted = dataclasses.replace(self.contender, backend=BASELINE_BACKEND, precision="fp32")
        found = (each.series for each in others if each.contender == wanted and each is not self)
        return next((series for series in found if series.blocks), None)

    def _block(self) -> Block | None:
        if self.contender.target == HOST:
            reply = timing.block_on_host(self.process, self.lowered, self.request)
        else:
            reply = self.runner.device(self.process, self.contender.target).time_block(self.lowered, self.request)
        given = reply.value.results_to_judge() if reply.ok else [None]
        return reply.value if all(self._accepts(reply, results) for results in given) else None

    def _accepts(self, reply: Reply[object], results: Results | None) -> bool:
        """Judges what a measured run gave. A failure becomes the contender's verdict."""
        attempt = judged(self.lowered, reply, results, self.process.limits)
        if attempt.outcome.verdict in (Verdict.PASS, Verdict.DECLINED):
            return True
        when = f"It was right at first, and failed while it was measured (threads: {self.contender.threads})."
        outcome = attempt.outcome.with_last_line(when)
        self.attempt = dataclasses.replace(attempt, outcome=outcome, cached=self.attempt.cached)
        return False


class _WrongTrial(_Trial):
    """Of a program that is known to give wrong results. It need only run."""

    @property
    def right(self) -> bool:
        return self.attempt.results is not None

    def _accepts(self, reply: Reply[object], results: Results | None) -> bool:
        return results is not None


def _lowering_counts(spec: BackendSpec, log: str) -> dict[str, float]:
    return adapter(spec).lowering_counts(log)
