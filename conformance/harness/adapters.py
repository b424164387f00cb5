"""Adapters live in child processes. The controller holds a name for one, and a description of it."""

import functools
import importlib.metadata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from edge_cts.backends import registry
from edge_cts.backends.base import Backend, ExportSetting, Limit, Platform, TargetNeeds
from edge_cts.backends.folding import fold_first
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.libraries import load_libraries
from edge_cts.reference.arithmetic import Arithmetic
from edge_cts.reference.precision import PRECISIONS, Allowance, Precision
from edge_cts.reports.runs import BackendInfo


@dataclass(frozen=True)
class BackendSpec:
    name: str
    options: tuple[tuple[str, str], ...] = ()
    after_pass: str | None = None  # a constant folding that is applied before delegation
    allowances: tuple[Allowance, ...] = ()  # a target's, beyond the adapter's own
    imports: tuple[str, ...] = ()  # what defines custom operators, and their kernels
    lift_limits: bool = False


@functools.cache
def adapter(spec: BackendSpec) -> Backend:
    """Built once in a fork server, and inherited by its children."""
    backend = _unprepared(spec)
    try:
        backend.prepare()
        backend.set_threads(1)
        if spec.after_pass:
            fold_first(backend, spec.after_pass)
    except ValueError as error:
        if not (spec.options or spec.after_pass):
            raise  # With nothing given, it is no bad option, and its traceback is wanted.
        raise UsageError(f"backend {spec.name}: {error}") from error
    load_libraries(spec.imports)
    return backend


def adapter_named(name: str) -> Backend:
    """With its default options, for a script."""
    return adapter(BackendSpec(name))


def describe(spec: BackendSpec) -> BackendInfo:
    backend = _unprepared(replace(spec, lift_limits=False))
    _check_precisions(backend, spec)
    if backend.start_method == "fork":
        adapter(spec)
    distributions = (next(iter(importlib.metadata.distributions(name=name)), None) for name in backend.packages)
    return BackendInfo(
        precisions=list(backend.precisions),
        own_precisions=list(backend.own_precisions),
        options=backend.options,
        benchmark_options=dict(backend.benchmark_options),
        allowances=sorted(backend.allowances),
        limits=sorted(backend.limits),
        limits_lifted=spec.lift_limits and bool(backend.limits),
        versions={name: found.version for name, found in zip(backend.packages, distributions, strict=True) if found},
        emulated=backend.emulated,
        emulation_note=backend.emulation_note,
        native_kernels=backend.native_kernels,
        start_method=backend.start_method,
        fallback=backend.fallback,
        delegates=backend.delegates,
        no_kernel_message=backend.no_kernel_message,
        slow_to_lower=backend.slow_to_lower,
        packs=backend.packs,
        cacheable=backend.cacheable,
        catalogue_settings=sorted(backend.catalogue_settings),
    )


def load_adapter(spec: BackendSpec) -> None:
    adapter(spec)


def needs_of(spec: BackendSpec, platform: Platform) -> TargetNeeds | None:
    return adapter(spec).target_needs(platform)


def arithmetic_of(backend: Backend, precision: str) -> Arithmetic:
    return Arithmetic.at(backend.precision_row(precision), backend.allowances)


def _unprepared(spec: BackendSpec) -> Backend:
    try:
        backend = registry.create(spec.name, dict(spec.options))
    except (ValueError, TypeError) as error:
        raise UsageError(f"backend {spec.name}: {error}") from error
    allowances = _among(Allowance, "allowances", backend, spec)
    vars(backend)["allowances"] = allowances | frozenset(spec.allowances)
    limits = _among(Limit, "limits", backend, spec)
    vars(backend)["limits"] = frozenset() if spec.lift_limits else limits
    vars(backend)["catalogue_settings"] = _among(ExportSetting, "catalogue_settings", backend, spec)
    return backend


def _check_precisions(backend: Backend, spec: BackendSpec) -> None:
    rows = backend.own_precisions
    if not (isinstance(rows, Sequence) and all(isinstance(row, Precision) for row in rows)):
        raise UsageError(f"backend {spec.name}: own_precisions must be a tuple of Precision rows, not {rows!r}")
    if redefined := [row.name for row in rows if PRECISIONS.get(row.name, row) != row]:
        raise UsageError(f"backend {spec.name} redefines the precision {redefined[0]}; give its own another name")
    known = [*PRECISIONS, *(row.name for row in rows)]
    if unknown := [name for name in backend.precisions if name not in known]:
        advice = f"known are {', '.join(known)}, and own_precisions declares others"
        raise UsageError(f"backend {spec.name} lists the precision {unknown[0]}; {advice}")


def _among(known: type[StrEnum], attribute: str, backend: Backend, spec: BackendSpec) -> frozenset[StrEnum]:
    """What an adapter declares from a closed list. Anything else would be recorded as if it had been heeded."""
    declared, choices = getattr(backend, attribute), ", ".join(known)
    if isinstance(declared, str) or not isinstance(declared, Collection):
        raise UsageError(f"backend {spec.name}: {attribute} must be a set, not {declared!r}; it may hold {choices}")
    if unknown := sorted(repr(each) for each in declared if each not in list(known)):
        raise UsageError(f"backend {spec.name} has {unknown[0]} among its {attribute}; known are {choices}")
    return frozenset(map(known, declared))
