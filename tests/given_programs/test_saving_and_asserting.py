"""--save-program, --program and assert_conforms, as their users call them."""

import tempfile

import pytest
import torch
from commands import records_in
from typer.testing import CliRunner

from edge_cts import testing
from edge_cts.cli import app
from edge_cts.testing import UsageError, assert_conforms

MODEL = """
import torch

def build():
    torch.manual_seed(0)
    return torch.nn.{}.eval(), (torch.randn(2, 4),)
"""


def check(*words):
    return CliRunner().invoke(app, ["check", *words, "--in-process"], catch_exceptions=False)


def test_only_a_program_that_passed_is_saved_and_it_passes_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("edge_cts.checking.reading.fingerprints", lambda *_: {})  # it would start a server
    (tmp_path / "good.py").write_text(MODEL.format("Linear(4, 3)"))
    (tmp_path / "idle.py").write_text(MODEL.format("Identity()"))
    both = "good.py", "idle.py", "--backend", "xnnpack", "--save-program"
    with pytest.raises(UsageError, match="is one file, and 2 programs are checked"):
        check(*both, "one.pte")
    assert check(*both, "out").exit_code != 0
    (saved,) = (tmp_path / "out").iterdir()
    assert saved.name == "good-xnnpack-fp32.pte"

    again = "good.py", "--program", str(saved), "--results", "r"
    assert check(*again).exit_code == 0
    assert str(saved) in records_in(tmp_path / "r")["good"]["flow"]
    for contradiction in (["--precision", "int8"], ["--backend", "portable"]):
        with pytest.raises(UsageError, match="leave"):
            check(*again[:3], *contradiction)
    saved.write_bytes(saved.read_bytes() + b"\0")
    with pytest.raises(UsageError, match=r"cannot resume .*--program"):
        check(*again, "--resume")


def test_a_local_module_is_checked_in_one_line_and_only_a_pass_is_silent(tmp_path, monkeypatch):
    class Scaled(torch.nn.Linear):
        def forward(self, x, *, scale):
            return {"y": super().forward(x) * scale}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    inputs = {"x": torch.randn(2, 4), "scale": torch.randn(3)}
    used, made = [], testing._runner
    monkeypatch.setattr(testing, "_runner", lambda *key: used.append(made(*key)) or used[-1])
    try:
        (record,) = assert_conforms(Scaled(4, 3), inputs, backend="xnnpack")
        assert (record.id, record.delegated) == ("Scaled", 1)
        wrong = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Softmax(-1))
        with pytest.raises(AssertionError, match=r"(?s)on xnnpack fp32 host: wrong-result.*out of bounds"):
            assert_conforms(wrong, torch.randn(2, 3, 6, 6), backend="xnnpack")
        with pytest.raises(AssertionError, match=r"(?s)declined.*nothing was delegated"):
            assert_conforms(torch.nn.Identity(), torch.randn(2, 4), backend="xnnpack")
        with pytest.raises(UsageError, match="xnnpack 16a8w cannot be checked"):
            assert_conforms(Scaled(4, 3), inputs, backend="xnnpack", precision=["fp32", "16a8w"])
        assert len(set(used)) == 1
    finally:
        used[0].close()
    assert not [each for each in tmp_path.iterdir() if not each.name.startswith("torchinductor")]
