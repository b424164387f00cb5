"""Trouble goes to whoever caused it: the case, the suite, the fallback or the backend. Printing is no trouble."""

import errno
import importlib.util
import os
import subprocess
import sys
from functools import partial
from unittest import mock

import pytest
import torch

from edge_cts.conformance.errors import SuiteError, UsageError
from edge_cts.conformance.harness import origins, output, pipeline, preparation
from edge_cts.conformance.harness.checks import running
from edge_cts.conformance.harness.checks.rules import Check, Row, Rule
from edge_cts.conformance.harness.isolation import ForkServer, Limits
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.reference.judging import members

HONEST = "interfering:Packing"
CASES = """
import os, torch
from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import X, case

def in_eager(action):
    return lambda x: (torch.compiler.is_exporting() or action(), x.abs())[1]

def hoard():
    return [bytearray(b"x") * 2**26 for _ in range(64)]

def shout():
    for line in ["first", *["x" * 2**20] * 100, "last"]:
        print(line)

CASES = [
    Case("unbuildable", lambda rng: {}["weights"]),
    case("unexportable", lambda x: x if x.sum() > 0 else -x, X(3)),
    case("raises", in_eager(lambda: 1 / 0), X(3)),
    case("dies", in_eager(os.abort), X(3)),
    case("hoards", in_eager(hoard), X(3)),
    case("shouts", in_eager(shout), X(3)),
    case("root", lambda x: x.abs().sqrt(), X(4, 30)),
]
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("cases") / "troubled_cases.py"
    path.write_text(CASES)
    return lambda name: Address(name, str(path))


@pytest.fixture
def here():
    with Runner(Settings(in_process=True)) as runner:
        yield runner


@pytest.fixture(scope="module")
def isolated():
    with Runner(Settings(limits=Limits(megabytes=1500))) as runner:
        yield runner


@pytest.mark.parametrize("name", ["unbuildable", "unexportable", "raises"])
def test_a_case_that_pytorch_cannot_take_is_invalid(here, own, name):
    assert here.run(own(name), HONEST, "fp32").verdict == "invalid"


def test_also_if_the_suites_own_code_is_the_first_to_call_it(here, tmp_path):
    path = tmp_path / "beyond.py"
    path.write_text("import torch\ndef build(): return torch.nn.Embedding(5, 3).eval(), (torch.tensor([1, 99]),)")
    record = here.run(Address("beyond", None, str(path)), HONEST, "fp32")
    assert record.verdict == "invalid" and record.headline.endswith("IndexError: index out of range in self")


def test_so_is_one_on_which_the_oracle_disagrees(here, monkeypatch):
    without_kernel = mock.Mock(side_effect=NotImplementedError("no float64 kernel"))
    monkeypatch.setattr(members, "evaluator", lambda node: without_kernel)
    assert here.run(Address("relu/plain"), HONEST, "fp32").verdict == "invalid"


def calls_torch_wrongly(*arguments, **keywords):
    torch.nn.Linear(2, 2)(torch.ones(3))


@pytest.mark.parametrize(
    ("owner", "name", "fault", "said"),
    [
        (preparation, "at_precision", mock.Mock(side_effect=KeyError("ours")), "preparing the case: KeyError"),
        (members, "evaluator", lambda node: calls_torch_wrongly, "judging the case: RuntimeError"),
        (torch.nn.Module, "_call_impl", mock.Mock(side_effect=MemoryError), "preparing the case: MemoryError"),
        (pipeline, "with_delegation", calls_torch_wrongly, "judging the case: RuntimeError"),
        (pipeline, "conclude", mock.Mock(side_effect=IndexError("ours")), "judging the case: IndexError"),
    ],
)
def test_an_exception_of_the_suites_own_is_an_error(here, monkeypatch, owner, name, fault, said):
    monkeypatch.setattr(owner, name, fault)
    addresses = [Address("relu/plain"), Address("abs/plain")]
    assert here.run_packed(addresses, HONEST, "fp32") == {}
    with pytest.raises(SuiteError, match=f'^the suite failed while {said}.*\n(.*\n)* +File "'):
        here.run(addresses[0], HONEST, "fp32")


def test_also_in_a_check(here, monkeypatch):
    rule = Rule(lambda case, implementation, context: int("x"), Row("passes/broken", HONEST), None, {"own": int}, False)
    monkeypatch.setattr(running, "rule_at", lambda module, function: rule)
    with pytest.raises(SuiteError, match="ValueError"):
        running.run_check(here, Check(__name__, "test", rule, "own"))


def test_the_modules_that_count_as_the_suites_own_exist():
    assert all(map(importlib.util.find_spec, origins._HARNESS))


def test_a_full_disk_is_no_verdict(here, monkeypatch):
    monkeypatch.setattr(torch.export, "save", mock.Mock(side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))))
    with pytest.raises(UsageError, match="No space left"):
        here.run(Address("relu/plain"), HONEST, "fp32")


@pytest.mark.xdist_group("whose_fault")
@pytest.mark.parametrize(("name", "said"), [("dies", "SIGABRT"), ("hoards", "1500 MB; raise --case-memory")])
def test_a_death_before_the_backend_has_the_case_is_an_error(isolated, own, name, said):
    with pytest.raises(SuiteError, match=f"^the suite failed while preparing the case: .*{said}"):
        isolated.run(own(name), HONEST, "fp32")


@pytest.mark.xdist_group("whose_fault")
def test_of_a_flood_of_output_the_head_and_the_tail_are_kept(isolated, own):
    attempt = isolated.attempt(own("shouts"), isolated.process(HONEST), "fp32")
    assert attempt.outcome.verdict == "pass"
    assert "first\nxxx" in attempt.log and "xxx\nlast\n" in attempt.log and "bytes left out]" in attempt.log
    assert len(attempt.log) < 2 * (output.HEAD_BYTES + output.TAIL_BYTES)


def test_a_flood_in_the_server_itself_blocks_nothing_and_its_death_is_told():
    server = ForkServer()
    try:
        assert server.call(partial(subprocess.call, [sys.executable, "-c", "print('x' * 10**7)"]), Limits(), None).ok
        reply = server.call(os.abort, Limits(), None)
    finally:
        server.close()
    assert "SIGABRT" in reply.why and "bytes left out]" in reply.log and len(reply.log) < 300_000


@pytest.mark.parametrize(
    ("backend", "verdict", "blame"), [("Innocent", "declined", None), ("Guilty", "wrong-result", "unknown")]
)
def test_a_wrong_result_is_the_fallbacks_only_if_it_has_the_same_values(here, own, backend, verdict, blame):
    record = here.run(own("root"), f"interfering:{backend}", "fp32")
    assert (record.verdict, record.blame) == (verdict, blame)
