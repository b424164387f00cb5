"""A failure's detail starts with its cause, and loses nothing but noise."""

import signal

import pytest

from edge_cts.backends.base import Unavailable
from edge_cts.conformance.harness.adapters import BackendSpec
from edge_cts.conformance.harness.attempts import record_of
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.isolation import Limits, attempt, death_of
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.verdicts import outcome_of_trouble
from edge_cts.reports.certification.withholding import public_record
from edge_cts.reports.failures import Stage

# In the forms that torch, ExecuTorch, QNN, tqdm and rich print.
NOISE = """\
/lib/copyreg.py:105: FutureWarning: `isinstance(treespec, LeafSpec)` is deprecated
  return cls.__new__(cls, *args)
[WARNING 2026-01-01 02:09:04,607 pass_manager.py:82] PassManager is deprecated. Please use another instead.
 [                    ]   0% [##########          ]  50% [####################] 100%
Calibrating:   0%|          | 0/3 [00:00<?, ?it/s]\rCalibrating: 100%|██████████| 3/3 [00:01<00:00,  2.9it/s]
Statistics collection ━━━━━━━━━━━━━━━━━━━━━━━━━━━━━━ 100% 1/1 • 0:00:00 • 0:00:00
"""
REFUSAL = """\
[ERROR] [Qnn ExecuTorch]:  <E> Unsupported datatypes for 'ElementWiseEqual'
[ERROR] [Qnn ExecuTorch]:  <E> Failed to validate op
[INFO 2026-01-01 02:09:11,706 qnn_partitioner.py:136] [QnnPartitioner] aten.eq.Tensor | False
"""
CAUSE = "[ERROR] [Qnn ExecuTorch]:  <E> No graph inputs present for graph [0]"
CHATTER = "".join(f"[INFO] [Qnn ExecuTorch]: step {number}\n" for number in range(60))


def outcome_of(error, log, stage=Stage.LOWER):
    def job():
        raise error

    return outcome_of_trouble(Reply(attempt(job).trouble, stage, log=log), Limits())


def test_the_last_errors_come_first_however_much_follows_them():
    outcome = outcome_of(AssertionError("Failed to compile."), f"{NOISE}{REFUSAL}{CAUSE}\n{CHATTER}")
    lines = outcome.detail.splitlines()
    assert lines[:4] == ["AssertionError: Failed to compile.", "Logged last:", f"  {CAUSE}", "Stack:"]
    assert outcome.failure.logged == "No graph inputs present for graph [0]"


def test_an_error_that_the_backend_got_past_is_shown_but_not_as_the_cause():
    outcome = outcome_of(AssertionError("Failed to compile."), REFUSAL + CHATTER)
    assert outcome.detail.splitlines()[1] == "Stack:" and not outcome.failure.logged
    assert f"got past:\n  {REFUSAL.splitlines()[0]}" in outcome.detail


def test_a_message_that_gives_its_reason_keeps_it():
    outcome = outcome_of(RuntimeError("Exception from core.cpp:112:\nno such layout"), CAUSE)
    assert outcome.detail.splitlines()[1] == "  no such layout" and not outcome.failure.logged


def test_the_delegates_reason_comes_before_the_runtimes():
    log = "[ERROR] [Qnn ExecuTorch]: handle deleted\n[method.cpp:1] CALL_DELEGATE execute failed\n"
    failure = outcome_of(RuntimeError("execute() failed with error 0x1"), log, Stage.RUN).failure
    assert failure.logged == "handle deleted" and "method.cpp:1" in failure.signature


def test_only_noise_is_dropped():
    kept = ["a.py:3: UserWarning: 3 of 4 [####] nodes", "[WARNING] 50% of the weights saturate", "plain words"]
    detail = outcome_of(KeyError("scale"), "\n".join(kept) + "\n" + NOISE * 20).detail
    assert detail.partition("\nOutput:\n")[2].splitlines() == [f"  {line}" for line in kept]


def test_a_crash_starts_with_its_last_words_and_innermost_frame():
    frames = "".join(f'  File "/lib/f{depth}.py", line 1 in call\n' for depth in range(60))
    log = f"{NOISE}free(): invalid pointer\nFatal Python error: Aborted\n\nStack (most recent call first):\n{frames}"
    detail = outcome_of_trouble(Reply(death_of(-signal.SIGABRT), Stage.RUN, log=log), Limits()).detail
    assert detail.splitlines()[2] == "  free(): invalid pointer" and "f0.py" in detail and "f59.py" in detail


def test_a_certificate_has_none_of_it():
    outcome = outcome_of(AssertionError("Failed to compile.\ncall 1 of secret"), f"{REFUSAL}{CAUSE}\n{CHATTER}")
    public = public_record(record_of(outcome, id="a", kind="execution", backend="npu"), {})
    assert public.detail == "AssertionError: Failed to compile." and "graph" not in public.model_dump_json()


@pytest.mark.parametrize(
    ("adapter", "said"), [("RaisesInPrepare", "KeyError: 'ACME_HOME'"), ("DiesInPrepare", "SIGABRT")]
)
def test_a_failure_to_start_shows_where(adapter, said):
    with pytest.raises(Unavailable) as caught:
        BackendProcess(BackendSpec(f"misbehaving:{adapter}"), Limits())
    headline, _, logged, *stack = str(caught.value).splitlines()
    assert said in headline and logged == "  ERROR: no licence server"
    assert any("misbehaving.py" in line and line.endswith("in open_sdk") for line in stack)
