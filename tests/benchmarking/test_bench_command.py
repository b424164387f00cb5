"""`edge-cts bench` on the real backends. What is asserted is which figures there are, and never how large a time is."""

import json
import subprocess
import sys

import pytest
from commands import edge_cts
from typer.testing import CliRunner

import tools
from edge_cts.cli import app
from edge_cts.conformance.errors import UsageError
from edge_cts.reports.runs import read_results

MODEL = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)

    def forward(self, x):
        return self.second(self.first(x).cumsum(0))

def build():
    return Net().eval(), (torch.randn(16, 64),)
"""
QEMU = "qemu-aarch64:cortex-a53"
TIMES = {"latency_ms", "latency_low_ms", "latency_high_ms", "load_ms", "first_call_ms", "noisy", "peak_memory_mb"}
COSTS = {"lowering_s", "program_bytes", "relative_rms_error"}
QUICK = "--rounds", 6, "--max-rounds", 6, "--min-time", 0.03, "--max-time", 600


def bench(folder, *options):
    (folder / "net.py").write_text(MODEL)
    done = edge_cts(folder, "bench", "net.py", "--results", "out", *QUICK, *options)
    assert done.returncode == 0, done.stdout + done.stderr
    _, records = read_results(folder / "out")
    return done.stdout, {(each.backend, each.target, each.metrics["threads"]): each for each in records}


def invoke(*arguments):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)])


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    return folder, *bench(folder, "--backend", "xnnpack,qnn", "--threads", "1,2", "--profile")


def test_a_model_is_measured_beside_eager_and_portable_at_each_thread_count(on_host):
    _, shown, records = on_host
    for threads in (1, 2):
        ours, portable = records["xnnpack", "host", threads], records["portable", "host", threads]
        assert (ours.kind, ours.verdict) == ("latency", "pass")
        assert set(ours.metrics) >= TIMES | COSTS | {"speedup_low", "portable_speedup_high"}
        assert len(ours.blocks.ms) == 6
        assert ours.metrics["speedup"] == pytest.approx(ours.metrics["eager_ms"] / ours.metrics["latency_ms"])
        ratio = portable.metrics["latency_ms"] / ours.metrics["latency_ms"]
        assert ours.metrics["portable_speedup"] == pytest.approx(ratio)
    assert ours.command == "edge-cts bench net.py --backend xnnpack --precision fp32 --threads 2"
    assert "eager fp32 host, 2 threads" in shown


def test_the_htp_emulator_gives_memory_traffic_and_no_time(on_host):
    _, shown, records = on_host
    metrics = records["qnn", "host", 1].metrics
    assert metrics["ddr_bytes"] > 2 * 64 * 64 * 2  # it must at least read the fp16 weights
    assert not [name for name in metrics if name.endswith("_ms") or "speedup" in name]
    assert ("qnn", "host", 2) not in records
    assert "counts, not latency" in shown


def test_the_profile_has_operators_inside_and_outside_the_delegate(on_host):
    _, shown, records = on_host
    rows = {row.operator: (row.delegated, row.calls) for row in records["xnnpack", "host", 1].profile}
    assert rows["cumsum.out"] == (False, 1)
    assert [row for name, row in rows.items() if name.startswith("Fully Connected")] == [(True, 2)]
    assert "outside any delegate" in shown


def test_pytest_benchmark_compares_the_json(on_host):
    folder, _, records = on_host
    entries = {each["param"]: each for each in json.loads((folder / "out/benchmarks.json").read_text())["benchmarks"]}
    assert set(entries) == {f"{who}-fp32-host-threads{n}" for who in ("xnnpack", "portable", "eager") for n in (1, 2)}
    median = entries["xnnpack-fp32-host-threads1"]["stats"]["median"]
    assert median * 1e3 == pytest.approx(records["xnnpack", "host", 1].metrics["latency_ms"])
    command = [sys.executable, "-m", "pytest_benchmark", "compare", "out/benchmarks.json"]
    table = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    assert "net[xnnpack-fp32-host-threads1]" in table


def test_compare_exits_with_1_on_a_slowdown(on_host, tmp_path):
    folder, _, records = on_host
    (tmp_path / "run.json").write_bytes((folder / "out/run.json").read_bytes())
    slower = [record.model_copy(deep=True) for record in records.values()]
    for record in (each for each in slower if each.backend == "xnnpack"):
        record.blocks.ms = [ms * 1e9 for ms in record.blocks.ms]  # beyond any noise
    (tmp_path / "results.jsonl").write_text("".join(record.model_dump_json() + "\n" for record in slower))
    statuses = [
        CliRunner().invoke(app, ["compare", str(folder / "out"), str(new)]) for new in (folder / "out", tmp_path)
    ]
    assert [status.exit_code for status in statuses] in ([0, 1], [3, 1])  # the machine may be busy


def test_a_device_is_timed_and_qemu_is_counted(tmp_path):
    tools.require(*tools.QEMU_AARCH64, "g++", "cc")
    again = f"{QEMU}?emulated"  # the same CPU by another name, and so a second count
    options = "--backend", "xnnpack", "--target", f"native,{QEMU},{again}", "--no-baselines", "--profile"
    (tmp_path / "net.py").write_text(MODEL)
    done = invoke(tmp_path / "net.py", "--results", tmp_path, "--in-process", *QUICK, *options)
    assert done.exit_code == 0, done.output
    records = {record.target: record for record in read_results(tmp_path)[1]}
    native, counted = records["native"], records[QEMU].metrics
    assert set(native.metrics) >= TIMES | COSTS
    assert "cumsum.out" in {row.operator for row in native.profile}
    products = 2 * 16 * 64 * 64
    assert products / 4 < counted["instructions"] < products  # NEON multiplies four at a time
    assert counted["instructions"] == records[again].metrics["instructions"]
    assert not [name for name in counted if name.endswith("_ms")]


def test_a_wrong_result_exits_with_1_and_resume_measures_only_what_is_missing(tmp_path):
    options = "--backend", "interpreting:Interpreting,unsteady:WrongLater", "--case", "latency/linear-512"
    options += "--in-process", "--results", tmp_path, "--rounds", 1, "--min-time", 0.01
    assert invoke(*options).exit_code == 1
    first, _ = (tmp_path / "results.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "results.jsonl").write_text(first)
    assert invoke(*options, "--resume").exit_code == 1
    kept, second = (tmp_path / "results.jsonl").read_text().splitlines(keepends=True)
    assert (kept, json.loads(second)["verdict"]) == (first, "wrong-result")
    assert "WrongLater" not in (tmp_path / "benchmarks.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--threads 0", "--threads takes"),
        ("--threads 1,many", "--threads takes"),
        ("--threads 100000", "--threads takes"),
        ("--min-time nan", "--min-time"),
        ("--min-time 5 --max-time 1", "--min-time"),
        ("--min-time inf", "--case-timeout"),
        ("--max-rounds 5", "--max-rounds"),
        ("--level all", "unknown level"),
        ("--case linear", "unknown workload"),
        ("absent.pt2", "no such file"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_starts(arguments, message):
    error = invoke(*arguments.split()).exception
    assert isinstance(error, UsageError)
    assert message in str(error)
