"""`edge-cts report`: each format as its own reader sees it."""

import csv
import io
import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from results import FORMAT_1, HOSTILE, a_record, a_run, call, hostile_results, store

from edge_cts.reports.exports import render_csv
from edge_cts.reports.junit import render_junit
from edge_cts.reports.markdown import SUMMARY_LIMIT, render_markdown
from edge_cts.reports.text import printable


def test_html_goes_to_report_html_and_the_others_to_standard_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert call(capsys, "report", FORMAT_1, "--format", "markdown").out.startswith("# edge-cts")
    assert not list(tmp_path.iterdir())
    result = call(capsys, "report", FORMAT_1)
    assert result.status == 1 and "5 of the 6 failures are known defects" in result.out
    assert (tmp_path / "report.html").read_text(encoding="utf-8").startswith("<!doctype html>")


def test_the_suffix_chooses_the_format_unless_one_is_given(tmp_path, capsys):
    call(capsys, "report", FORMAT_1, "--output", tmp_path / "a.xml")
    call(capsys, "report", FORMAT_1, "--output", tmp_path / "b.xml", "--format", "json")
    assert ElementTree.parse(tmp_path / "a.xml").getroot().tag == "testsuites"
    assert json.loads((tmp_path / "b.xml").read_bytes())["answers"][0]["outcome"] == "no"


def test_results_are_never_overwritten(tmp_path, capsys):
    folder = shutil.copytree(FORMAT_1, tmp_path / "run")
    assert call(capsys, "report", folder, "--output", folder / "run.json").status == 2
    assert (folder / "run.json").read_bytes() == (FORMAT_1 / "run.json").read_bytes()


def test_reports_need_neither_torch_nor_numpy(tmp_path):
    code = "import sys; sys.modules.update(torch=None, numpy=None); from edge_cts.cli import main; main()"
    folder = store(tmp_path / "run", [a_record()])
    for arguments in (["report", folder], ["compare", folder, folder]):
        subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, check=True)


def test_junit_counts_known_defects_as_failures_and_declined_as_skipped(capsys):
    root = ElementTree.fromstring(call(capsys, "report", FORMAT_1, "--format", "junit").out)
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["11", "6", "0", None]
    assert sum(int(suite.get("skipped")) for suite in root) == 2
    assert len({(case.get("classname"), case.get("name")) for case in root.iter("testcase")}) == 11
    failure = root.find(".//testcase[@name='chain/conv+softmax']/failure")
    assert failure.get("message").startswith("known defect softmax_layout: wrong-result")
    assert "edge-cts run --case chain/conv+softmax" in failure.text


def test_markup_stays_text_in_junit():
    root = ElementTree.fromstring(render_junit(*hostile_results()))
    assert {node.tag for node in root.iter()} == {"testsuites", "testsuite", "testcase", "failure", "skipped"}
    assert root.find(".//testcase[failure]").get("name") == printable(HOSTILE)


def test_markup_stays_text_in_markdown():
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render_markdown(*hostile_results()))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert not [token for token in tokens if token.type == "html_block"]
    assert sum(token.tag == "h1" for token in tokens) == 2
    # A bar in a name would shift the counts out of their columns.
    cells = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "td_open"]
    assert cells[1:6] == ["0", "0", "1", "0", "0"]
    assert all("**b**" in child.content for child in inline if "<img" in child.content)


def test_markdown_fits_a_job_summary_and_says_what_it_left_out():
    failures = [a_record(f"op{n}/a", "wrong-result", detail="é" * 5000) for n in range(500)]
    assert "450 more groups, with 450 failures" in render_markdown(a_run(), failures)
    text = render_markdown(a_run(), [a_record(backend=f"{n}{'é' * 500}") for n in range(1500)])
    assert len(text.encode()) <= SUMMARY_LIMIT and text.endswith("to fit a job summary.\n")


def test_an_emulator_has_counts_and_no_latency():
    metrics = {"latency_ms": 123.0, "emulated_ms": 456.0, "instructions": 7000}
    text = render_markdown(a_run(), [a_record(kind="latency", emulated=True, metrics=metrics)])
    assert "7,000 instructions; not the latency" in text and "123" not in text and "456" not in text
    stand_in = a_run(backends={"npu": {"precisions": [], "emulated": True, "native_kernels": True}})
    text = render_markdown(stand_in, [a_record(emulated=True, metrics=metrics)])
    assert "123 ms (on stand-in kernels" in text and "## On stand-in kernels" in text and "## Speed" not in text


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "  =1"])
def test_no_cell_is_a_formula(text):
    record = a_record(text, "crash", detail=text, culprit=text, backend=text, metrics={text: -2.5})
    header, row = csv.reader(io.StringIO(render_csv(a_run(), [record])))
    assert row[-1] == "-2.5" and row[0] == f"'{text}"
    assert not [cell for cell in header + row[:-1] if cell.lstrip().startswith(tuple("=+-@"))]


def test_csv_has_a_row_for_each_record(capsys):
    rows = list(csv.DictReader(io.StringIO(call(capsys, "report", FORMAT_1, "--format", "csv").out)))
    wrong = next(row for row in rows if row["id"] == "chain/conv+softmax")
    assert len(rows) == 11 and wrong["cause"] == "softmax_layout" and float(wrong["bound_used"]) > 1
