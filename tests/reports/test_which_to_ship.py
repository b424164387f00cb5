import io

import pytest
from results import HOSTILE, a_record, a_run
from rich.console import Console

from edge_cts.reports.answers import answers
from edge_cts.reports.html import render_html
from edge_cts.reports.markdown import render_markdown
from edge_cts.reports.records import Record
from edge_cts.reports.shipping import choices
from edge_cts.reports.terminal import print_record, print_summary

RUN = a_run(options={"models": ["net.py"]}, backends={"sim": {"precisions": [], "native_kernels": True}})


def ran(precision, ms, standing=None, verdict="pass", source="photos", **fields):
    scores = {"program": {"value": 0.915}, "reference": {"value": 0.92}, "loss": {"value": 0.005}}
    evaluation = {"metric": "top-1 accuracy", "source": source, "count": 400, "max_loss": 0.02, "standing": standing}
    metrics = {"latency_ms": ms, "latency_low_ms": ms - 1, "latency_high_ms": ms + 1, "program_bytes": 2**21}
    found = {"metrics": metrics, "evaluation": standing and scores | evaluation, "tags": ["model"]}
    return a_record("net", verdict, precision=precision, **found | fields)


@pytest.mark.parametrize(
    ("rival", "advice"),
    [
        (ran("int8", 2, "met"), "Ship npu int8: the fastest that meets the requirement."),
        (ran("int8", 8, "met"), "These times do not tell it from npu fp32."),
        (ran("int8", 2, "missed", "wrong-result"), "Ship npu fp32:"),
        (ran("int8", 2, "undecided", "invalid"), "Ship npu fp32:"),
        (ran("int8", 2), "npu fp32: the fastest that meets the requirement. Quantized, so not ranked"),
        (ran("fp32", 2, "met", backend="own", tags=["model", "by-accuracy"]), "Ship own fp32:"),
        (ran("fp32", 2, backend="own", tags=["model", "by-accuracy"]), "Ship npu fp32:"),
        (ran("int8", 2, "met", backend="sim", emulated=True), "Emulated, so not ranked: sim int8."),
        (ran("int8", 2, "met", target="native"), "On host: Ship npu fp32:"),
    ],
)
def test_the_fastest_that_is_known_to_be_good_is_named(rival, advice):
    (choice,) = choices(RUN, [ran("fp32", 9, "met"), rival])
    assert advice in choice.advice[0]


def test_a_time_on_stand_in_kernels_is_neither_shown_nor_chosen():
    (choice,) = choices(RUN, [ran(each, 2, "met", backend="sim", emulated=True) for each in ("fp16", "int8")])
    assert choice.advice[0].startswith("None can be named") and [row.latency for row in choice.rows] == ["emulated"] * 2
    assert not choices(RUN, [ran("fp32", 9)])


def test_only_a_requirement_gives_a_whole_quantized_model_a_yes():
    run = a_run(options={"models": ["net.py"]})
    records = ran("int8", 2, "met"), ran("int8", 2), ran("int8", 2, "met", left_out="its decoder")
    assert [answers(run, [each])[0].outcome for each in records] == ["yes", "unproven", "unproven"]


def test_every_report_shows_it_as_text():
    made = [ran("fp32", 9, "met"), ran("int8", 2, "met", source=HOSTILE, flow="own quantizer", left_out="its decoder")]
    records = [Record.model_validate_json(each.model_dump_json()) for each in made]
    console = Console(file=io.StringIO(), width=200)
    print_record(console, records[1])
    print_summary(console, RUN, records)
    page, markdown = render_html(RUN, records), render_markdown(RUN, records)
    for text in (console.file.getvalue(), markdown, page):
        for part in (
            "Ship npu int8",
            "91.5%, float 92.0%",
            "at most 2%: met",
            "2.0 MB",
            "own quantizer",
            "its decoder",
        ):
            assert part in text
        assert "\x1b" not in text
    assert "<img" not in page and " <img" not in markdown and "><img" not in markdown
