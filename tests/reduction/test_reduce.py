"""edge-cts reduce, as a user runs it."""

import ast
import re
import signal
import subprocess
from pathlib import Path

import pytest
from commands import command_line, environment
from typer.testing import CliRunner

from edge_cts.cli import app
from edge_cts.conformance.diagnosis.culprits import Diagnosis, Part
from edge_cts.conformance.errors import UsageError
from edge_cts.reduction.standalone import run_script

MODEL = """
import torch
import torch.nn.functional as F

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 2, 1, bias=False)

    def forward(self, x):
        return {}

def build():
    return Model().eval(), (torch.randn(2, 2, 2, 2),)
"""


@pytest.fixture
def reduce(tmp_path, monkeypatch):
    """In this process, which spares the start of a server."""
    monkeypatch.chdir(tmp_path)

    def run(body, backend, *options, output="small.py", model="model.py"):
        (tmp_path / "model.py").write_text(MODEL.format(body))
        arguments = ["reduce", model, "--backend", backend, "--output", output, "--in-process", *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run


def operators_in(path):
    return [line.split("aten.")[1].split(".")[0] for line in path.read_text().splitlines() if " = aten." in line]


def test_a_real_defect_becomes_a_file_that_shows_it_without_the_suite(reduce, tmp_path):
    result = reduce("self.conv(x).softmax(-1).neg()", "xnnpack")
    assert result.exit_code == 1
    assert "pass ChannelsLastTaggedReshapePass" in result.stdout
    assert "shows the defect by itself" in result.stdout
    small = tmp_path / "small.py"
    assert "confirmed  yes" in result.stdout and "Confirmed." in small.read_text()
    assert operators_in(small) == ["conv2d", "softmax"]
    imports = [node for node in ast.walk(ast.parse(small.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", node.names[0].name).split(".")[0] for node in imports} == {
        "copy",
        "torch",
        "executorch",
    }
    with pytest.raises(AssertionError, match="not close"):
        run_script(small)
    small.write_text(small.read_text().replace("aten.softmax.int(conv2d, -1)", "aten.tanh.default(conv2d)"))
    run_script(small)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.py", "small.py"]


def test_a_search_that_strays_to_another_culprit_goes_back(reduce, tmp_path, monkeypatch):
    """Both softmaxes give wrong values. The half that is tried first holds the one that is not to blame."""

    def by_axis(trials, address, record):
        return Diagnosis(Part.PASS, "", "Rows" if 2 in softmax_axes(address.model) else "Channels")

    def softmax_axes(path):
        return [int(axis) for axis in re.findall(r"softmax[.\w]*\((?:\w+, )?(\d)\)", Path(path).read_text())]

    for module in ("command", "reducer"):
        monkeypatch.setattr(f"edge_cts.reduction.{module}.diagnose", by_axis)
    assert "pass Rows" in reduce("x.softmax(1).exp().softmax(2)", "faulty:SoftmaxAxis").stdout
    assert softmax_axes(tmp_path / "small.py") == [2]


def test_a_model_that_passes_has_nothing_to_reduce(reduce, tmp_path):
    result = reduce("x.sin()", "interpreting:Honest")
    assert (result.exit_code, "nothing to reduce" in result.stdout) == (0, True)
    assert not (tmp_path / "small.py").exists()


def test_with_no_time_the_whole_model_is_written(reduce, tmp_path):
    result = reduce("x.sin().softmax(1).cos()", "faulty:SoftmaxAxis", "--minutes", "1e-9")
    assert "The time ran out" in result.stdout
    assert operators_in(tmp_path / "small.py") == ["sin", "softmax", "cos"]


def test_a_case_is_reduced_by_its_id_and_force_replaces_a_file(reduce, tmp_path):
    (tmp_path / "small.py").write_text("mine")
    result = reduce("x", "faulty:AlphaOfAdd", "--force", model="add/alpha_2")
    assert "shows the defect, through the adapter" in result.stdout
    assert operators_in(tmp_path / "small.py") == ["add"]


@pytest.mark.parametrize(
    ("options", "names", "message"),
    [
        ((), {"output": "mine.py"}, "mine.py exists"),
        ((), {"output": "data.py"}, "data.tensors.pt exists"),
        (("--force",), {"output": "model.py"}, "is the model itself"),
        ((), {"output": "small.txt"}, "must name a .py file"),
        ((), {"output": "mine.py/small.py"}, "cannot write"),
        ((), {"model": "missing.py"}, "no such file"),
        ((), {"model": "add/alpha2"}, "did you mean add/alpha_2"),
        ((), {"model": "passes/partitioner/max/empty"}, "is no model"),
        (("--minutes", "0"), {}, "positive"),
        (("--precision", "fp32,fp16"), {}, "takes one name"),
    ],
)
def test_a_wrong_call_is_refused_and_nothing_is_overwritten(reduce, tmp_path, options, names, message):
    for name in ("mine.py", "data.tensors.pt"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match=message):
        reduce("x.softmax(1)", "faulty:SoftmaxAxis", *options, **names)
    assert {(tmp_path / name).read_text() for name in ("mine.py", "data.tensors.pt")} == {"mine"}


def test_a_crash_is_reduced_and_an_interrupted_search_keeps_its_best(tmp_path):
    """sin crashes, in a child of a real server."""
    (tmp_path / "model.py").write_text(MODEL.format("x" + ".relu()" * 20 + ".sin()" + ".relu()" * 11))
    arguments = ["--backend", "misbehaving:Unruly", "--output"]
    with subprocess.Popen(
        command_line("reduce", "model.py", *arguments, "first.py"),
        cwd=tmp_path,
        env=environment(tmp_path),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    ) as process:
        next(line for line in process.stderr if " s  16 operators" in line)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate()
    assert (process.returncode, "Interrupted" in output) == (130, True)
    best = tmp_path / "first.py"
    assert len(operators_in(best)) <= 16
    assert "sin" in operators_in(best)
    assert "killed by SIGSEGV while running" in best.read_text()
