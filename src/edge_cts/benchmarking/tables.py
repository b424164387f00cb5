"""What `bench` prints of one model. Its own times, those of stand-in kernels, and counts never share a table."""

import math
from collections.abc import Callable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.summary import STAND_IN, accuracy_text, noise_text
from edge_cts.reports.terminal import plain, print_record
from edge_cts.reports.timings import CONFIDENCE

Metrics = Mapping[str, float]
Column = Callable[[Metrics], str]
_PROFILE_ROWS = 12


def _number(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}" if value > 0 else "0"


def _figure(name: str, form: Callable[[float], str] = _number) -> Column:
    return lambda metrics: form(metrics[name]) if name in metrics else ""


def _with_interval(name: str, low: str, high: str, unit: str = "") -> Column:
    def cell(metrics: Metrics) -> str:
        interval = f"\n{_number(metrics[low])}-{_number(metrics[high])}" if low in metrics else ""
        return f"{_number(metrics[name])}{unit}{interval}" if name in metrics else ""

    return cell


_SPEED = {
    "p50 ms": _with_interval("latency_ms", "latency_low_ms", "latency_high_ms"),
    "p90": _figure("p90_ms"),
    "p99": _figure("p99_ms"),
    "speed over\neager": _with_interval("speedup", "speedup_low", "speedup_high", "x"),
    "speed over\nportable": _with_interval("portable_speedup", "portable_speedup_low", "portable_speedup_high", "x"),
}
_GENERATION = {
    "prompt\ntokens": _figure("prompt_tokens", "{:.0f}".format),
    "first\ntoken ms": _with_interval("first_token_ms", "first_token_low_ms", "first_token_high_ms"),
    "tokens\na second": _with_interval("tokens_per_s", "tokens_per_s_low", "tokens_per_s_high"),
}
_COUNTS = {
    "instructions\nin a call": _figure("instructions", "{:,.0f}".format),
    "planned DDR\nbytes in a call": _figure("ddr_bytes", "{:,.0f}".format),
}
_COSTS = {
    "lower\ns": _figure("lowering_s"),
    "size\nkB": _figure("program_bytes", lambda size: _number(size / 1000)),
    "load\nms": _figure("load_ms"),
    "first\ncall ms": _figure("first_call_ms"),
    "peak\nMB": _figure("peak_memory_mb", "{:.1f}".format),
    "RMS\nerror": _figure("relative_rms_error", "{:.1e}".format),
    "SQNR\ndB": _figure("sqnr_db", "{:.1f}".format),
}


def print_measurements(console: Console, records: Sequence[Record]) -> None:
    """`records` are those of one model."""
    measured = [record for record in records if "program_bytes" in record.metrics]
    timed = [record for record in measured if "latency_ms" in record.metrics]
    rows = {_labelled(record): record.metrics for record in timed if not record.emulated}
    for record in timed:
        if "eager_ms" in record.metrics:
            rows[f"eager fp32 host{_threads(record)}"] = {"latency_ms": record.metrics["eager_ms"]}
    stand_ins = {_labelled(record): record.metrics for record in timed if record.emulated}
    console.print(plain(f"\n{records[0].id}", "bold"), soft_wrap=True)
    for what, columns in (("latency", _SPEED), ("generation", _GENERATION)):
        _print_table(console, f"{what}, with {CONFIDENCE:.0%} intervals", columns, rows)
        _print_table(console, STAND_IN, columns, stand_ins)
    emulated = {_name(record): record.metrics for record in measured if record not in timed}
    _print_table(console, "emulated: counts, not latency", _COUNTS, emulated)
    _print_table(console, "costs and accuracy", _COSTS, {_name(record): record.metrics for record in measured})

    for variant, accuracy in {record.variant: accuracy_text(record) for record in measured}.items():
        if accuracy:
            console.print(plain(f"{variant}: {accuracy}"), soft_wrap=True)
    for record in measured:
        remarks = [*record.notes]
        remarks += [noise_text(record)] if record.noise else []
        remarks += [f"declined: {record.headline}"] if record.verdict is Verdict.DECLINED else []
        remarks += ["emulated, so it has no latency"] if record not in timed else []
        if remarks:
            console.print(plain(f"{_name(record)}: {'; '.join(remarks)}", "yellow"), soft_wrap=True)
    for record in records:
        if "program_bytes" not in record.metrics:
            print_record(console, record, advise=True)
        elif record.profile:
            _print_profile(console, record)


def _name(record: Record) -> str:
    return record.variant + _threads(record)


def _labelled(record: Record) -> str:
    return _name(record) + ", noisy" * record.noisy


def _threads(record: Record) -> str:
    return f", {record.threads} threads" if record.threads != 1 else ""


def _print_table(console: Console, heading: str, columns: Mapping[str, Column], rows: Mapping[str, Metrics]) -> None:
    """Columns and rows that would be empty are left out."""
    filled = {title: cell for title, cell in columns.items() if any(map(cell, rows.values()))}
    if not filled:
        return
    table = _table(heading, list(filled))
    for name, metrics in rows.items():
        if any(cells := [cell(metrics) for cell in filled.values()]):
            table.add_row(plain(name), *cells)
    console.print(table)


def _print_profile(console: Console, record: Record) -> None:
    rows = record.profile
    total = sum(row.ms for row in rows)
    outside = sum(row.ms for row in rows if not row.delegated)
    table = _table(f"profile of {_name(record)}", ["where", "calls", "ms", "share"])
    for row in rows[:_PROFILE_ROWS]:
        where = "delegate" if row.delegated else "outside"
        table.add_row(plain(row.operator), where, str(row.calls), f"{row.ms:.3f}", f"{row.ms / total:.0%}")
    if rest := rows[_PROFILE_ROWS:]:
        ms = sum(row.ms for row in rest)
        table.add_row(f"{len(rest)} others", "", str(sum(row.calls for row in rest)), f"{ms:.3f}", f"{ms / total:.0%}")
    console.print(table)
    console.print(f"{outside / total:.0%} of the profiled {_number(total)} ms is spent outside any delegate.")


def _table(heading: str, titles: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(plain(heading), overflow="fold")
    for title in titles:
        table.add_column(title, justify="right", no_wrap=True)
    return table
