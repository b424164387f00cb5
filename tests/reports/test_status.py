"""What proves nothing is no success, and a quantized model is never more than faithful."""

import json

import pytest
from results import a_record, a_run, call, store

from edge_cts.reports.answers import answers
from edge_cts.reports.records import ARRIVED_QUANTIZED, BASELINE

CHECK = {"options": {"models": ["net.py"]}}
PASS = a_record()


def model(verdict="pass", tags=(), **fields):
    return a_record("net", verdict, tags=["model", *tags], **fields)


@pytest.mark.parametrize(
    ("records", "run", "status", "why"),
    [
        ([PASS, a_record("sin/a", "declined"), a_record("cos/a", "invalid")], {}, 0, ""),
        ([PASS, a_record("sin/a", "crash", known_defect="old")], {}, 0, ""),
        ([PASS, model("declined", command=None)], {"options": {"fuzz_minutes": 1}}, 0, ""),
        ([model(kind="latency"), model("declined", [BASELINE], kind="latency", backend="portable")], CHECK, 0, ""),
        ([a_record(kind="pass", implementation="reference")], {}, 0, ""),
        ([model("invalid"), a_record(verdict="crash")], CHECK | {"complete": False}, 1, ""),
        ([PASS, model("invalid")], CHECK, 3, "net is invalid on npu fp32 host"),
        ([PASS, model("declined")], CHECK, 3, "net is declined"),
        ([PASS], {"complete": False}, 3, "the run is incomplete"),
        ([], {}, 3, "no case was run"),
        ([a_record(verdict="crash", known_defect="old")], {}, 3, "no pass in 1 case (1 crash)"),
        ([a_record(verdict="invalid"), a_record(kind="pass", implementation="reference")], {}, 3, "no pass"),
        ([a_record(verdict="declined"), a_record(backend="portable", tags=[BASELINE])], {}, 3, "no pass"),
    ],
)
def test_the_status_of_a_report(tmp_path, capsys, records, run, status, why):
    folder = store(tmp_path / "run", records, **run)
    to_file = call(capsys, "report", folder, "--output", tmp_path / "a.html")
    piped = call(capsys, "report", folder, "--format", "json")
    assert (to_file.status, piped.status, len(json.loads(piped.out)["records"])) == (status, status, len(records))
    for last in (to_file.out.splitlines()[-1], ["", *piped.err.splitlines()][-1]):
        assert last.startswith("Not proven: ") == bool(why) and why in last


@pytest.mark.parametrize(
    ("old_run", "new", "why"),
    [
        ({"complete": False}, [PASS, model()], "in OLD, the run is incomplete"),
        ({}, [PASS, model("invalid")], "in NEW, net is invalid"),
        ({}, [a_record(verdict="invalid")], "in NEW, no pass"),
    ],
)
def test_no_regression_is_no_success_without_verdicts_to_compare(tmp_path, capsys, old_run, new, why):
    result = call(capsys, "compare", store(tmp_path / "old", [PASS, model()], **old_run), store(tmp_path / "new", new))
    assert result.status == 3 and why in result.out.splitlines()[-1]


def test_an_unjudged_model_is_not_lost_among_many_passes():
    (answer,) = answers(a_run(), [*(a_record(f"op{n}/a") for n in range(50)), model("invalid")])
    assert (answer.headline, answer.limits) == ("Not proven", ["1 model declined or invalid"])


@pytest.mark.parametrize(
    ("fields", "label"),
    [({"precision": "16a4w"}, "16a4w"), ({"tags": [ARRIVED_QUANTIZED]}, "fp32 (arrived quantized)")],
)
def test_a_quantized_model_is_faithful_and_no_yes(tmp_path, capsys, fields, label):
    folder = store(tmp_path / "run", [PASS, model(metrics={"sqnr_db": 9.61}, **fields)], **CHECK)
    terminal = call(capsys, "report", folder, "--output", tmp_path / "a.html")
    markdown = call(capsys, "report", folder, "--format", "markdown").out.replace("\\", "")
    first_screen = (tmp_path / "a.html").read_text(encoding="utf-8").partition("<body>")[2].partition("</header>")[0]
    line = f"net on npu {label} host is faithful to its quantized graph, and its accuracy is unknown"
    for text in (terminal.out, markdown, first_screen):
        assert f"{line}; SQNR against float 9.6 dB" in text and "Yes" not in text
    (answer,) = json.loads(call(capsys, "report", folder, "--format", "json").out)["answers"]
    assert (terminal.status, answer["outcome"], answer["headline"]) == (0, "unproven", "Faithful, accuracy unknown")


def test_a_model_is_compared_with_its_unlabelled_record(tmp_path, capsys):
    old, new = store(tmp_path / "old", [model()]), store(tmp_path / "new", [model("declined", [ARRIVED_QUANTIZED])])
    result = call(capsys, "compare", old, new)
    assert result.status == 1 and "fp32 (arrived quantized) host: pass -> declined" in result.out
