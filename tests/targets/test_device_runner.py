"""The device runner, natively and under qemu, with real programs."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from device_cases import DTYPES
from remote import write_script

import tools
from edge_cts.backends.base import Platform, Unavailable
from edge_cts.backends.targets import building
from edge_cts.backends.targets.blocks import BlockRequest
from edge_cts.conformance.harness import verdicts
from edge_cts.conformance.harness.case_runner import judged
from edge_cts.conformance.harness.devices import Devices, TargetLost
from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.latency.counts import CannotCount, count_instructions
from edge_cts.conformance.harness.selection import select
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address

BACKEND = "unstable:Unstable"
LINEAR = Address("device/linear", "device_cases")


def lowered(runner, name, precision="fp32"):
    reply = runner.lower(runner.process(BACKEND), precision, "host", [Address(f"device/{name}", "device_cases")])
    assert reply.ok, reply.trace
    return reply.value


def native(runner):
    return runner.device(runner.process(BACKEND), "native")


def bits(results):
    return [[(value.dtype, value.array.shape, value.array.tobytes()) for value in row] for row in results]


@pytest.mark.parametrize("name", ["dtypes", "shapes", "updates", "scalars", "linear"])
def test_natively_it_matches_the_python_bindings_bit_for_bit(runner, name):
    program = lowered(runner, name)
    host, device = runner.process(BACKEND).execute(program), native(runner).execute(program)
    assert host.ok and device.ok, (host.why, device.why, device.log)
    assert bits(device.value) == bits(host.value)
    assert not judged(program, device, device.value, Limits()).outcome.verdict.failed
    if name == "dtypes":
        assert {value.dtype for value in device.value[0]} == {str(dtype).removeprefix("torch.") for dtype in DTYPES}


def with_program(program, change):
    files = program.program.files | {"model.pte": change(program.program.files["model.pte"])}
    return dataclasses.replace(program, program=dataclasses.replace(program.program, files=files))


@pytest.mark.parametrize(
    ("name", "spoil", "verdict"),
    [
        ("linear", lambda p: with_program(p, lambda pte: b"no program" * 20), "load-error"),
        (
            "dtypes",
            lambda p: with_program(p, lambda pte: pte.replace(b"aten::permute", b"aten::permuxe")),
            "load-error",
        ),
        ("linear", lambda p: dataclasses.replace(p, calls=[[torch.zeros(9, 40)]]), "run-error"),
    ],
)
def test_an_error_reads_as_on_the_host(runner, name, spoil, verdict):
    program = spoil(lowered(runner, name))
    replies = runner.process(BACKEND).execute(program), native(runner).execute(program)
    untraced = (reply.holding(dataclasses.replace(reply.trouble, trace="", raised_at="")) for reply in replies)
    host, device = (verdicts.outcome_of_trouble(reply, Limits()) for reply in untraced)
    assert (device.verdict, device.detail, device.failure) == (verdict, host.detail, host.failure)
    assert host.verdict == verdict
    assert ("Missing operator" in device.detail) == (name == "dtypes")


def test_an_input_that_the_protocol_cannot_carry_is_the_suites_gap(runner):
    reply = native(runner).execute(dataclasses.replace(lowered(runner, "linear"), calls=[["text"]]))
    assert verdicts.outcome_of_trouble(reply, Limits()).verdict == "invalid"


def test_a_layout_that_the_bindings_refuse_reaches_the_program(runner):
    program = lowered(runner, "volume")
    reply = native(runner).execute(program)
    assert reply.ok, reply.why
    assert not judged(program, reply, reply.value, Limits()).outcome.verdict.failed


@pytest.mark.parametrize(
    ("what", "verdict", "words"),
    [
        ("crash", "crash", "killed by SIGSEGV while running"),
        ("exit", "crash", "exited with status 0 while running"),
        ("hoard", "crash", "more than 100 MB"),
        ("hang", "timeout", "while running"),
    ],
)
def test_a_crash_or_a_hang_is_that_cases_verdict_and_the_next_case_runs(runner, fault, what, verdict, words):
    limits = Limits(seconds=2) if what == "hang" else Limits(megabytes=100)
    runner.devices = Devices(Settings(limits=limits))
    fault.write_text(what)
    record = runner.run(LINEAR, BACKEND, "fp32", "native")
    assert (record.verdict, record.blame, record.target) == (verdict, "backend", "native")
    assert words in record.headline
    assert ("about to fall" in record.detail) == (what == "crash")
    assert record.command.endswith("--target native --cases device_cases")
    fault.unlink()
    assert runner.run(LINEAR, BACKEND, "fp32", "native").verdict == "pass"


def test_a_failure_in_a_reused_runner_counts_only_if_a_fresh_one_repeats_it(runner, fault):
    fault.write_text("crash-when-worn")
    first, second = (runner.run(LINEAR, BACKEND, "fp32", "native") for _ in range(2))
    assert (first.verdict, first.detail) == ("pass", "")
    assert second.verdict == "pass"
    assert "A first try gave crash" in second.detail
    fault.write_text("crash")
    assert runner.run(LINEAR, BACKEND, "fp32", "native").verdict == "crash"


@pytest.mark.parametrize("what", ["unready-once", "grumble"])
def test_a_fault_of_the_setup_that_passes_or_does_no_harm_stops_nothing(runner, fault, what):
    fault.write_text(what)
    record = runner.run(LINEAR, BACKEND, "fp32", "native")
    assert (record.verdict, record.detail, fault.exists()) == ("pass", "", what == "grumble")


@pytest.mark.parametrize("what", ["terminated-once", "killed-once"])
def test_a_signal_from_outside_is_not_charged_to_the_backend(runner, fault, what):
    fault.write_text(what)
    assert runner.run(LINEAR, BACKEND, "fp32", "native").verdict == "pass"
    assert not fault.exists()


@pytest.mark.parametrize(("reload", "differs"), [(True, False), (False, True)])
def test_a_timed_block_compares_every_call_with_the_first(runner, monkeypatch, reload, differs):
    monkeypatch.setattr("edge_cts.backends.targets.device._MOST_SAMPLES", 5)
    program, device = lowered(runner, "updates"), native(runner)
    block = device.time_block(
        program, BlockRequest(threads=2, timed=[1, 2], warmup_seconds=0, seconds=60, reload=reload)
    ).value
    assert bits(block.results) == bits(device.execute(program).value)
    assert len(block.samples) == 5
    assert min(*block.samples, *block.control, block.load, block.first_call) > 0
    assert block.peak_bytes >= 0
    # Without a new load, the model's state makes every later call differ.
    assert [call for call, _ in block.differing] == ([1, 1] if differs else [])


def test_a_profile_names_the_delegates_operators(runner):
    assert b"Fully Connected" in native(runner).profile(lowered(runner, "linear"), threads=1, repeats=2).value


@pytest.mark.parametrize(
    ("target", "has", "lacks"),
    [
        ("qemu-aarch64:cortex-a53", "asimd", "asimdhp"),
        ("qemu-aarch64:cortex-a76", "asimdhp", "sve"),
        ("qemu-aarch64:neoverse-n1", "asimddp", "i8mm"),
        ("qemu-aarch64:max", "i8mm", "sme"),
        ("qemu-x86_64:Nehalem", "sse4_2", "avx"),
        ("qemu-x86_64:Haswell", "avx2", "avx512f"),
    ],
)
def test_an_emulated_cpu_runs_real_kernels_and_says_what_it_is(runner, target, has, lacks):
    tools.require(*(tools.QEMU_AARCH64 if "aarch64" in target else ["qemu-x86_64"]))
    info = select(runner, [BACKEND], [], [target]).targets[target]
    assert (info.cpu, info.emulated, info.runtime_version) == (target.split(":")[1], True, building.runtime_version())
    assert has in info.isa_features and lacks not in info.isa_features
    for name, precision in (("linear", "fp16"), ("linear", "int8"), ("updates", "fp32"), ("shapes", "fp32")):
        record = runner.run(Address(f"device/{name}", "device_cases"), BACKEND, precision, target)
        assert (record.verdict.failed, record.emulated) == (False, True), record.detail
        assert "max_error" in record.metrics


@pytest.mark.parametrize("says", ["qemu-aarch64 version 10.0.2", "-plugin file; version 6.2.0"])
def test_a_qemu_that_cannot_count_is_given_its_remedy(tmp_path, says):
    qemu = write_script(tmp_path / "qemu-aarch64", f"#!/bin/sh\necho '{says}'\n")
    with pytest.raises(CannotCount, match=r"To mend it: .* 7 to 10 .*=aarch64-linux-user --enable-plugins"):
        count_instructions(qemu, print)


def test_a_missing_tool_or_cpu_is_named_with_its_remedy(tmp_path, monkeypatch):
    qemu = tools.require("qemu-aarch64")
    with pytest.raises(TargetLost, match=r"no CPU 'cortex-a54'.*cortex-a53"):
        Devices(Settings()).target("qemu-aarch64:cortex-a54")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TargetLost, match=r"apt-get install qemu-user g\+\+-aarch64-linux-gnu"):
        Devices(Settings()).target("qemu-aarch64:max")
    (tmp_path / "qemu-aarch64").symlink_to(qemu)
    with pytest.raises(TargetLost, match=r"apt-get install g\+\+-aarch64-linux-gnu"):
        Devices(Settings()).target("qemu-aarch64:max")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo edge-cts-runner 2; cat", "speaks protocol '2'"),
        ("echo 'libfoo.so: not found' >&2; exit 127", "does not start: libfoo.so: not found"),
        ("yes", "not the greeting"),
    ],
)
def test_a_runner_that_is_none_is_refused(runner, tmp_path, script, words):
    runner.devices = Devices(Settings(runners={"native": write_script(tmp_path / "mine", f"#!/bin/sh\n{script}\n")}))
    with pytest.raises(TargetLost, match=words):
        native(runner)


def test_workers_that_start_together_build_once_and_a_failed_build_leaves_nothing(tmp_path, monkeypatch):
    log, here = tmp_path / "log", Platform("linux", building.platform.machine())
    monkeypatch.setenv("EDGE_CTS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    compiler = f"#!/bin/sh\necho >> {log}; sleep 0.2; [ -e {log}.works ] || {{ echo 'error: full' >&2; exit 1; }}\n"
    write_script(tmp_path / "g++", compiler + "touch edge-cts-runner\n")
    with pytest.raises(Unavailable, match="does not compile: error: full"):
        building.build_runner(here, ())
    log.with_suffix(".works").touch()
    with ThreadPoolExecutor(4) as threads:
        (built,) = set(threads.map(lambda _: building.build_runner(here, ())[0], range(4)))
    assert built.exists()
    assert len(log.read_text()) == 3  # the failure, one compilation and one link
