"""How far a backend's records reach, and on what terms they were judged."""

from collections.abc import Collection, Iterable, Iterator

from edge_cts.reports.records import Record
from edge_cts.reports.runs import BackendInfo, Options, Run
from edge_cts.reports.text import counted

DECLARED_LIMITS = "Declared limits"
_WITHOUT_A_LEVEL = "models", "case", "profiles"


def extent(run: Run, backend: str, records: Collection[Record]) -> dict[str, str]:
    """The level, and the backend's precisions at which no program ran. `records` are that backend's."""
    info = run.backends.get(backend, BackendInfo(precisions=[]))
    executed = [record for record in records if record.kind == "execution"]
    one_of_each = {record.setup: record for record in executed or records}
    ran = {record.precision for record in records if not record.is_check}
    cut = {record.precision for record in one_of_each.values() if executed and _has_only_the_core(info, record)}
    level = _listed(_level(each) for setup in sorted(one_of_each) for each in run.options_of(one_of_each[setup]))
    if "standard" in level and cut:
        level += ", with only its core cases" + (f" at {_listed(sorted(map(str, cut)))}" if cut != ran else "")
    return _filled({"Level": level, "Not run at": _listed(each for each in info.precisions if each not in ran)})


def terms(run: Run, backend: str, records: Collection[Record]) -> dict[str, str]:
    """What the adapter and the targets of its records declare."""
    info = run.backends.get(backend, BackendInfo(precisions=[]))
    used = {record.target for record in records}
    targets = {name: target for name, target in run.targets.items() if name in used}
    allowed = [*info.allowances, *(f"{each} (on {name})" for name, t in targets.items() for each in t.allowances)]
    emulated = [info.emulation_note] * info.emulated
    emulated += [f"{name} runs on {t.emulator or 'an emulator'}." for name, t in targets.items() if t.emulated]
    beyond = sum(bool(record.beyond_limits) for record in records)
    limits = info.limits_text + f"; {counted(beyond, 'case')} declined as beyond them" * bool(beyond)
    return _filled({DECLARED_LIMITS: limits, "Allowed": _listed(allowed), "Emulated": " ".join(emulated).strip()})


def changed_limits(old: Run, new: Run) -> Iterator[str]:
    for name, info in new.backends.items():
        if name in old.backends and (earlier := old.backends[name].limits_text) != info.limits_text:
            yield f"declared limits of {name}: {earlier or 'none'} -> {info.limits_text or 'none'}"


def _level(options: Options) -> str:
    return "" if any(map(options.get, _WITHOUT_A_LEVEL)) else options.get("level", "")


def _has_only_the_core(info: BackendInfo, record: Record) -> bool:
    return info.slow_to_lower or bool(record.precision_row and record.precision_row.quantized)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(filter(None, dict.fromkeys(names)))


def _filled(facts: dict[str, str]) -> dict[str, str]:
    return {label: text for label, text in facts.items() if text}
