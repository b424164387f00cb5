"""Every report shows whether a culprit is confirmed, and the remedy."""

import io

import pytest
from results import a_record, a_run
from rich.console import Console

from edge_cts.conformance.known_defects.culprits import stored_culprits, with_stored_culprit
from edge_cts.reports.confirmations import Confirmation, Cost, Remedy
from edge_cts.reports.html import write_html
from edge_cts.reports.markdown import render_markdown
from edge_cts.reports.records import Record
from edge_cts.reports.terminal import print_record

REMEDY = Remedy(
    summary="Leave it out.", script="first = 1\nsecond = 2\n", cost=Cost(latency_ms=3), cost_without=Cost(latency_ms=2)
)


def failure(confirmed):
    found = Confirmation(confirmed=confirmed, detail="It was tried.")
    return a_record("a", "wrong-result", culprit="pass Fuse", confirmation=found, remedies=[REMEDY])


@pytest.mark.parametrize(
    ("confirmed", "answer", "standing"), [(True, "yes", "Confirmed"), (False, "no", "Not confirmed")]
)
def test_each_report_shows_both(tmp_path, confirmed, answer, standing):
    record, terminal = failure(confirmed), io.StringIO()
    print_record(Console(file=terminal), record)
    assert f"confirmed  {answer}. It was tried." in terminal.getvalue()
    write_html(tmp_path / "page.html", a_run(), [record])
    pages = [render_markdown(a_run(), [record]).replace("\\", ""), (tmp_path / "page.html").read_text()]
    assert all(f"{standing}. It was tried." in page for page in pages)
    for text in (terminal.getvalue(), *pages):
        assert "3 ms, against 2 ms without it" in text and "second = 2" in text


def test_they_are_stored_only_where_there_are_any():
    assert Record.model_validate_json(failure(True).model_dump_json()) == failure(True)
    assert not {"confirmation", "remedies"} & a_record("a", "crash").model_dump().keys()


def test_a_known_defect_says_which_example_its_culprit_was_confirmed_on():
    stored = stored_culprits()["xnnpack"]["stacked_activations"]
    record = with_stored_culprit(a_record("other", "wrong-result", backend="xnnpack"), "stacked_activations")
    assert record.culprit_text == "pass FuseActivationPass, confirmed"
    assert stored.case in record.confirmation.detail
    assert with_stored_culprit(a_record("a", "crash", backend="acme"), "stacked_activations").culprit is None
