"""What a phone needs, on a stand-in for adb with Android's shell and commands. No phone has run any of it."""

import dataclasses
import os
import re
import shutil

import pytest
from remote import SERIAL, only_applets, stand_in_adb, write_script
from unstable import Unstable

import tools
from edge_cts.backends.base import Platform, Unavailable
from edge_cts.backends.qnn_devices import needs_on
from edge_cts.backends.targets import building
from edge_cts.backends.targets.blocks import BlockRequest
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.devices import Devices, TargetLost, named_target
from edge_cts.conformance.harness.latency.measuring import Contender, Effort, measure
from edge_cts.conformance.harness.selection import select
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address

BACKEND, PHONE = "unstable:Unstable", f"adb://{SERIAL}"
LINEAR = Address("device/linear", "device_cases")
HTP_VERSIONS = {"SM8550": 73, "SSG2115P": 73, "SM8650": 75, "SM8750": 79}


@pytest.fixture
def phone(runner, faults_folder, tmp_path, monkeypatch):
    """The folder that stands for it. `runner` reaches it as PHONE."""
    commands = only_applets(tmp_path / "toybox", "toybox")
    stand_in_adb(tmp_path, monkeypatch, soc="SM8750P", path=commands)
    (tmp_path / "system/sh").symlink_to(tools.require("mksh"))
    monkeypatch.setenv("UNSTABLE_FOLDER", str(faults_folder))
    here, own = Platform("linux", building.platform.machine()), tmp_path / "own"
    own.mkdir()
    for path in building.build_runner(here, Unstable().target_needs(here).libraries):
        shutil.copy(path, own)
    runner.devices = Devices(Settings(runners={PHONE: own / building.RUNNER}))
    return tmp_path


@pytest.fixture
def slow_and_fast(phone):
    """Two of this machine's cores, which the phone says are unlike."""
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("pinning shows only with two cores")
    cores = sorted(os.sched_getaffinity(0))[:2]
    (phone / "cpu/online").write_text("{},{}\n".format(*cores))
    for core, capacity in zip(cores, (380, 1024), strict=True):
        write_script(phone / f"cpu/cpu{core}/cpu_capacity", f"{capacity}\n")
    return cores


def timed(runner, monkeypatch, cores="fastest", threads=1):
    monkeypatch.setattr(runner, "settings", dataclasses.replace(runner.settings, cores=cores))
    return measure(runner, LINEAR, [Contender(BACKEND, "fp32", PHONE, threads)], Effort(1, 1, 0.001))[0][0]


def test_latency_is_pinned_to_the_fastest_core_or_the_chosen_one(runner, slow_and_fast, fault, monkeypatch):
    slow, fast = map(str, slow_and_fast)
    for choice, core in (("fastest", fast), (slow, slow)):
        record = timed(runner, monkeypatch, choice)
        assert (record.verdict, record.cores, record.notes) == ("pass", core, [f"timed on core {core}"])
        assert record.command.endswith(f"--cores {slow}") == (choice == slow)
        fault.write_text("crash-if-pinned")
        detail = timed(runner, monkeypatch, choice).detail
        assert f"pinned to {core}\n" in detail and "It was right at first" in detail
        fault.unlink()
    fault.write_text("crash-if-pinned")
    for record in (timed(runner, monkeypatch, "all"), timed(runner, monkeypatch, threads=2)):
        assert (record.verdict, record.cores) == ("pass", "")


def test_cores_that_are_lost_stop_the_run_and_give_no_figure(runner, slow_and_fast, fault, monkeypatch):
    with pytest.raises(UsageError, match=r"--cores 999 on adb.*: it can use cores .*, and not 999"):
        timed(runner, monkeypatch, "999")
    fault.write_text("wander")
    with pytest.raises(TargetLost, match=r"moved off its cores.*--cores all"):
        timed(runner, monkeypatch)
    process = runner.process(BACKEND)
    lowered = runner.lower(process, "fp32", PHONE, [LINEAR]).value
    with pytest.raises(TargetLost, match=r"cannot pin: Invalid argument.*--cores all"):
        runner.device(process, PHONE).time_block(lowered, BlockRequest(1, [0], 0, 0.001, cores=[999]))


def test_a_runner_that_cannot_pin_still_times_and_says_so(runner, slow_and_fast, monkeypatch):
    del runner.device(runner.process(BACKEND), PHONE)._device.connection.hello["takes"]  # as in the first release
    record = timed(runner, monkeypatch)
    assert (record.verdict, record.cores, record.metrics["rounds"]) == ("pass", "", 1)
    assert record.notes == ["not pinned, so it may have run on slow cores: this build of the runner cannot pin"]
    with pytest.raises(UsageError, match=r"this build of the runner cannot pin.*--runner PATH"):
        timed(runner, monkeypatch, str(slow_and_fast[0]))


@pytest.mark.parametrize(("inherited", "wanted"), [("-950", "0"), ("300", "300")])
def test_a_runaway_is_stopped_before_the_phone_runs_out_and_is_not_shielded(runner, phone, fault, inherited, wanted):
    (phone / "proc/meminfo").write_text("MemTotal:         204800 kB\nMemFree:   1024 kB\n")
    (phone / "proc/oom_score_adj").write_text(f"{inherited}\n")
    assert runner.run(LINEAR, BACKEND, "fp32", PHONE).verdict == "pass"
    assert (phone / "proc/oom_score_adj").read_text() == f"{wanted}\n"
    fault.write_text("hoard")
    record = runner.run(LINEAR, BACKEND, "fp32", PHONE)
    assert (record.verdict, record.failure.kind) == ("crash", "over-memory")
    assert "more than 150 MB (all that the target can spare of its 200 MB)" in record.headline
    runner.devices.close()
    assert not list((phone / "tmp").iterdir())


def test_an_unknown_soc_is_refused_before_any_case_unless_the_target_names_its_like(runner, phone):
    with pytest.raises(UsageError, match=r"SoC is SM8750P.*\?soc=SM8750 and pass --backend-option soc=SM8750$"):
        select(runner, ["qnn"], [], [PHONE])
    described = named_target(f"{PHONE}?soc=SM8750").description
    assert (described.platform.soc, described.cpu[:7]) == ("SM8750", "SM8750P")


@pytest.mark.parametrize(
    ("reported", "option", "words"),
    [
        ("SM8635", "SM8650", r"does not know.*one of SM8550, SM8650, SM8750, SSG2115P, .*\?soc=NAME"),
        ("Tensor G4", "SM8650", "Tensor G4.*a device without Qualcomm's HTP cannot run"),
        ("SM8750", "SM8650", "compiled for SM8650.*pass --backend-option soc=SM8750"),
        ("SSG2115P", "SM8550", "pass --backend-option soc=SSG2115P"),  # one version of the HTP, with less memory
    ],
)
def test_a_soc_that_programs_are_not_compiled_for_is_refused(tmp_path, reported, option, words):
    with pytest.raises(Unavailable, match=words):
        needs_on(Platform("android", "aarch64", soc=reported), option, HTP_VERSIONS, tmp_path)
    assert needs_on(Platform("android", "aarch64", True, reported), option, HTP_VERSIONS, tmp_path) is None


@pytest.mark.parametrize("reported", ["SM8750", ""])
def test_a_fitting_soc_gets_its_libraries_and_only_faults_of_the_setup_are_excused(tmp_path, reported):
    for name in ("Htp", "System", "HtpPrepare", "HtpV79Stub"):
        write_script(tmp_path / f"lib/aarch64-android/libQnn{name}.so", "")
    skel = write_script(tmp_path / "lib/hexagon-v79/unsigned/libQnnHtpV79Skel.so", "")
    needs = needs_on(Platform("android", "aarch64", soc=reported), "SM8750", HTP_VERSIONS, tmp_path)
    assert skel in needs.files
    # As QNN and ExecuTorch's delegate word them.
    of_the_setup = {
        "QnnDsp <E> Failed to load skel, error: 1008": True,
        "Failed to create device_handle for Backend ID 6, error=14001": True,
        "QnnDsp <E> Request feature vtcm size with value 8388608 unsupported": True,
        "Fail to load Qnn library": True,
        "Failed to interpret QNN context binary. Error code 30010.": False,
        "Fail to configure Qnn backend cache": False,
        "Fail to initialize Qnn Manager": False,
        "qnn_graph_execute failed. Error 1003": False,
    }
    assert {line: any(re.search(each, line) for each in needs.setup_faults) for line in of_the_setup} == of_the_setup
