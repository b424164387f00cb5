"""The timing loop, on a clock that only the program moves."""

import math
from types import SimpleNamespace

import pytest
import torch

from edge_cts.backends.targets.blocks import BlockRequest
from edge_cts.conformance.harness.latency import blocks
from edge_cts.conformance.harness.latency.blocks import time_block

CALLS = [[torch.full((4,), float(value))] for value in (1, 2, 3)]
TICK = 2**-10


class Program:
    """Doubles its input. `spoil(number, output)` changes what a call gives, and `cost(number)` how long it takes."""

    def __init__(self, spoil=lambda number, output: output, cost=lambda number: TICK):
        self.now, self.seen, self.spoil, self.cost = 0.0, [], spoil, cost

    def load(self):
        self.seen.append("load")
        self.now += 8 * TICK
        return self

    def __call__(self, x):
        number = len(self.seen) - self.seen.count("load")
        self.seen.append(int(x[0]))
        self.now += self.cost(number)
        return [self.spoil(number, x * 2)]


@pytest.fixture
def run(monkeypatch):
    def run(program, timed=(0, 1, 2), warmup=0, ticks=30, **options):
        monkeypatch.setattr(blocks, "time", SimpleNamespace(perf_counter=lambda: program.now))
        return time_block(program.load, CALLS, BlockRequest(1, timed, warmup * TICK, ticks * TICK, **options))

    return run


def test_load_first_call_and_warm_up_are_kept_out_of_the_samples(run):
    block = run(Program(cost=lambda number: TICK * (5 if number == 0 else 2 if number < 6 else 1)), warmup=15)
    assert (block.load, block.first_call) == (8 * TICK, 5 * TICK)
    assert block.samples == [TICK] * 30
    assert len(block.control) > 5


def test_a_call_longer_than_the_round_still_gives_a_sample(run):
    assert run(Program(cost=lambda number: 100.0)).samples == [100.0]


def test_the_timed_inputs_take_turns(run):
    program = Program()
    block = run(program, timed=(0, 2), ticks=4)
    assert program.seen == ["load", 1, 2, 3, 1, 3, 1, 3]
    assert [row[0].array[0] for row in block.results] == [2, 4, 6]
    assert block.differing == []


def test_a_model_with_state_is_loaded_anew_for_each_pass(run):
    program = Program()
    block = run(program, timed=(1, 2), ticks=22, reload=True)
    assert program.seen == ["load", 1, 2, 3] * 3
    assert block.samples == [TICK] * 4


def test_each_step_of_a_model_with_state_is_timed_however_short_the_round(run):
    assert run(Program(), timed=(1, 2), ticks=1, reload=True).samples == [TICK] * 2


def test_inputs_that_the_model_updates_are_restored(run):
    class InPlace(Program):
        def __call__(self, x):
            outputs = super().__call__(x)
            x.add_(10)
            return outputs

    program = InPlace()
    assert run(program, updates_inputs=True).differing == []
    assert set(program.seen) == {"load", 1, 2, 3}


@pytest.mark.parametrize(
    "fault", [lambda y: y + 1, lambda y: y * math.nan, lambda y: y.view(2, 2), torch.Tensor.double]
)
def test_one_bad_call_is_found_among_harmless_differences(run, fault):
    block = run(Program(lambda number, y: fault(y) if number == 16 else y + number * 1e-6))
    kept = dict(block.differing)[1][0]
    wanted = fault(CALLS[1][0] * 2)
    assert kept.dtype == str(wanted.dtype).removeprefix("torch.")
    torch.testing.assert_close(torch.from_numpy(kept.array), wanted.double(), equal_nan=True)
    assert any(results[1][0] is kept for results in block.results_to_judge())


def test_a_runtime_that_reuses_its_output_memory_is_not_taken_for_wrong(run):
    arena = torch.empty(4)
    block = run(Program(lambda number, y: arena.copy_(y)))
    assert [row[0].array[0] for row in block.results] == [2, 4, 6]
    assert block.differing == []


def test_peak_memory_counts_what_a_call_takes_and_frees(run):
    def hungry(number, y):
        return y + torch.zeros(2**25).add_(0)[0] if number == 0 else y

    assert 120 < run(Program(hungry)).peak_bytes / 2**20 < 150
    assert run(Program()).peak_bytes / 2**20 < 10
