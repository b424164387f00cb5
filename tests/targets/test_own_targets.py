"""A vendor's own target is found by name, and its trouble is never a verdict."""

import importlib
import re
import threading
from pathlib import Path

import pytest
import vendors_package

from edge_cts.backends.targets import machines
from edge_cts.backends.targets.machines import ConnectionLost
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.devices import Devices, TargetLost, named_target
from edge_cts.conformance.harness.settings import Settings


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    return vendors_package.install(tmp_path, monkeypatch)


@pytest.fixture
def board():
    return importlib.import_module("acme_lab").Board


def info_of(name):
    """With a runner that is never started, so that none is built."""
    return Devices(Settings(runners={name: Path("acmectl")})).info(name)


@pytest.mark.parametrize(
    ("name", "provider"), [("acme-lab://7", "acme_lab:Board of acme-sdk 2.1"), ("acme_lab:Board://7", "acme_lab:Board")]
)
def test_it_is_found_by_entry_point_or_by_class(name, provider):
    info = info_of(f"{name}?allow=flush-subnormals")
    assert (info.provider, info.allowances, info.emulated) == (provider, ["flush-subnormals"], False)
    assert info.architecture == info_of("native").architecture and not info_of("native").provider


@pytest.mark.parametrize(
    "declared", [{"emulator": "acme-sim"}, {"launcher": ["acme-sim", "-q"], "architecture": "z80"}]
)
def test_a_simulator_is_marked_and_does_not_borrow_the_hosts_processor(board, monkeypatch, declared):
    for name, value in declared.items():
        monkeypatch.setattr(board, name, value)
    info = info_of("acme-lab://7")
    assert (info.emulated, info.emulator, info.cpu, info.isa_features) == (True, "acme-sim", "acme-sim", [])
    assert named_target("acme-lab://7").launcher == declared.get("launcher", [])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acme-lab", "target acme-lab: it needs a board's number"),
        ("acme-lob://7", "adb://serial, acme-lab, module:Class"),
        ("acme-lab://7?fast", "after ? it takes"),
        ("acme-lab://me:secret@7", "target 7: a password would be stored"),
        ("acme_lob:Board://7", "cannot import acme_lob:Board: ModuleNotFoundError"),
        ("acme_lab:subprocess", "is not a subclass of edge_cts.backends.targets.own.OwnTarget"),
        ("acme_lab:OwnTarget", "abstract methods command, push"),
        ("ssh:board", "unknown target"),
    ],
)
def test_a_bad_name_gets_one_clear_error(name, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        named_target(name)


def test_no_entry_point_takes_the_place_of_one_of_ours(package):
    (package / "entry_points.txt").write_text("[edge_cts.targets]\nnative = no:Such\nssh = no:Such\n")
    assert not named_target("native").description.provider
    with pytest.raises(UsageError, match="unknown target 'ssh'"):
        named_target("ssh")


def test_a_board_that_is_off_gives_the_vendors_remedy():
    with pytest.raises(TargetLost, match=r"cannot reach it: board 8 is off\. To mend it: power the board"):
        info_of("acme-lab://8")


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("command", lambda self, script: 1 / 0, "command() raised ZeroDivisionError: division by zero"),
        ("command", lambda self, script: f"acmectl {script}", "it must give a list of strings"),
        ("launcher", "acme-sim", "the launcher of acme_lab:Board must be a list of strings"),
        ("emulator", True, "the emulator of acme_lab:Board must be a string"),
    ],
)
def test_a_mistake_in_the_class_is_named(board, monkeypatch, member, value, message):
    monkeypatch.setattr(board, member, value)
    with pytest.raises(UsageError, match=re.escape(message)):
        info_of("acme-lab://7")


def test_a_copy_that_fails_is_a_lost_connection(tmp_path):
    with pytest.raises(ConnectionLost, match=r"push\(\) raised CalledProcessError"):
        named_target("acme-lab://8").machine.push({"file": Path(__file__)}, str(tmp_path))


def test_a_copy_that_hangs_is_a_lost_connection(board, monkeypatch, tmp_path):
    released = threading.Event()
    monkeypatch.setattr(board, "push", lambda *_: released.wait())
    monkeypatch.setattr(machines, "ANSWER_SECONDS", 0.1)
    with pytest.raises(ConnectionLost, match=r"^push\(\) did not return within"):
        named_target("acme-lab://7").machine.push({"file": Path(__file__)}, str(tmp_path))
    released.set()
