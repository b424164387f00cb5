"""Turns the --backend, --precision, --target and --backend-option of any command into what is run."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edge_cts.backends.registry import known_backends
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import HOST
from edge_cts.reference.precision import PRECISIONS
from edge_cts.reports.runs import BackendInfo


@dataclass(frozen=True)
class Selection:
    backends: dict[str, BackendInfo]
    pairs: list[tuple[str, str]]  # backend and precision
    not_run: dict[str, str]  # what is left out, and why


def split_commas(values: Iterable[str] | None) -> list[str]:
    """`--backend a,b --backend c` gives a, b and c."""
    return list(dict.fromkeys(word.strip() for value in values or () for word in value.split(",") if word.strip()))


def parse_backend_options(values: Iterable[str] | None) -> dict[str, str]:
    options = {}
    for value in values or ():
        key, equals, setting = value.partition("=")
        if not (key.strip() and equals):
            raise UsageError(f"--backend-option takes KEY=VALUE, not {value!r}")
        options[key.strip()] = setting.strip()
    return options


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
    for name in precisions:
        if name not in PRECISIONS:
            raise unknown("precision", name, PRECISIONS)
    for name in targets:
        if name != HOST:
            raise unknown("target", name, [HOST])


def select(runner: Runner, named: Sequence[str], precisions: Sequence[str]) -> Selection:
    """With no backend named, every one that can run; with no precision, each backend's first."""
    names = list(named or known_backends())
    not_run = {name: f"unavailable: {error}" for name, error in runner.probe(names).items()}
    if named and not_run:
        name, reason = next(iter(not_run.items()))
        raise UsageError(f"backend {name} is {reason}")
    backends = {name: runner.process(name).info for name in names if name not in not_run}
    accepted = {key for info in backends.values() for key in info.options}
    for key in runner.settings.backend_options.keys() - accepted:
        raise unknown("backend option", key, sorted(accepted))
    pairs = []
    for name, info in backends.items():
        for precision in precisions or info.precisions[:1]:
            if precision in info.precisions:
                pairs.append((name, precision))
            else:
                not_run[f"{name} {precision}"] = f"{name} has {', '.join(info.precisions)}"
    if not pairs:
        raise UsageError("nothing to run: " + "; ".join(f"{what}: {why}" for what, why in not_run.items()))
    return Selection(backends, pairs, not_run)
