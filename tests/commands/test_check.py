"""edge-cts check, doctor and fuzz, as a user runs them."""

import pytest
import torch
from commands import edge_cts, records_in

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.files import model_case

MODEL = """
import torch
import torch.nn.functional as F

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)

    def forward(self, x):
        return {}

def build():
    return Model().eval(), (torch.randn(2, 3, 6, 6),)
"""


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 3)

    def forward(self, x, *, scale):
        return {"y": self.layer(x) * scale}


def exported():
    shapes = {"x": {0: torch.export.Dim("batch", max=8)}, "scale": None}
    return torch.export.export(Scaled(), (torch.randn(2, 4),), {"scale": torch.randn(3)}, dynamic_shapes=shapes)


def test_models_get_verdicts_blame_and_latency_and_known_defects_excuse_nothing(tmp_path):
    bodies = {
        "my healthy": "self.conv(x).relu()",
        "softmax": "self.conv(x).softmax(-1)",
        "undelegated": "x.cumsum(1)",
        "fallback": "F.group_norm(x + 1000, 3)",
        "unexportable": "x if x.sum() > 0 else -x",
    }
    for name, body in bodies.items():
        (tmp_path / f"{name}.py").write_text(MODEL.format(body))
    torch.export.save(exported(), tmp_path / "saved.pt2")
    run = edge_cts(
        tmp_path, "check", *(f"{name}.py" for name in bodies), "saved.pt2", "--backend", "xnnpack", "--results", "r"
    )
    assert run.returncode == 1, run.stderr
    records = records_in(tmp_path / "r")
    assert {name: (record["verdict"], record["blame"]) for name, record in records.items()} == {
        "my healthy": ("pass", None),
        "softmax": ("wrong-result", "backend"),
        "undelegated": ("declined", None),
        "fallback": ("wrong-result", "fallback"),
        "unexportable": ("invalid", None),
        "saved": ("pass", None),
    }
    assert records["my healthy"]["command"].startswith("edge-cts check 'my healthy.py'")
    assert {"latency_ms", "eager_ms", "max_error"} <= set(records["undelegated"]["metrics"])
    assert "latency_ms" not in records["softmax"]["metrics"]
    assert "100% of the operators" in run.stdout and "against eager's" in run.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "absent.py"], "absent.py: no such file"),
        (["check", "raises.py", "--backend", "interpreting:Interpreting"], "build() raised KeyError: 'weights'"),
        (["check", "raises.py", "--backend", "xnpack"], "unknown backend 'xnpack'"),
        (
            ["check", "raises.py", "--backend", "misbehaving:NeedsSdk"],
            "not installed. To mend it: pip install acme-sdk",
        ),
        (["run", "--case", "relu/plian"], "did you mean relu/plain"),
    ],
)
def test_a_wrong_call_gets_one_line_and_status_2(tmp_path, arguments, message):
    (tmp_path / "raises.py").write_text("def build():\n    raise KeyError('weights')\n")
    run = edge_cts(tmp_path, *arguments)
    (line,) = (run.stdout + run.stderr).strip().splitlines()
    assert run.returncode == 2 and message in line


def without_examples(path):
    program = exported()
    program.example_inputs = None
    torch.export.save(program, path)


def truncated(path):
    torch.export.save(exported(), path)
    path.write_bytes(path.read_bytes()[:2000])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("m.onnx", lambda path: path.touch(), "a model is a .pt2"),
        ("m.pt2", truncated, "truncated"),
        ("m.pt2", lambda path: torch.save({"weight": torch.ones(1)}, path), "of another kind"),
        ("m.pt2", without_examples, "no example inputs"),
        ("m.py", lambda path: path.write_text("x = 1"), r"defines no build\(\)"),
        ("m.py", lambda path: path.write_text("def build(:"), "SyntaxError"),
        ("m.py", lambda path: path.write_text("import sys\nsys.exit(3)"), "SystemExit"),
        ("m.py", lambda path: path.write_text("def build(): return 1, 2"), r"not \(int, int\)"),
        ("m.py", lambda path: path.write_text(MODEL + "def later_inputs(): return [1]"), "list of tuples"),
    ],
)
def test_a_bad_model_file_is_refused_with_its_cause(tmp_path, monkeypatch, name, write, message):
    monkeypatch.syspath_prepend(tmp_path)  # so that the reader's change to sys.path is undone
    write(tmp_path / name)
    with pytest.raises(UsageError, match=message):
        model_case(str(tmp_path / name)).model(seed=0)


def test_doctor_proves_an_installed_adapter_and_names_the_mend_for_another(tmp_path):
    installed = tmp_path / "acme-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[edge_cts.backends]\nacme = interpreting:Interpreting\n")
    run = edge_cts(tmp_path, "doctor", "--backend", "acme,misbehaving:NeedsSdk")
    assert run.returncode == 2
    assert "acme: ok" in run.stdout and "pip install acme-sdk" in run.stdout
