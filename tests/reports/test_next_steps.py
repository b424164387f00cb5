"""The commands that a failure offers, and what Markdown and the terminal say of models."""

import shlex

import pytest
import typer
from results import a_model, a_record, a_run, call, store

from edge_cts.cli import app
from edge_cts.reports.markdown import render_markdown
from edge_cts.reports.next_steps import next_steps, repeat_command

COMMANDS = typer.main.get_command(app).commands
EVERYTHING = (
    "--data d --max-loss 0.1 --import i --backend b --precision int8 --target native --runner r"
    " --backend-option k=v --seed 1 --threads 2"
)


def failure(command, **fields):
    return a_record("net", "wrong-result", command=f"edge-cts {command}", **fields)


@pytest.mark.parametrize(
    ("record", "names"),
    [
        (failure(f"check net.py {EVERYTHING} --after-pass p"), ["diagnose", "reduce"]),
        (failure(f"bench net.py {EVERYTHING}"), ["diagnose", "reduce"]),
        (failure("check net.py --backend b", culprit="partitioner"), ["reduce"]),
        (failure("check net.py --backend b", flow="its own partitioners"), ["diagnose"]),
        (failure("run --case a/b --backend b --cases mine"), ["reduce"]),
        (failure("check net.py --program net.pte --backend b"), []),
        (failure("run --case a/b,a/c --backend b", tags=["only-in-pack"]), []),
        (failure("run --case passes/a --backend b", kind="pass"), []),
        (a_model(), []),
    ],
)
def test_each_step_that_applies_is_a_command_that_is_accepted(record, names):
    steps = next_steps(record)
    assert [step.name for step in steps] == names
    for step in steps:
        _, command, *arguments = shlex.split(step.command)
        assert COMMANDS[command].make_context(command, arguments).params["backend"] in ("b", ["b"])


def test_a_stored_command_cannot_start_another():
    record = failure("check a.py; touch $(id) --backend b")
    assert repeat_command(record) == "edge-cts check 'a.py;' touch '$(id)' --backend b"
    for command in ("touch a", "edge-cts check 'a", "edge-cts verify a.zip"):
        foreign = a_record("a", "crash", command=command)
        assert (repeat_command(foreign), next_steps(foreign)) == ("", [])


def test_markdown_and_the_terminal_advise_on_every_failing_model(tmp_path, capsys):
    like = {"cause": "rank7", "summary": "It stops at six.", "example": "a/b", "likeness": "So does this."}
    failing = {"verdict": "load-error", "detail": "no", "resembles": [like]}
    records = [a_model("one", **failing), a_model("two", **failing, remedies=[{"summary": "Go.", "script": "go()"}])]
    run = {"options": {"models": ["one.py"]}, "backends": {"npu": {"precisions": ["fp32", "int8"]}}}
    terminal = call(capsys, "report", store(tmp_path / "run", records, **run), "--output", tmp_path / "a.md").out
    for text in (terminal, (tmp_path / "a.md").read_text(encoding="utf-8")):
        for name in ("one", "two"):
            assert f"edge-cts check {name}.py --backend npu --diagnose" in text
            assert f"edge-cts reduce {name}.py --backend npu --output {name}_small.py" in text
        assert "rank7: It stops at six. So does this." in text and "go()" in text
        assert "not run at int8" in text.lower().replace(":", "")


def test_markdown_has_a_row_for_each_model_and_tells_of_noise():
    timing = {"latency_low_ms": 2, "latency_high_ms": 4, "noisy": 1}
    text = render_markdown(a_run(), [a_model(ms=3, error=1e-5, more=timing, noise="it waited")])
    assert "| net | npu fp32 | pass | SQNR 100.0 dB | 100% | 3 ms, noisy | 2.0 MB |" in text
    assert "3 ms (95% interval 2 to 4); noisy: it waited" in text.replace("\\", "")
