"""Models with operators from outside ATen: quantized ones, torchao's and the user's own."""

import sys
import zipfile

import pytest
import torch
from commands import edge_cts, records_in
from interpreting import Interpreting
from typer.testing import CliRunner

from edge_cts.cli import app
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.pipeline import run_here
from edge_cts.conformance.models.files import model_case
from edge_cts.conformance.models.libraries import load_libraries
from edge_cts.conformance.models.prequantized import register_quantized_operators
from edge_cts.conformance.operands import X, case

OPERATOR = """
import torch
torch.library.define("{0}::twice", "(Tensor x) -> Tensor")
torch.library.impl("{0}::twice", "cpu", lambda x: x * 2)
torch.library.register_fake("{0}::twice", lambda x: torch.empty_like(x))
"""
BACKEND = """
from interpreting import Interpreting
from edge_cts.conformance.models.prequantized import register_quantized_operators

class WrongTwice(Interpreting):
    def prepare(self):
        register_quantized_operators()

    def op_twice(self, op, arguments):
        return op(**arguments) * 1.5
"""


@pytest.fixture
def folder(tmp_path, monkeypatch, request):
    """With model.pt2, whose own operator is in a namespace named after the test, and the file that defines that."""
    space = request.node.name
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    (tmp_path / "wrong_twice.py").write_text(BACKEND)
    (tmp_path / "my ops").mkdir()
    (tmp_path / "my ops" / f"{space}.py").write_text(OPERATOR.format(space))
    load_libraries([f"my ops/{space}.py"])
    register_quantized_operators()

    class Mixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.arange(-8, 8, dtype=torch.int8).view(4, 4))
            self.register_buffer("scale", torch.full((4,), 0.125))

        def forward(self, x):
            dequantize = torch.ops.quantized_decomposed.dequantize_per_channel
            x = x @ dequantize(self.weight, self.scale, None, 0, -127, 127, torch.int8)
            x = x @ torch.ops.torchao.dequantize_affine(self.weight, [1, 4], self.scale, None, torch.int8)
            return getattr(torch.ops, space).twice(x).relu()

    torch.manual_seed(0)
    torch.export.save(torch.export.export(Mixed(), (torch.randn(2, 4),)), "model.pt2")
    return tmp_path, f"my ops/{space}.py"


def test_a_controller_that_knows_none_of_them_diagnoses_it(folder):
    path, library = folder
    options = "--backend", "wrong_twice:WrongTwice", "--import", library, "--diagnose", "--results", "out"
    run = edge_cts(path, "check", "model.pt2", *options)
    assert run.returncode == 1, run.stderr
    record = records_in(path / "out")["model"]
    first = next(line for line in record["detail"].splitlines() if "first operator out of its bound" in line)
    assert record["verdict"] == "wrong-result" and ".twice." in first and library in record["command"]


def test_a_reduced_file_loads_the_library(folder):
    path, library = folder
    options = "--backend", "wrong_twice:WrongTwice", "--import", library, "--output", "small.py", "--in-process"
    result = CliRunner().invoke(app, ["reduce", "model.pt2", *options], catch_exceptions=False)
    assert "to 1 operator" in result.stdout and "shows the defect" in result.stdout
    assert repr(str(path / "my ops")) in (path / "small.py").read_text()


def test_a_missing_operator_is_named(folder, request):
    path, _ = folder
    with zipfile.ZipFile("model.pt2") as known, zipfile.ZipFile("other.pt2", "w") as other:
        for name in known.namelist():
            other.writestr(name, known.read(name).replace(request.node.name.encode() + b".", b"absent."))
    with pytest.raises(UsageError, match=r"it calls absent\.twice\.default, .* --import"):
        model_case(str(path / "other.pt2")).model(seed=0)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("absent.so", None, "no such file"),
        ("absent_module", None, "No module named 'absent_module'"),
        ("a/folder", None, "must be a module's name"),
        ("text.so", "no library", "file too short"),
        ("exits.py", "raise SystemExit(3)", "SystemExit: 3"),
        ("operator.py", "", "another module is called operator"),
    ],
)
def test_a_bad_import_is_refused_with_its_cause(tmp_path, monkeypatch, name, text, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        load_libraries([name])


def test_a_kernel_that_has_no_float64_is_judged_by_its_float32():
    """As ExecuTorch's own attention does, these give what the memory held, and raise nothing."""

    @torch.library.custom_op("narrow::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2 if x.dtype == torch.float32 else torch.zeros_like(x)

    @torch.library.custom_op("narrow::increase", mutates_args=["x"])
    def increase(x: torch.Tensor) -> None:
        x.add_(x.dtype == torch.float32)

    def model(x):
        increase(doubled := twice(x))
        return doubled.relu()

    class Wrong(Interpreting):
        def op_twice(self, op, arguments):
            return op(**arguments) * 1.01

    twice.register_fake(torch.empty_like)
    checked = case("narrow", model, X(8, 8), tags=["model"])
    assert [run_here(checked, backend).verdict for backend in (Interpreting(), Wrong())] == ["pass", "wrong-result"]
