"""Whatever a backend does costs one case."""

import base64
import gzip
import json
import re
import signal
import subprocess
import time

import psutil
import pytest
from commands import command_line, edge_cts, environment, records_in

from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.known_defects.expectations import read_expectations
from edge_cts.reports.runs import read_results

VERDICTS = {
    "abs/plain": "load-error",
    "ceil/plain": "crash",
    "cos/plain": "crash",
    "exp/plain": "crash",
    "floor/plain": "lowering-error",
    "log/plain": "run-error",
    "neg/plain": "declined",
    "relu/plain": "pass",
    "sin/plain": "crash",
    "sqrt/plain": "wrong-result",
}
UNRULY = "run", "--backend", "misbehaving:Unruly", "--case-memory", 1500, "--case", ",".join(VERDICTS)
# One worker runs them all, so that the run below is made once.
pytestmark = pytest.mark.xdist_group("isolation")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unruly")
    run = edge_cts(
        folder, *UNRULY, "--results", "serial", "--save-failures", "saved", "--write-expectations", "known.toml"
    )
    assert run.returncode == 1, run.stdout + run.stderr
    return folder


def test_each_misdeed_gets_its_verdict_and_the_run_goes_on(folder):
    records = records_in(folder / "serial")
    assert {name: record["verdict"] for name, record in records.items()} == VERDICTS
    assert "SIGSEGV while running" in records["sin/plain"]["detail"]
    assert "SIGABRT while lowering" in records["ceil/plain"]["detail"]
    assert "exited with status 0" in records["cos/plain"]["detail"]
    assert "more than 1500 MB" in records["exp/plain"]["detail"]
    assert records["ceil/plain"]["ops"] == ["aten.ceil.default"]
    assert json.loads((folder / "serial/run.json").read_text())["complete"]


def test_native_output_reaches_the_record_and_stays_text_in_the_report(folder):
    assert "kernel says: <b>about to fall</b>" in records_in(folder / "serial")["sin/plain"]["detail"]
    page = (folder / "serial/report.html").read_text(encoding="utf-8")
    logs = gzip.decompress(base64.b64decode(re.search(r'"logs":"([^"]+)"', page)[1])).decode()
    assert "kernel says: <b>about to fall" in logs and "<b>about" not in page


def test_a_wrong_result_says_where_and_how_to_repeat_it(folder):
    record = records_in(folder / "serial")["sqrt/plain"]
    for words in ("output 0", "120 of 120 elements", "got", "expected", "bound", "Delegated: aten.sqrt.default"):
        assert words in record["detail"]
    assert record["blame"] == "backend"
    again = edge_cts(folder, *record["command"].split()[1:], "--in-process", "--results", "again")
    assert again.returncode == 1
    assert records_in(folder / "again") == {"sqrt/plain": record}


def test_failures_are_saved(folder):
    (saved,) = (folder / "saved").glob("*/sqrt~plain")
    names = {"model.pt2", "inputs.pt", "outputs.npz", "expected.npz", "log.txt", "record.json"}
    assert {path.name for path in saved.iterdir()} == names


def test_two_workers_give_the_same_records_and_drafted_expectations_make_them_green(folder):
    stale = '[[defect]]\ncause = "mended"\nbackend = "misbehaving:Unruly"\nverdict = "crash"\ncases = ["relu/*"]\n'
    (folder / "stale.toml").write_text(stale)
    run = edge_cts(
        folder, *UNRULY, "-n", 2, "--results", "two", "--expectations", "known.toml", "--expectations", "stale.toml"
    )
    assert run.returncode == 0, run.stdout
    assert "Known defect mended no longer fails on relu/plain" in run.stdout

    def comparable(name):
        # A dying process prints addresses.
        return {
            r.id: (r.model_dump(exclude={"detail", "known_defect"}), r.headline) for r in read_results(folder / name)[1]
        }

    assert comparable("two") == comparable("serial")
    causes = {defect.cause for defect in read_expectations(folder / "known.toml")}
    assert {record.known_defect for record in read_results(folder / "two")[1] if record.verdict.failed} == causes


def gone(pids):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return not any(map(alive, pids))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_keeps_its_records_and_leaves_no_process(tmp_path, stop):
    report = tmp_path / "pids"
    command = command_line(
        "run", "--backend", "misbehaving:Unruly", "--case", "relu/plain,tanh/plain", "--results", "r"
    )
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment(tmp_path) | {"HANGING_PIDS": str(report)},
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    ) as run:
        while not (report.exists() and report.read_text().endswith("\n")):
            assert run.poll() is None
            time.sleep(0.1)
        run.send_signal(stop)
    assert gone(list(map(int, report.read_text().split())))
    described, records = read_results(tmp_path / "r")
    assert ([record.id for record in records], described.complete) == (["relu/plain"], False)


def test_a_hang_is_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setenv("HANGING_PIDS", str(tmp_path / "pids"))
    with Runner(Settings()) as runner:
        process = runner.process("misbehaving:Unruly")
        lowered = process.lower([Address("tanh/plain")], "fp32", seed=0)
        # Only now, so that a busy machine cannot overrun while lowering.
        runner.settings = Settings(limits=Limits(seconds=5))
        process.lower, process.limits = lambda *request: lowered, runner.settings.limits
        record = runner.run(Address("tanh/plain"), "misbehaving:Unruly", "fp32")
    assert (record.verdict, record.headline) == ("timeout", "no answer within 5 s while running")


def test_an_adapter_that_dies_while_warming_up_still_gets_verdicts():
    with Runner(Settings()) as runner:
        assert runner.run(Address("relu/plain"), "misbehaving:AlwaysCrashes", "fp32").verdict == "crash"


def test_an_adapter_may_ask_for_spawn():
    with Runner(Settings()) as runner:
        assert runner.run(Address("sqrt/plain"), "misbehaving:Spawned", "fp32").verdict == "wrong-result"
