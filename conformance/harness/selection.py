"""Turns the options of any command into settings, and into what is run."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edge_cts.backends.base import Unavailable
from edge_cts.backends.registry import all_built_in, default_backends, known_backends, spelled
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.devices import named_target
from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.program_choice import choose
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import FASTEST_CORES, HOST, Settings, parse_cores
from edge_cts.conformance.models.given import Given
from edge_cts.reference.precision import PRECISIONS
from edge_cts.reports.runs import BackendInfo, Options, TargetInfo

Names = Sequence[str] | str | None  # an option that takes only one name gives a str
_NEED_A_LOWERING = ("diagnose", "explain", "after_pass", "save_program")


@dataclass(frozen=True)
class Selection:
    backends: dict[str, BackendInfo]
    pairs: list[tuple[str, str]]  # backend and precision
    not_run: dict[str, str]  # what is left out, and why
    targets: dict[str, TargetInfo]
    triples: list[tuple[str, str, str]]  # each pair, with each target that it fits

    def targets_of(self, backend: str) -> list[str]:
        return list(dict.fromkeys(target for name, _, target in self.triples if name == backend))


@dataclass(frozen=True)
class Request:
    """What the options that commands share ask for."""

    backends: Sequence[str]
    precisions: Sequence[str]
    targets: Sequence[str]
    settings: Settings
    given: Given
    results: Path | None = None
    resume: bool = False

    @property
    def options(self) -> Options:
        return {"backend": list(self.backends), "precision": list(self.precisions), "target": list(self.targets)}

    def select(self, runner: Runner) -> Selection:
        backends, precisions = self.backends, self.precisions
        if self.given.program:
            backends, precisions = choose(runner, self.given, backends, precisions)
        return select(runner, backends, precisions, self.targets)


def parse_request(
    *,
    backend: Names = None,
    precision: Names = None,
    target: Names = None,
    runner: Sequence[str] | None = None,
    backend_option: Sequence[str] | None = None,
    seed: int = 0,
    case_timeout: float = Limits.seconds,
    case_memory: int = Limits.megabytes,
    cores: str = FASTEST_CORES,
    in_process: bool = False,
    save_failures: Path | None = None,
    after_pass: str | None = None,
    no_cache: bool = True,
    lift_limits: bool = False,
    results: Path | None = None,
    resume: bool = False,
    models: Sequence[str] | None = None,
    program: str | None = None,
    weights: Sequence[str] | None = None,
    data: str | None = None,
    max_loss: float | None = None,
    imports: Sequence[str] | None = None,
    **of_one_command: object,
) -> Request:
    """Takes all of a command's options by name. A default is for the commands that lack that option."""
    backends = list(dict.fromkeys(map(spelled, _names("--backend", backend))))
    precisions = list(dict.fromkeys(map(str.lower, _names("--precision", precision))))
    targets = _names("--target", target)
    check_names(backends, precisions, targets)
    settings = Settings(
        seed=seed,
        backend_options=parse_backend_options(backend_option),
        limits=Limits(case_timeout, case_memory),
        cores=parse_cores(cores),
        in_process=in_process,
        save_failures=save_failures,
        after_pass=after_pass,
        use_cache=not no_cache,
        runners=parse_runners(runner, targets),
        imports=tuple(imports or ()),
        lift_limits=lift_limits,
    )
    # A shell leaves the tilde of --program=~/FILE as it is.
    program, weights = program and os.path.expanduser(program), list(map(os.path.expanduser, weights or ()))  # noqa: PTH111
    given = Given(program, tuple(weights), data, max_loss, tuple(imports or ()))
    _check_program(given, models or (), {"after_pass": after_pass, **of_one_command})
    return Request(backends, precisions, targets, settings, given, results, resume)


def _check_program(given: Given, models: Sequence[str], others: Mapping[str, object]) -> None:
    if given.program is None:
        if given.weights:
            raise UsageError("--weights are those of a program, so they need --program FILE.pte")
        return
    for option, name in (("--program", given.program), *(("--weights", each) for each in given.weights)):
        if not Path(name).is_file():
            raise UsageError(f"{option} {name}: {'it is a folder' if name and Path(name).is_dir() else 'no such file'}")
    if len(set(models)) != 1 or others.get("case"):
        raise UsageError("--program is judged against the one MODEL that it was made from; name that, and no other")
    for name in _NEED_A_LOWERING:
        if others.get(name):
            raise UsageError(f"--{name.replace('_', '-')} needs the suite to lower the model, so leave out --program")


def split_commas(values: Iterable[str] | None) -> list[str]:
    """`--backend a,b --backend c` gives a, b and c."""
    return list(dict.fromkeys(word.strip() for value in values or () for word in value.split(",") if word.strip()))


def _names(option: str, given: Names) -> list[str]:
    if not isinstance(given, str):
        return split_commas(given)
    if len(names := split_commas([given])) != 1:
        raise UsageError(f"{option} takes one name here, not {given!r}")
    return names


def parse_backend_options(values: Iterable[str] | None) -> dict[str, str]:
    options = {}
    for value in values or ():
        key, equals, setting = value.partition("=")
        if not (key.strip() and equals):
            raise UsageError(f"--backend-option takes KEY=VALUE, not {value!r}")
        options[key.strip()] = setting.strip()
    return options


def parse_runners(values: Iterable[str] | None, targets: Sequence[str]) -> dict[str, Path]:
    """By target. `--runner PATH` is for every target but the host, and `--runner TARGET=PATH` for one."""
    devices = [target for target in targets if target != HOST]
    shared: list[str] = []
    own: dict[str, str] = {}
    for value in dict.fromkeys(values or ()):
        if target := max((each for each in devices if value.startswith(f"{each}=")), key=len, default=None):
            own[target] = value.removeprefix(f"{target}=")
        else:
            shared.append(value)
    if shared and not devices:
        raise UsageError("--runner needs a --target other than host; `--target native` runs it on this machine")
    if len(shared) > 1:
        raise UsageError("--runner is given more than once; say which target each is for, as --runner TARGET=PATH")
    paths = {target: path for path in shared for target in devices} | own
    return {target: Path(path).expanduser() for target, path in paths.items()}


def parse_shard(text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text or "1/1")
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {text!r}")
    return int(match[1]), int(match[2])


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    choices = list(known)
    close = difflib.get_close_matches(name.lower(), choices, n=3)
    listing = f"choose from {', '.join(choices)}" if len(choices) <= 12 else f"did you mean {' or '.join(close)}?"
    return UsageError(f"unknown {kind} {name!r}" + (f"; {listing}" if close or 0 < len(choices) <= 12 else ""))


def check_names(backends: Sequence[str], precisions: Sequence[str], targets: Sequence[str]) -> None:
    """What can be refused before any backend has started."""
    for name in backends:
        if ":" not in name and name not in known_backends():
            raise unknown("backend", name, [*known_backends(), "module:Class"])
    if all_built_in(backends or known_backends()):  # Another adapter may declare precisions of its own.
        _check_precisions(precisions, [])
    for name in targets:
        if name != HOST:
            named_target(name)


def _check_precisions(names: Sequence[str], backends: Iterable[BackendInfo]) -> None:
    known = [*PRECISIONS, *(row.name for info in backends for row in info.own_precisions)]
    for name in names:
        if name not in known:
            raise unknown("precision", name, known)


def select(runner: Runner, named: Sequence[str], precisions: Sequence[str], targets: Sequence[str] = ()) -> Selection:
    """With no backend named, every one that can run; with no precision, each one's first; with no target, the host."""
    names, targets = list(named or default_backends()), targets or [HOST]
    for target in targets:
        runner.target_info(target)  # a target that is unavailable is refused before the backends start
    not_run = {name: f"unavailable: {error}" for name, error in runner.probe(names).items()}
    if named and not_run:
        name, reason = next(iter(not_run.items()))
        raise UsageError(f"backend {name} is {reason}")
    backends = {name: runner.process(name).info for name in names if name not in not_run}
    _check_precisions(precisions, backends.values())
    accepted = {key for info in backends.values() for key in info.options}
    for key in runner.settings.backend_options.keys() - accepted:
        raise unknown("backend option", key, sorted(accepted))
    triples = []
    for name, info in backends.items():
        wanted = precisions or info.precisions[:1]
        lacking = [precision for precision in wanted if precision not in info.precisions]
        not_run |= {f"{name} {precision}": f"{name} has {', '.join(info.precisions)}" for precision in lacking}
        if len(lacking) == len(wanted):
            continue
        fitting = [target for target in targets if _fits(runner, name, target, bool(named), not_run)]
        triples += [(name, precision, target) for precision in wanted if precision not in lacking for target in fitting]
        if info.emulated and fitting and not any(runner.emulated(runner.process(name), each) for each in fitting):
            backends[name] = info.model_copy(update={"emulated": False, "emulation_note": ""})
    if not triples:
        raise UsageError("nothing to run: " + "; ".join(f"{what}: {why}" for what, why in not_run.items()))
    pairs = list(dict.fromkeys((name, precision) for name, precision, _ in triples))
    return Selection(backends, pairs, not_run, {target: runner.target_info(target) for target in targets}, triples)


def _fits(runner: Runner, backend: str, target: str, named: bool, not_run: dict[str, str]) -> bool:
    """If not, `not_run` is told why."""
    try:
        if runner.fits(runner.process(backend), target):
            return True
        reason = f"the programs of {backend} do not run on such a target"
    except Unavailable as error:
        reason = f"unavailable: {error}"
        if named:
            raise UsageError(f"backend {backend} on {target} is {reason}") from error
    not_run[f"{backend} on {target}"] = reason
    return False
