"""The rounds, with faults planted in a backend that costs little to lower."""

import pytest
from interpreting import Interpreting

from edge_cts.conformance.harness.latency import figures, timing
from edge_cts.conformance.harness.latency.measuring import Contender, Effort, measure
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import WORKLOADS, Address

LINEAR = Address("latency/linear-512", WORKLOADS)
HONEST = Contender("interpreting:Interpreting", "fp32")
STATEFUL = """
import torch

class Cache(torch.nn.Module):
    '''A fifth call would write past the end.'''
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 3))
        self.register_buffer("position", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.rows.index_copy_(0, self.position, x)
        self.position.add_(1)
        return self.rows.sum(0)

def build():
    return Cache(), (torch.ones(1, 3),)
"""


def measured(contenders, address=LINEAR, rounds=2, **effort):
    with Runner(Settings(in_process=True)) as runner:
        return measure(
            runner,
            address,
            contenders,
            Effort(**{"rounds": rounds, "max_rounds": rounds, "min_seconds": 0.01} | effort),
        )


@pytest.mark.parametrize(("adapter", "verdict"), [("WrongLater", "wrong-result"), ("RaisesLater", "run-error")])
def test_what_fails_while_it_is_timed_has_no_latency(adapter, verdict):
    (record, samples), (other, _) = measured([Contender(f"unsteady:{adapter}", "fp32"), HONEST])
    assert record.verdict == verdict
    assert "failed while it was measured" in record.detail
    assert samples is None
    assert not {"latency_ms", "speedup", "load_ms", "lowering_s"} & set(record.metrics)
    assert other.metrics["rounds"] == 2


def test_other_bits_within_the_bounds_are_right():
    ((record, _),) = measured([Contender("unsteady:Jittery", "fp32")])
    assert (record.verdict, record.metrics["rounds"]) == ("pass", 2)


def test_each_thread_count_is_judged_and_has_its_own_record():
    (two, _), (one, _) = measured([Contender("unsteady:WrongWithThreads", "fp32", threads=count) for count in (2, 1)])
    assert (one.verdict, one.metrics["threads"]) == ("pass", 1)
    assert (two.verdict, two.metrics["threads"]) == ("wrong-result", 2)


def test_a_model_with_state_is_never_run_past_the_calls_that_were_judged(tmp_path):
    (tmp_path / "cache.py").write_text(STATEFUL)
    ((record, samples),) = measured([HONEST], Address("cache", None, str(tmp_path / "cache.py")), rounds=3)
    assert record.verdict == "pass"
    assert len(samples.backend) >= 3
    assert len(samples.eager) >= 3


def test_contenders_take_turns_in_a_changing_order(monkeypatch):
    turns = []

    def noting(name, job):
        return lambda *arguments: turns.append(name) or job(*arguments)

    for name in ("block_on_host", "block_of_eager"):
        monkeypatch.setattr(timing, name, noting(name, getattr(timing, name)))
    ((record, _),) = measured([HONEST], rounds=6)
    rounds = list(zip(turns[::2], turns[1::2], strict=True))
    assert len(rounds) == 6
    assert set(rounds) == {("block_on_host", "block_of_eager"), ("block_of_eager", "block_on_host")}
    assert record.metrics["speedup_low"] <= record.metrics["speedup"] <= record.metrics["speedup_high"]


@pytest.mark.parametrize(("quiet_after", "taken"), [(1, 2), (3, 3), (9, 4)])
def test_a_restless_machine_gets_more_rounds(monkeypatch, quiet_after, taken):
    monkeypatch.setattr(figures, "enough_undisturbed", lambda blocks, rounds: len(blocks) >= quiet_after)
    ((record, _),) = measured([HONEST], rounds=2, max_rounds=4, baselines=False)
    assert record.metrics["rounds"] == taken


def test_a_contender_that_runs_out_of_time_sits_out_and_says_so():
    ((record, _),) = measured([HONEST], rounds=20, max_seconds=1e-9, profile=True)
    assert (record.metrics["rounds"], record.metrics["noisy"]) == (1, 1)
    assert "no profile: only ExecuTorch's runtime writes an ETDump" in record.notes


def test_the_command_has_the_options_that_were_timed(monkeypatch):
    monkeypatch.setattr(Interpreting, "default_options", {"executor": "slow"})
    monkeypatch.setattr(Interpreting, "benchmark_options", {"executor": "quick"})
    ((record, _),) = measured([HONEST], rounds=1, baselines=False)
    assert record.backend_options == {"executor": "quick"} and record.command.endswith("executor=quick")
