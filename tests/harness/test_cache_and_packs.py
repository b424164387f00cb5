"""What makes runs fast changes no verdict."""

import os
import subprocess
import sys
import time

import pytest

from edge_cts.backends import torch_speedups
from edge_cts.conformance.harness.cache import LoweringCache
from edge_cts.conformance.harness.isolation import Reply
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.sources import Address

VENDOR = """
from pathlib import Path
from interpreting import Interpreting

def note(event):
    with (Path(__file__).parent / "events").open("a") as log:
        log.write(event + " ")

class Vendor(Interpreting):
    def lower(self, module, inputs, dynamic_shapes, precision):
        program = super().lower(module, inputs, dynamic_shapes, precision)
        if len(program.nodes) == 1:  # not the warm-up
            import vendor_pass
            note("lower")
            program.files["gain"] = vendor_pass.GAIN
        return program

    def load(self, program):
        note("load")
        run = super().load(program)
        return lambda x: [run(x)[0] * float(program.files["gain"])]
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_CTS_CACHE", str(tmp_path / "cache"))


def test_a_repeat_runs_again_without_lowering_and_an_edited_pass_is_lowered_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "vendor.py").write_text(VENDOR)
    (tmp_path / "vendor_pass.py").write_text("GAIN = b'1'")

    def verdict():
        with Runner(Settings(use_cache=True)) as runner:
            return runner.run(Address("relu/plain"), "vendor:Vendor", "fp32").verdict

    assert (verdict(), verdict()) == ("pass", "pass")
    assert (tmp_path / "events").read_text() == "lower load load "
    (tmp_path / "vendor_pass.py").write_text("GAIN = b'1.03'")
    assert verdict() == "wrong-result"


def test_an_entry_serves_only_its_own_request_environment_and_files(tmp_path, monkeypatch):
    table = tmp_path / "table.json"
    table.write_text("1")
    LoweringCache().put("request", Reply(value=7), [str(table)], started_ns=time.time_ns() + 10**9)
    assert LoweringCache().get("request").value == 7
    assert LoweringCache().get("another") is None
    with monkeypatch.context() as patch:
        patch.setenv("VENDOR_FAST_MATH", "1")
        assert LoweringCache().get("request") is None
    before = table.stat()
    while table.stat().st_ctime_ns == before.st_ctime_ns:
        table.write_text("2")
        os.utime(table, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert LoweringCache().get("request") is None


def test_nothing_is_stored_for_a_file_that_was_edited_during_the_run(tmp_path):
    (tmp_path / "pass.py").write_text("1")
    LoweringCache().put("request", Reply(value=7), [str(tmp_path / "pass.py")], started_ns=time.time_ns() - 10**10)
    assert LoweringCache().get("request") is None


def test_a_pack_settles_the_healthy_cases_as_they_are_alone_and_no_failure():
    healthy = ["relu/plain", "cumsum/plain", "linear/form_dynamic1", "conv2d/plain", "add/plain", "mean/plain"]
    failing = ["chain/conv+softmax", "max_pool2d/shape_3x7x9"]
    with Runner(Settings()) as runner:
        packed = runner.run_packed([Address(name) for name in (*healthy, *failing)], "xnnpack", "fp32")
        assert [address.id for address in packed if address.id in failing] == []
        for name in healthy[:3]:
            alone = runner.run(Address(name), "xnnpack", "fp32")
            assert packed[Address(name)].model_dump(exclude={"metrics"}) == alone.model_dump(exclude={"metrics"})


DIGEST = """
import hashlib, sys
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.sources import Address

print(apply_speedups())
for name, precision in [("block/gated-dynamic1", "fp32"), ("linear/plain", "int8"), ("chain/conv+batch_norm", "int8")]:
    program = pipeline.lower([Address(name).case()], XnnpackBackend(), precision, 0).program
    print(hashlib.sha256(program.files["model.pte"]).hexdigest(), program.nodes)
"""


def test_the_patches_to_torch_change_no_byte_of_a_program():
    def lowered(**variables):
        environment = os.environ | {"PYTHONHASHSEED": "0", **variables}
        return subprocess.run(
            [sys.executable, "-c", DIGEST], env=environment, capture_output=True, check=True
        ).stdout.split(b"\n", 1)

    (applied, patched), (still_applied, stock) = lowered(), lowered(EDGE_CTS_NO_SPEEDUPS="1")
    assert (applied, still_applied) == (b"True", b"False")
    assert patched == stock and patched.count(b"\n") == 3


def test_the_patches_stay_off_on_an_unchecked_version(monkeypatch):
    monkeypatch.setattr(torch_speedups.torch, "__version__", "2.99.0")
    assert not torch_speedups.apply_speedups.__wrapped__()
