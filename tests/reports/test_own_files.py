"""Nothing of another's is moved or replaced, two runs never share a folder, and a full disk loses nothing."""

import contextlib
import resource
import shutil
import subprocess
import sys

import pytest
from commands import command_line
from results import FORMAT_1, a_record, a_run, call, store

from edge_cts.benchmarking.benchmark_json import write_benchmarks
from edge_cts.conformance.harness.saving import save_failure
from edge_cts.reports.own_files import CannotWrite
from edge_cts.reports.runs import read_results
from edge_cts.reports.writing import ResultsWriter, holding

FORMATS = "html", "markdown", "junit", "csv", "json"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("format", FORMATS)
def test_a_report_replaces_only_an_empty_file_or_its_like(tmp_path, capsys, format):
    (tmp_path / "model.py").write_text("def build(): ...")
    (tmp_path / "link").symlink_to("model.py")
    (tmp_path / "page.html").write_text("<!doctype html><title>edge-cts, as we use it</title>")
    shutil.copy(FORMAT_1.parents[1] / "certification" / "format-1.zip", tmp_path)
    for other in set(FORMATS) - {format}:
        call(capsys, "report", FORMAT_1, "--format", other, "--output", tmp_path / other)
    before = contents(tmp_path)
    for name in before:
        result = call(capsys, "report", FORMAT_1, "--format", format, "--output", tmp_path / name)
        assert (result.status, result.err.count("\n")) == (2, 1) and f"{name} exists" in result.err
    assert len(before) == 8 and contents(tmp_path) == before

    (own := tmp_path / "own").touch()
    assert call(capsys, "report", FORMAT_1, "--format", format, "--output", own).status == 1
    newer = store(tmp_path / "newer", [a_record(backend="newer")])
    assert call(capsys, "report", newer, "--format", format, "--output", own).status == 0
    assert b"newer" in own.read_bytes()


@pytest.mark.parametrize("name", ["run.json", "results.jsonl", "report.html"])
def test_a_folder_with_anothers_file_of_our_name_is_refused(tmp_path, name):
    folder = store(tmp_path / "run", [a_record()])
    (folder / name).write_text('{"id": 1, "accuracy": 0.9}\n')
    before = contents(folder)
    with pytest.raises(CannotWrite, match=f"{name} exists"):
        ResultsWriter(folder, a_run())
    assert contents(folder) == before


def test_only_our_files_are_set_aside(tmp_path):
    folder = store(tmp_path / "run", [a_record()])
    theirs = {"benchmarks.json": '{"benchmarks": []}', "run.json.new": "notes", "previous": "more notes"}
    for name, text in theirs.items():
        (folder / name).write_text(text)
    ResultsWriter(folder, a_run()).close(complete=True)
    assert {name: (folder / name).read_text() for name in theirs} == theirs
    assert len(read_results(*(folder / "previous@2").iterdir())[1]) == 1

    write_benchmarks(tmp_path / "benchmarks.json", a_run(machine={"cores": 2}), [])
    ResultsWriter(tmp_path, a_run()).close(complete=True)
    assert [path.name for path in tmp_path.glob("previous/*/*")] == ["benchmarks.json"]


def test_a_saved_failure_goes_beside_anothers_folder(tmp_path):
    (theirs := tmp_path / "npu-fp32-host" / "net").mkdir(parents=True)
    (theirs / "log.txt").write_text("theirs")
    for log in ("first", "second"):
        save_failure(tmp_path, a_record("net", "crash"), log)
    logs = {path.parent.name: path.read_text() for path in tmp_path.rglob("log.txt")}
    assert logs == {"net": "theirs", "net@2": "second"}


def test_a_live_run_keeps_its_folder_and_a_killed_one_does_not(tmp_path):
    writer = ResultsWriter(tmp_path, a_run())
    with pytest.raises(CannotWrite, match="another run is still writing"):
        ResultsWriter(tmp_path, a_run())
    writer.close(complete=True)

    code = "import sys, pathlib, edge_cts.reports.writing as w\nwith w.holding(pathlib.Path()): print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code], cwd=tmp_path, **pipes) as live:
        live.stdout.readline()
        with pytest.raises(CannotWrite, match="another run is still writing"), holding(tmp_path):
            pass
        live.kill()
    with holding(tmp_path):
        assert not (tmp_path / "previous").exists()


@contextlib.contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_report_that_does_not_fit_leaves_the_earlier_one(tmp_path, capsys):
    call(capsys, "report", FORMAT_1, "--output", tmp_path / "a.html")
    before = contents(tmp_path)
    with room_for(1000):
        result = call(capsys, "report", FORMAT_1, "--output", tmp_path / "a.html")
    assert (result.status, result.err.count("\n"), contents(tmp_path)) == (2, 1, before)


def test_records_that_fitted_are_kept(tmp_path):
    writer = ResultsWriter(tmp_path, a_run())
    writer.append(a_record())
    with room_for(1000):
        with pytest.raises(CannotWrite, match=r"results\.jsonl"):
            writer.append(a_record("sin/a", detail="x" * 1000))
        writer.close(complete=False)
    run, records = read_results(tmp_path)
    assert (run.complete, records) == (False, [a_record()])


def test_standard_output_on_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        command = command_line("report", FORMAT_1, "--format", "markdown")
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2 and result.stderr.splitlines() == [
        "edge-cts: the disk is full: [Errno 28] No space left on device"
    ]
