"""The figures that every kind of report starts from."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run


def count_verdicts(records: Iterable[Record]) -> dict[str, Counter[Verdict]]:
    """By what ran. Checks of passes and lowerings are counted apart from executions."""
    counts: dict[str, Counter[Verdict]] = defaultdict(Counter)
    for record in records:
        of_a_pass = record.kind in ("pass", "lowering")
        name = f"{record.backend} passes" if of_a_pass else record.variant
        counts[name + (" (emulated)" if record.emulated and not of_a_pass else "")][record.verdict] += 1
    return dict(sorted(counts.items()))


def caveats(run: Run) -> list[str]:
    """What is emulated, what is allowed, and what was not run."""
    notes = (
        [] if run.complete else ["The run is incomplete: it was stopped before its last case, or a shard is missing."]
    )
    for name, info in run.backends.items():
        notes += [f"{name} is emulated: {info.emulation_note}"] if info.emulated else []
        notes += [f"{name} is allowed: {', '.join(info.allowances)}"] if info.allowances else []
    return notes + [f"Not run: {what}: {why}" for what, why in run.not_run.items()]


def latency_text(record: Record) -> str:
    metrics = record.metrics
    if "emulated_ms" in metrics:
        return f"{metrics['emulated_ms']:.4g} ms, emulated: not the latency of any device"
    if "latency_ms" not in metrics:
        return ""
    times = f"{metrics['latency_ms']:.4g} ms against eager's {metrics['eager_ms']:.4g} ms"
    return f"{times} ({metrics['speedup']:.2g}x its speed, threads: {metrics['threads']:.0f})"


def error_text(record: Record) -> str:
    forms = {
        "max_error": "largest {:.3g}",
        "relative_rms_error": "relative RMS {:.3g}",
        "bound_used": "{:.3g} of the bound",
        "sqnr_db": "SQNR against float {:.1f} dB",
    }
    return ", ".join(form.format(record.metrics[name]) for name, form in forms.items() if name in record.metrics)
