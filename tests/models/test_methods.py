"""Several methods that share state."""

import pytest
from user_models import address_of, lowered, outcome

from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.export_settings import with_needed_settings

SOURCE = """
import torch
from torch import nn
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass


class Notebook(nn.Module):
    def __init__(self):
        super().__init__()
        self.into, self.out = nn.Linear(8, 8), nn.Linear(8, 3)
        self.register_buffer("total", torch.zeros(1, 8))

    def write(self, rows):
        self.total.add_(self.into(rows).mean(0, keepdim=True))
        return self.total

    def read(self, query):
        return self.out({read})


def build():
    return Notebook().eval(), {calls}

{more}
"""
CALLS = '[("write", (torch.randn(4, 8),)), ("read", (torch.randn(1, 8),)), ("write", (torch.randn(4, 8),))]'
SHARING = """
def export_recipe():
    planning = MemoryPlanningPass(share_mutable_buffers=True)
    return {"executorch_config": ExecutorchBackendConfig(memory_planning_pass=planning)}
"""
# The quantizer leaves this in float. Otherwise it makes a constant of a buffer that the method only reads.
READ = "self.total.clamp(min=query)"


@pytest.fixture(autouse=True, scope="module")
def _quick_exports():
    apply_speedups()


def notebook(folder, more=SHARING, calls=CALLS, read=READ):
    path = folder / "notebook.py"
    path.write_text(SOURCE.format(calls=calls, more=more, read=read))
    return address_of(path)


def test_one_method_sees_what_another_wrote_at_any_size(tmp_path):
    shapes = 'def dynamic_shapes(): return {"write": {"rows": {0: torch.export.Dim("rows", min=2, max=9)}}}'
    address = notebook(tmp_path, SHARING + shapes, CALLS.replace("4, 8", "3, 8", 1))
    assert outcome(address, "xnnpack").verdict == "pass"


def test_methods_that_do_not_share_are_wrong_and_the_setting_is_named(tmp_path):
    address = notebook(tmp_path, more="")
    backend, made = adapter_named("xnnpack"), lowered(address)
    assert made.program.flow == "the methods write, read"
    failure = pipeline.conclude(made, made.parts[0], pipeline.execute(made, backend))
    failure = with_needed_settings(address, failure, made.parts[0], [], lambda other: outcome(other, backend))
    assert failure.verdict == "wrong-result"
    assert failure.failure.only_with == ("share_mutable_buffers",)


def test_quantized_methods_are_held_to_one_graph(tmp_path):
    more = (
        f"{SHARING}def calibration_inputs(): return [{CALLS} for _ in range(4)]\ndef later_inputs(): return [{CALLS}]"
    )
    assert outcome(notebook(tmp_path, more), "xnnpack", "int8").verdict == "pass"


def test_state_that_quantization_makes_a_constant_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"constant of model.total in read\(\)"):
        lowered(notebook(tmp_path, read="self.total + query"), precision="int8")


@pytest.mark.parametrize(
    ("calls", "more", "message"),
    [
        ('[("wirte", (torch.ones(4, 8),))]', "", "no such method"),
        ('[("write", torch.ones(4, 8))]', "", "a tuple of tensors"),
        ('[("write", ())]', "", "does not take"),
        (CALLS.replace("4, 8", "3, 8", 1), "", "different shapes"),
        (CALLS, 'def later_inputs(): return [[("read", (torch.ones(1, 8),))]]', "of write, read, write"),
        (CALLS, "def dynamic_shapes(): return ({0: torch.export.Dim.AUTO},)", "keys are among write, read"),
    ],
)
def test_malformed_calls_are_refused(tmp_path, calls, more, message):
    with pytest.raises(UsageError, match=message):
        notebook(tmp_path, more, calls).case().model(0)
