"""The figures that every kind of report starts from."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC

from edge_cts.reference.tried_versions import untried
from edge_cts.reports.records import Record, Setup, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.timings import CONFIDENCE

ACCURACY_HEADINGS = "model", "on", "score, with its 95% interval", "loss"
STAND_IN = "On stand-in kernels, not the backend's"
_SQNR = "SQNR against float {:.1f} dB"
_MODELS_SHOWN = 10


def count_verdicts(records: Iterable[Record]) -> dict[str, Counter[Verdict]]:
    """By what ran. Checks of passes and lowerings are counted apart from executions."""
    counts: dict[str, Counter[Verdict]] = defaultdict(Counter)
    for record in records:
        name = f"{record.backend} passes" if record.is_check else record.variant
        counts[name + (" (emulated)" if record.emulated and not record.is_check else "")][record.verdict] += 1
    return dict(sorted(counts.items()))


def short_names(setups: Iterable[Setup]) -> dict[Setup, str]:
    """Without the backend, and without what goes without saying: the host alone, and options that never vary."""
    distinct = set(setups)
    only_host = all(setup.target in ("host", "") for setup in distinct)
    option_sets = Counter(backend for backend, _ in {(s.backend, s.options) for s in distinct if s.precision})
    return {
        setup: str(
            setup._replace(
                backend="",
                target="" if only_host else setup.target,
                options=setup.options if option_sets[setup.backend] > 1 else (),
            )
        )
        for setup in distinct
    }


def is_emulated(run: Run, record: Record) -> bool:
    target = run.targets.get(record.target or "")
    return record.emulated or bool(target and target.emulated)


def is_model(run: Run, record: Record) -> bool:
    """A whole model that was asked about. A random graph of `fuzz` has the tag too, but no command unless it fails."""
    tagged = record.of_model and record.command is not None
    given = record.kind == "execution" and all(options.get("models") for options in run.options_of(record))
    return (tagged or given) and not record.is_baseline


def is_only_faithful(record: Record) -> bool:
    """A quantized program that agrees with its quantized graph may still be useless, unless it meets a requirement.

    Of a model that arrives quantized, the loss is only that against its own graph.
    """
    vouched = record.meets_requirement and not record.arrived_quantized
    return record.verdict is Verdict.PASS and record.is_quantized and not vouched


def faithful_text(record: Record) -> str:
    """What such a pass says, and what it does not."""
    shown = "above the floor on SQNR" if record.by_accuracy else "faithful to its quantized graph"
    if not record.evaluation:
        return f"{shown}, and its accuracy is unknown"
    return f"{shown}, and {'its float model is unknown' if record.arrived_quantized else 'no --max-loss was stated'}"


def faithful_models(run: Run, records: Iterable[Record]) -> list[str]:
    """A line for each quantized model that passed, the lowest SQNR first."""
    found = [record for record in records if is_only_faithful(record) and is_model(run, record)]
    lines = []
    for record in sorted(found, key=lambda record: record.metrics.get("sqnr_db", math.inf)):
        sqnr = _filled({"sqnr_db": _SQNR}, record.metrics)
        lines.append("; ".join([f"{record.id} on {record.variant} is {faithful_text(record)}", *sqnr]) + ".")
    lines = list(dict.fromkeys(lines))
    rest = len(lines) - _MODELS_SHOWN
    return [*lines[:_MODELS_SHOWN], f"The same holds for {rest:,} more."] if rest > 0 else lines


def has_latency(run: Run, record: Record) -> bool:
    """An emulator's time is no latency, and nor is the time of a wrong result."""
    if record.verdict.failed or record.metrics.get("latency_ms", 0) <= 0:
        return False
    backend, target = run.backends.get(record.backend), run.targets.get(record.target or "")
    return not (target and target.emulated) and (not record.emulated or bool(backend and backend.native_kernels))


def has_own_latency(run: Run, record: Record) -> bool:
    """The time of stand-in kernels is a time, but not the backend's."""
    return has_latency(run, record) and not is_emulated(run, record)


def alerts(run: Run) -> list[str]:
    """Why records are missing."""
    incomplete = "The run is incomplete: it was stopped before its last case, or a shard or records are missing."
    return ([] if run.complete else [incomplete]) + [f"Warning: {warning}" for warning in run.warnings]


def conditions(run: Run) -> list[str]:
    """What is emulated, allowed or limited, and what was not run."""
    notes = []
    for name, info in run.backends.items():
        notes += [f"{name} is emulated: {info.emulation_note}"] if info.emulated else []
        notes += [f"{name} is allowed: {', '.join(info.allowances)}"] if info.allowances else []
        notes += [f"{name} declares the limits: {info.limits_text}"] if info.limits else []
    for name, target in run.targets.items():
        notes += [f"{name} is not one of our targets; {target.provider} provides it"] if target.provider else []
        notes += [f"{name} is emulated" + (f" by {target.emulator}" if target.emulator else "")] * target.emulated
        notes += [f"{name} is allowed: {', '.join(target.allowances)}"] if target.allowances else []
    return notes + untested(run)


def untested(run: Run) -> list[str]:
    """What the run left out, and versions that the suite has not been tried on."""
    return [f"Not run: {what}: {why}" for what, why in run.not_run.items()] + untried(run.versions)


def caveats(run: Run) -> list[str]:
    return alerts(run) + conditions(run)


def provenance(run: Run) -> str:
    started = run.started.astimezone(UTC) if run.started.tzinfo else run.started
    versions = [f"{name} {run.versions[name]}" for name in ("executorch", "torch") if name in run.versions]
    return ", ".join([f"{started:%Y-%m-%d %H:%M} UTC", *versions, f"edge-cts {run.suite_version}", f"seed {run.seed}"])


def latency_text(record: Record) -> str:
    metrics = record.metrics
    if "latency_ms" not in metrics:
        return ""
    text = f"{metrics['latency_ms']:.4g} ms"
    if {"latency_low_ms", "latency_high_ms"} <= metrics.keys():
        text += f" ({CONFIDENCE:.0%} interval {metrics['latency_low_ms']:.4g} to {metrics['latency_high_ms']:.4g})"
    text += f" against eager's {metrics['eager_ms']:.4g} ms" if "eager_ms" in metrics else ""
    notes = _filled({"speedup": "{:.2g}x its speed", "threads": "threads: {:.0f}"}, metrics)
    notes += ["on stand-in kernels, not the backend's own"] if record.emulated else []
    text += f" ({', '.join(notes)})" if notes else ""
    generation = _filled({"first_token_ms": "first token {:.0f} ms", "tokens_per_s": "{:.3g} tokens/s"}, metrics)
    return "; ".join(filter(None, (", ".join([text, *generation]), noise_text(record))))


def noise_text(record: Record) -> str:
    return f"noisy: {record.noise}" if record.noise else "noisy" * record.noisy


def cost_text(record: Record) -> str:
    """What an emulator can measure."""
    forms = {
        "instructions": "{:,.0f} instructions",
        "ddr_bytes": "{:,.0f} bytes of DDR traffic",
    }
    costs = ", ".join(_filled(forms, record.metrics))
    return costs and f"{costs}; not the latency of any device"


def accuracy_text(record: Record) -> str:
    found = record.evaluation
    return f"{found.scores_text}; loss {found.loss_text}" if found else ""


def accuracy_rows(records: Iterable[Record]) -> list[tuple[str, ...]]:
    """A benchmark has the same evaluation for each number of threads."""
    rows = (
        (record.id, record.variant + ", emulated" * record.emulated, found.scores_text, found.loss_text)
        for record in records
        if (found := record.evaluation)
    )
    return list(dict.fromkeys(rows))


def scope_notes(records: Iterable[Record]) -> list[str]:
    """What was judged, where that is not the whole model by the adapter's own flow."""
    notes = []
    for record in records:
        notes += [f"{record.id} is judged only in part. Left out: {record.left_out}"] if record.left_out else []
        notes += [f"{record.id} on {record.variant}: {record.flow}"] if record.flow else []
    return list(dict.fromkeys(notes))


def error_text(record: Record) -> str:
    forms = {
        "max_error": "largest {:.3g}",
        "relative_rms_error": "relative RMS {:.3g}",
        "bound_used": "{:.3g} of the bound",
        "sqnr_db": _SQNR,
    }
    return ", ".join(_filled(forms, record.metrics))


def _filled(forms: dict[str, str], metrics: dict[str, float]) -> list[str]:
    return [form.format(metrics[name]) for name, form in forms.items() if name in metrics]
