"""ssh against a real sshd on loopback, and adb against a stand-in."""

import contextlib
import importlib.metadata
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import psutil
import pytest
from remote import SERIAL, eventually, only_applets, stand_in_adb, write_script

import tools
from edge_cts.backends import qnn_sdk
from edge_cts.backends.base import Platform, Unavailable
from edge_cts.backends.targets import building, machines
from edge_cts.backends.targets.device import runner_files
from edge_cts.backends.targets.resources import Resources
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.devices import DeviceProcess, Devices, TargetLost, named_target
from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.selection import parse_runners, select
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address

BACKEND = "unstable:Unstable"
LINEAR = Address("device/linear", "device_cases")
PHONE = f"adb://{SERIAL}"


@pytest.fixture
def scratch(tmp_path):
    """A remote folder whose name a shell would like to interpret."""
    folder = tmp_path / 'it\'s a "lab" $(touch pwned) `id`; *'
    folder.mkdir()
    (folder / "mine").touch()
    return folder


def left_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != "mine")


def test_ssh_runs_in_a_quoted_folder_through_the_users_alias_and_cleans_up(runner, sshd, scratch, fault):
    (sshd.folder / ".bashrc").write_text("printf 'Welcome to the lab'\n")
    target = f"ssh://Board{quote(str(scratch))}"
    info = select(runner, [BACKEND], [], [target]).targets[target]
    assert info == runner.target_info("host")
    assert runner.run(LINEAR, BACKEND, "fp32", target).verdict == "pass"
    fault.write_text("crash")
    assert "SIGSEGV" in runner.run(LINEAR, BACKEND, "fp32", target).headline
    assert len(left_in(scratch)) == 1
    runner.devices.close()
    assert [path.name for path in scratch.iterdir()] == ["mine"]


@pytest.mark.parametrize("trusting", [None, "stranger"])
def test_ssh_refuses_a_host_whose_key_is_unknown_or_changed(sshd, monkeypatch, trusting):
    monkeypatch.setenv("EDGE_CTS_SSH", f"ssh -F {sshd.client_config('wary', trusting)}")
    with pytest.raises(TargetLost, match="Host key verification failed"):
        Devices(Settings()).target(sshd.target)


@pytest.mark.parametrize("how", ["dropped", "silent", "for good"])
def test_a_lost_connection_is_retried_and_is_never_a_verdict(runner, sshd, scratch, fault, monkeypatch, how):
    target = sshd.target + quote(str(scratch))
    assert runner.run(LINEAR, BACKEND, "fp32", target).verdict == "pass"
    (old,) = left_in(scratch)
    if how == "silent":
        monkeypatch.setattr(machines, "ANSWER_SECONDS", 8)
    fault.write_text("hang-once")
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(runner.run, LINEAR, BACKEND, "fp32", target)
        eventually(lambda: not fault.exists())
        if how == "silent":
            for session in sshd.sessions():
                with contextlib.suppress(psutil.NoSuchProcess):
                    session.suspend()
        else:
            sshd.drop_connections() if how == "dropped" else sshd.stop()
        if how == "for good":
            with pytest.raises(TargetLost, match=r"lost the connection .* after 3 tries"):
                running.result()
        else:
            assert (running.result().verdict, running.result().detail) == ("pass", "")
            assert old not in left_in(scratch)
    runner.devices.close()
    eventually(lambda: not left_in(scratch))


@pytest.mark.parametrize(("box", "shell"), [("busybox", "busybox"), ("toybox", "mksh")])
def test_a_board_needs_no_more_than_a_small_systems_commands(runner, scratch, tmp_path, monkeypatch, box, shell):
    commands = only_applets(tmp_path / "bin", box)
    for name in ("sh", "tar"):
        (commands / name).unlink(missing_ok=True)
    (commands / "sh").symlink_to(tools.require(shell))
    # Buildroot's has few options, and no -m.
    small_tar = f'#!/bin/sh\necho >{tmp_path}/unpacked; [ "$*" = "-xf -" ] && exec {tools.require(box)} tar "$@"\n'
    write_script(commands / "tar", small_tar)
    login = f'#!/bin/sh\nfor last; do :; done; exec env -i PATH={commands} sh -c "$last"\n'
    monkeypatch.setenv("EDGE_CTS_SSH", str(write_script(tmp_path / "ssh", login)))
    target = f"ssh://board{quote(str(scratch))}"
    assert runner.run(LINEAR, BACKEND, "fp32", target).verdict == "pass"
    assert runner.target_info(target) == runner.target_info("host")
    assert runner.devices.resources(target) == runner.devices.resources("host") != Resources()
    runner.devices.close()
    assert (tmp_path / "unpacked").exists() and not left_in(scratch)


@pytest.fixture(scope="module")
def vendors_runner(tmp_path_factory):
    """Built by the shipped CMake file."""
    cmake, folder = tools.require("cmake", "g++", "make"), tmp_path_factory.mktemp("build")
    package = importlib.metadata.distribution("executorch").locate_file("executorch/share/cmake")
    settings = [f"-Dexecutorch_DIR={package}", "-DEDGE_CTS_RUNTIME_VERSION=acme-7", "-DCMAKE_BUILD_TYPE=None"]
    for words in (["-S", building.SOURCES, "-B", folder, *settings], ["--build", folder]):
        done = subprocess.run([cmake, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder / "edge-cts-runner"


def test_adb_runs_a_vendors_runner_and_says_what_the_device_is(runner, vendors_runner, tmp_path, monkeypatch):
    stand_in_adb(tmp_path, monkeypatch)
    with pytest.raises(TargetLost, match=r"no wheel for android.*--runner PATH"):
        runner.target_info(PHONE)
    runner.devices = Devices(Settings(runners={PHONE: vendors_runner}))
    info = select(runner, [BACKEND], [], [PHONE]).targets[PHONE]
    assert (info.cpu[:6], info.os[:10], info.runtime_version, info.emulated) == (
        "SM8650",
        "Android 15",
        "acme-7",
        False,
    )
    assert info.runner.startswith("sha256:")
    assert runner.run(LINEAR, BACKEND, "fp32", PHONE).verdict == "pass"
    assert set((tmp_path / "commands").read_text().split()) == {"shell", "push"}
    runner.devices.close()
    assert not left_in(tmp_path / "tmp")
    with pytest.raises(TargetLost, match=r"device 'other' not found.*adb devices"):
        runner.target_info("adb://other")


def test_adb_gives_a_phone_the_qnn_libraries_and_their_search_paths(vendors_runner, tmp_path, monkeypatch):
    stand_in_adb(tmp_path, monkeypatch)
    sdk, phone = tmp_path / "my sdk", Platform("android", "aarch64")
    names = ["libQnnHtp.so", "libQnnHtpPrepare.so", "libQnnHtpV75Stub.so", "libQnnSystem.so"]
    for name in names:
        write_script(sdk / "lib/aarch64-android" / name, name)
    with pytest.raises(Unavailable, match=r"lacks lib/hexagon-v75/unsigned/libQnnHtpV75Skel.so.*QNN_SDK_ROOT"):
        qnn_sdk.htp_needs(sdk, phone, 75)
    write_script(sdk / "lib/hexagon-v75/unsigned/libQnnHtpV75Skel.so", "libQnnHtpV75Skel.so")
    seen = tmp_path / "seen"
    looks = f'(cd "$ADSP_LIBRARY_PATH" && cat *Skel.so; echo; cd "$LD_LIBRARY_PATH" && ls libQnn*) > {seen}'
    own = write_script(tmp_path / "own" / "runner", f"#!/bin/sh\n{looks}\nexec {vendors_runner}\n")
    needs, target = qnn_sdk.htp_needs(sdk, phone, 75), named_target(PHONE)
    files = runner_files(target, needs, own)
    with contextlib.closing(DeviceProcess(target, needs, files, Limits(), Resources())) as device:
        device.start()
    assert seen.read_text().split() == ["libQnnHtpV75Skel.so", *sorted([*names, "libQnnHtpV75Skel.so"])]
    assert not needs.emulated
    assert qnn_sdk.htp_needs(sdk, Platform("linux", "x86_64"), 75).emulated
    assert qnn_sdk.htp_needs(sdk, Platform("linux", "aarch64", emulated=True), 75) is None


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("pixel", "unknown target 'pixel'; choose from host, native, qemu-aarch64:CPU"),
        ("qemu-aarch64", "needs a CPU"),
        ("ssh://", "needs a host"),
        ("ssh://-oProxyCommand=id", "is no host"),
        ("ssh://a;id@board", "is no user"),
        ("ssh://board:ssh", "port must be a number"),
        ("ssh://me:secret@board", "^target board: a password"),
        ("ssh://board/a%0Ab", "control character"),
        ("adb://", "needs a serial"),
        ("adb://phone?soc=", "soc=NAME"),
        ("native?allow=anything", "allow=flush-subnormals"),
    ],
)
def test_a_malformed_target_is_refused_with_its_cause(name, words):
    with pytest.raises(UsageError, match=words):
        named_target(name)


def test_a_runner_is_for_every_target_or_for_one():
    targets = ["host", "native", "ssh://board?allow=flush-subnormals"]
    found = parse_runners(["a=b", f"{targets[2]}=c"], targets)
    assert {target: str(path) for target, path in found.items()} == {"native": "a=b", targets[2]: "c"}
    for values, chosen in ((["a"], ["host"]), (["a", "b"], targets)):
        with pytest.raises(UsageError, match="--runner"):
            parse_runners(values, chosen)
