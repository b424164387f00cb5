"""What makes runs fast changes no verdict."""

import contextlib
import os
import resource
import sqlite3
import subprocess
import sys
import time
import types
from unittest import mock

import numpy
import pytest

from edge_cts.backends import torch_speedups
from edge_cts.conformance.harness import dependencies
from edge_cts.conformance.harness.cache import LoweringCache
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address

VENDOR = """
from pathlib import Path
from interpreting import Interpreting

def note(event):
    with (Path(__file__).parent / "events").open("a") as log:
        log.write(event + " ")

class Vendor(Interpreting):
    cacheable = True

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
COMPILER = """
import subprocess

class Compiler(Vendor):
    def lower(self, *arguments):
        program = Interpreting.lower(self, *arguments)
        program.files["gain"] = subprocess.check_output("cat table", shell=True, cwd=Path(__file__).parent)
        return program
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
            return runner.run(Address("relu/plain"), "vendor:Vendor", "fp32").model_dump(include={"verdict", "cached"})

    assert verdict() == {"verdict": "pass", "cached": False}
    assert verdict() == {"verdict": "pass", "cached": True}
    assert (tmp_path / "events").read_text() == "lower load load "
    (tmp_path / "vendor_pass.py").write_text("GAIN = b'1.03'")
    assert verdict() == {"verdict": "wrong-result", "cached": False}


def test_an_adapter_that_has_not_opted_in_is_never_cached(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "vendor.py").write_text(VENDOR + COMPILER)
    verdicts = []
    with Runner(Settings(use_cache=True)) as runner:
        for gain in ("1", "1.03"):
            (tmp_path / "table").write_text(gain)
            verdicts.append(runner.run(Address("relu/plain"), "vendor:Compiler", "fp32").verdict)
    assert verdicts == ["pass", "wrong-result"]


def store(folder):
    (folder / "table").write_text("1")
    cache = LoweringCache()
    cache.put("request", Reply(bytes(100_000)), [str(folder / "table")], started_ns=time.time_ns() + 10**9)
    return cache


@pytest.mark.parametrize("pattern", ["cache.db*", "*.val"])
@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_damaged_cache_is_a_miss(tmp_path, pattern, keep):
    cache = store(tmp_path)
    assert cache.get("request").cached
    cache._store.close()
    for path in (tmp_path / "cache").rglob(pattern):
        content = path.read_bytes()
        path.write_bytes(content[: int(len(content) * keep)] or b"x" * 5000)
    assert LoweringCache().get("request") is None
    mended = store(tmp_path).get("request")
    assert (mended is not None) == (pattern == "*.val")


def test_a_cache_that_cannot_be_made_is_a_miss(tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert store(tmp_path).get("request") is None


def test_a_full_cache_is_a_miss(tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (99_000, usual[1]))
    try:
        cache = store(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert cache.get("request") is None


def test_a_locked_cache_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setattr("edge_cts.conformance.harness.cache._LOCK_SECONDS", 0.01)
    opened = store(tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "cache/lowered/cache.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert (opened.get("request"), store(tmp_path).get("request")) == (None, None)
    assert LoweringCache().get("another") is None and store(tmp_path).get("request").cached


def test_a_link_to_a_library_is_among_the_files_used(tmp_path):
    (tmp_path / "libsdk.so").symlink_to(numpy.random.mtrand.__file__)
    script = "import ctypes, sys; from edge_cts.conformance.harness import dependencies as d; "
    script += "d.watch(); ctypes.CDLL(sys.argv[1]); assert sys.argv[1] in d.files_used()"
    subprocess.run([sys.executable, "-c", script, tmp_path / "libsdk.so"], check=True)


def test_a_child_names_the_modules_of_its_server_and_its_own(monkeypatch, tmp_path):
    def load(name, file):
        monkeypatch.delitem(sys.modules, name, raising=False)
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        module.__file__ = str(tmp_path / file)

    monkeypatch.setattr(dependencies, "_inherited_files", "")
    monkeypatch.setattr(sys, "modules", dict(sys.modules))
    load("reloaded", "first.py")
    load("inherited", "inherited.py")
    dependencies.note_modules()
    load("own", "own.py")
    load("reloaded", "second.py")
    assert {str(tmp_path / f"{name}.py") for name in ("inherited", "own", "second")} <= set(dependencies.files_used())


def test_without_a_memory_map_nothing_is_known_of_the_files_used(monkeypatch):
    monkeypatch.setattr(dependencies, "loaded_libraries", mock.Mock(side_effect=FileNotFoundError))
    assert dependencies.files_used() is None


def test_an_entry_serves_only_its_own_request_environment_and_files(tmp_path, monkeypatch):
    table = tmp_path / "table.json"
    table.write_text("1")
    LoweringCache().put("request", Reply(7), [str(table)], started_ns=time.time_ns() + 10**9)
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
    LoweringCache().put("request", Reply(7), [str(tmp_path / "pass.py")], started_ns=time.time_ns() - 10**10)
    assert LoweringCache().get("request") is None


def test_a_pack_settles_the_healthy_cases_and_the_failing_ones_as_they_are_alone():
    healthy = ["relu/plain", "cumsum/plain", "linear/form_dynamic1", "conv2d/plain", "add/plain", "mean/plain"]
    failing = ["chain/conv+softmax", "max_pool2d/shape_3x7x9"]
    with Runner(Settings()) as runner:
        packed = runner.run_packed([Address(name) for name in (*healthy, *failing)], "xnnpack", "fp32")
        assert [address.id for address in packed if packed[address].verdict.failed] == failing
        assert not any("passes alone" in record.detail for record in packed.values())
        for name in healthy[:3]:
            alone = runner.run(Address(name), "xnnpack", "fp32")
            assert packed[Address(name)].model_dump(exclude={"metrics"}) == alone.model_dump(exclude={"metrics"})


DIGEST = """
import gc, hashlib, os
gc.disable()
from edge_cts.backends.import_speedups import apply_import_speedups
apply_import_speedups()
from edge_cts.backends.portable import PortableBackend
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.sources import Address
from partitioned import PARTITIONED

print(apply_speedups())
named = [("block/gated-dynamic1", "fp32"), ("linear/plain", "int8"), ("chain/conv+batch_norm", "int8")]
pack = [Address(name).case() for name in ("layer_norm/plain", "hardswish/plain", "conv2d/form_channels_last")]
lowerings = [([Address(name).case()], XnnpackBackend(), precision) for name, precision in named]
lowerings += [([PARTITIONED], XnnpackBackend(), "8da4w"), (pack, PortableBackend(), "fp16")]
for cases, backend, precision in [*lowerings, ([Address("rand/plain").case()], PortableBackend(), "fp32")]:
    program = pipeline.lower(cases, backend, precision, 0).program
    print(hashlib.sha256(program.files["model.pte"]).hexdigest(), program.nodes, flush=True)
os._exit(0)
"""


def test_the_patches_to_torch_change_no_byte_of_a_program():
    def lowered(**variables):
        environment = os.environ | {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(sys.path), **variables}
        return subprocess.run(
            [sys.executable, "-c", DIGEST], env=environment, capture_output=True, check=True
        ).stdout.split(b"\n", 1)

    (applied, patched), (still_applied, stock) = lowered(), lowered(EDGE_CTS_NO_SPEEDUPS="1")
    assert (applied, still_applied) == (b"True", b"False")
    assert patched == stock and patched.count(b"\n") == 6


def test_the_patches_stay_off_on_an_unchecked_version(monkeypatch):
    monkeypatch.setattr(torch_speedups.torch, "__version__", "2.99.0")
    assert not torch_speedups.apply_speedups.__wrapped__()
