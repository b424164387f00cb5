"""Results folders: the published schema, format 1 for ever, and files that were cut off or saved again."""

import json
import runpy
import shutil
from collections import Counter
from pathlib import Path

import jsonschema
import pytest
from results import FORMAT_1, a_record, call, store

from edge_cts.reports.runs import read_results

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "results_schema.py"))


def published(name):
    return json.loads((TOOL["FOLDER"] / name).read_text(encoding="utf-8"))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "run")


def test_format_1_still_opens():
    run, records = read_results(FORMAT_1)
    assert (run.complete, run.warnings, run.versions["executorch"]) == (True, [], "1.5.1")
    assert Counter(record.verdict for record in records) == {
        "pass": 3,
        "declined": 2,
        "wrong-result": 5,
        "load-error": 1,
    }
    assert {record.kind for record in records} == {"execution", "latency", "pass"}


def test_format_1_gets_its_failures_and_loses_nothing_when_it_is_written_again():
    for folder in FORMAT_1, FORMAT_1.with_name("format_1_models"):
        lines = (folder / "results.jsonl").read_bytes().splitlines()
        for line, record in zip(lines, read_results(folder)[1], strict=True):
            assert (record.failure is not None) == record.verdict.failed and not record.model_extra
            assert json.loads(record.model_dump_json()).items() >= json.loads(line).items()


@pytest.mark.parametrize(
    ("verdict", "detail", "fields"),
    [
        ("wrong-result", "call 2: input 0 was changed, though", {"kind": "overwrites", "call": 2, "output": ""}),
        ("wrong-result", "the quantized graph has an SQNR of 3.0 dB", {"kind": "noise", "call": None}),
        ("lowering-error", "Error: no; it is right only with A and B\nIn your export", {"only_with": ("A", "B")}),
        ("timeout", "no answer within 5 s while lowering", {"kind": "timed-out", "stage": "lower"}),
        ("crash", "the process was stopped for using more than 9 MB while running", {"kind": "over-memory"}),
    ],
)
def test_an_older_records_failure_is_read_from_its_text(verdict, detail, fields):
    assert a_record(verdict=verdict, detail=detail).failure.model_dump(include=set(fields)) == fields


def test_format_1_without_the_later_fields_still_opens(capsys):
    report = call(capsys, "report", FORMAT_1.with_name("format_1_models"), "--format", "markdown")
    assert report.status == 0 and "Yes, for these models" in report.out and "against eager's" in report.out


def test_the_published_schemas_are_current():
    for name, schema in TOOL["schemas"]().items():
        jsonschema.Draft202012Validator.check_schema(published(name))
        assert published(name) == schema, "run python tools/results_schema.py"


def test_stored_and_exported_results_fit_the_schemas(capsys):
    exported = json.loads(call(capsys, "report", FORMAT_1, "--format", "json").out)
    stored = [json.loads(line) for line in (FORMAT_1 / "results.jsonl").read_bytes().splitlines()]
    runs, records = (jsonschema.Draft202012Validator(published(name)) for name in ("run-1.json", "record-1.json"))
    for run in exported["run"], json.loads((FORMAT_1 / "run.json").read_bytes()):
        runs.validate(run)
    for record in *stored, *exported["records"]:
        records.validate(record)
    assert not records.is_valid(stored[0] | {"verdict": "fine"})
    assert not runs.is_valid(exported["run"] | {"format_version": 2})


@pytest.mark.parametrize("format", ["html", "markdown", "junit", "csv", "json"])
def test_a_cut_off_line_is_a_warning_and_an_incomplete_run_in_every_format(folder, capsys, format):
    lines = folder / "results.jsonl"
    lines.write_bytes(lines.read_bytes()[:-40])
    result = call(capsys, "report", folder, "--format", format, "--output", "-")
    assert "line 11 is cut off" in result.err
    assert (',False,"conv2d"' if format == "csv" else "The run is incomplete") in result.out


def test_whole_lines_that_were_lost_show(tmp_path):
    run, _ = read_results(store(tmp_path / "run", [a_record()], record_count=2))
    assert not run.complete and "holds 1 of the 2 records" in run.warnings[0]


def test_a_newer_format_is_refused_by_name(tmp_path, capsys):
    result = call(capsys, "report", store(tmp_path / "run", [], format_version=2, suite_version="3.0"))
    assert result.status == 2 and "format 2" in result.err and "edge-cts 3.0" in result.err


def test_a_whole_last_line_with_a_bad_field_is_damage_and_not_a_cut(folder, capsys):
    with (folder / "results.jsonl").open("a") as lines:
        lines.write('{"id": "a", "kind": "execution", "backend": "b", "verdict": "fine"}')
    result = call(capsys, "report", folder, "--format", "csv")
    assert result.status == 2 and "line 12" in result.err and "verdict" in result.err


def test_files_saved_again_on_windows_read_the_same(folder):
    for path in folder.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert read_results(folder) == read_results(FORMAT_1)


def test_a_metric_that_is_not_finite_does_not_spoil_the_file(tmp_path):
    record = a_record(metrics={"max_error": 1.0})
    record.metrics["sqnr_db"] = float("inf")
    assert read_results(store(tmp_path / "run", [record]))[1][0].metrics == {"max_error": 1.0}
