import itertools
import random
import re
import runpy
import statistics
from pathlib import Path

import pytest

from edge_cts.backends.targets.blocks import Block, Scheduling
from edge_cts.conformance.harness.latency import figures
from edge_cts.reports.records import Record
from edge_cts.reports.slowdowns import _critical_rank, slowdowns

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
TRIAL = runpy.run_path(str(BENCHMARKS / "slowdown_trial.py"))
MACHINES = "idle", "busy", "overloaded"


def record(metrics, id="layer", verdict="pass", **fields):
    metrics = {"threads": 1} | metrics
    return Record(id=id, kind="latency", backend="xnnpack", verdict=verdict, metrics=metrics, **fields)


def timed(ms, seed, machine=1.0, spread=0.01, rounds=20, control="a", inflated=0.0, threads=1, **fields):
    rng = random.Random(seed)
    times = [ms * machine * rng.lognormvariate(0, spread) for _ in range(rounds)]
    controls = [0.1 * machine * rng.lognormvariate(0, 0.005) for _ in range(rounds)]
    blocks = {"ms": times, "control_ms": controls, "control": control, "inflated": [inflated] * rounds}
    return record({"latency_ms": statistics.median(times), "threads": threads}, blocks=blocks, **fields)


def with_rounds(*records):
    """One record that holds the rounds of all."""
    keys = "ms", "control_ms", "inflated"
    blocks = {key: [value for each in records for value in getattr(each.blocks, key)] for key in keys}
    return record({"latency_ms": statistics.median(blocks["ms"])}, blocks=blocks | {"control": "a"})


def compared(old, new):
    (found,) = slowdowns([old], [new])
    return found


def recorded(machine):
    return TRIAL["read"](BENCHMARKS / f"timings_{machine}.jsonl")


def share(answers, answer):
    return answers[answer] / answers.total()


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("machine", MACHINES)
def test_on_recorded_timings_neither_wrong_answer_comes_once_in_twenty(machine, together):
    unchanged, slowed = (TRIAL["count"](recorded(machine), slowed, together) for slowed in (False, True))
    assert share(unchanged, "slower") < 0.05
    assert share(slowed, "cleared") < 0.05


@pytest.mark.parametrize(
    ("machine", "factor", "answer"),
    [("idle", 1, "cleared"), ("idle", 1.1, "slower"), ("busy", 1.2, "slower")],
)
def test_on_resampled_timings_the_right_answer_comes_nine_times_in_ten(machine, factor, answer):
    assert share(TRIAL["simulate"](recorded(machine), factor), answer) >= 0.9


def test_a_slowdown_is_described_with_its_interval():
    found = compared(timed(1, 0), timed(1.1, 1))
    assert found.significant
    assert 1 < found.interval[0] < found.ratio < found.interval[1]
    assert found.ratio == pytest.approx(1.1, abs=0.01)
    assert found.description.startswith("layer on xnnpack: ")


@pytest.mark.parametrize("ms", [0.5, 1, 1.01])
def test_no_slowdown(ms):
    found = compared(timed(1, 0), timed(ms, 1))
    assert not found.significant
    assert not found.inconclusive


def test_the_control_tells_the_machine_from_the_backend():
    assert not compared(timed(1, 0), timed(1, 1, machine=1.3)).significant
    assert compared(timed(1, 0), timed(1.1, 1, machine=0.9)).significant


def test_rounds_on_a_disturbed_machine_give_way_to_the_others():
    mixed = with_rounds(timed(1, 1, rounds=8), timed(1.3, 2, machine=1.4, rounds=30))
    assert compared(timed(1, 0), mixed).ratio == pytest.approx(1, abs=0.02)


def test_a_few_lucky_controls_do_not_shut_out_the_usual_rounds():
    lucky = timed(1 / 0.85, 1, machine=0.85, rounds=4)
    assert compared(timed(1, 0), with_rounds(lucky, timed(1, 2))).ratio == pytest.approx(1, abs=0.02)


def busy_in_a_few_rounds(ms):
    return with_rounds(timed(ms, 1, rounds=16), timed(ms, 2, rounds=4, inflated=0.3))


def busy_with_short_calls(ms, waited=0.5):
    """The harness's own record of it, in which no median is inflated."""
    waiting = Scheduling(seconds=1, waited=waited, slices=1)
    blocks = [Block(0, 0, [each / 1e3] * 9, [1e-4], "a", waiting, None) for each in timed(ms, 1).blocks.ms]
    return record({"latency_ms": ms}, blocks=figures.for_comparison(blocks), noise=figures.noise(blocks))


@pytest.mark.parametrize("busy", [busy_in_a_few_rounds, busy_with_short_calls])
def test_on_a_busy_machine_only_a_large_change_is_judged(busy):
    assert compared(timed(1, 0), timed(1.07, 1)).significant
    for ms in (1, 1.07):
        assert "too noisy to judge: NEW waited for a core" in compared(timed(1, 0), busy(ms)).description
        assert "too noisy to judge: OLD waited for a core" in compared(busy(1), timed(1.01 * ms, 0)).description
    assert compared(busy(1), busy(2)).significant
    faster = compared(busy(1), busy(0.8))
    assert (faster.significant, faster.inconclusive) == (False, False)


def test_a_run_with_less_of_a_core_may_be_that_much_slower():
    half, quarter = 0.5, 0.75
    assert compared(busy_with_short_calls(1, half), busy_with_short_calls(1.8, quarter)).inconclusive
    assert compared(busy_with_short_calls(1, half), busy_with_short_calls(2.5, quarter)).significant
    assert compared(busy_with_short_calls(1, quarter), busy_with_short_calls(0.7, half)).inconclusive


def test_one_short_wait_does_not_make_a_machine_busy():
    assert compared(timed(1, 0), with_rounds(timed(1.1, 1), timed(1.1, 2, rounds=1, inflated=0.1))).significant


def test_without_a_common_control_only_a_large_slowdown_is_significant():
    assert compared(timed(1, 0), timed(1.05, 1, control="b")).inconclusive
    assert compared(timed(1, 0), timed(1.3, 1, control="b")).significant


def test_waiting_for_a_core_is_not_charged_to_the_backend():
    assert compared(timed(1, 0), timed(1.9, 1, inflated=0.5)).inconclusive
    assert compared(timed(1, 0), timed(3, 1, inflated=0.5)).significant
    assert compared(timed(2, 0, inflated=0.5), timed(1.5, 1)).inconclusive


@pytest.mark.parametrize(
    ("old", "why"),
    [
        (timed(1, 0, rounds=1), "there are too few rounds"),
        (record({"latency_ms": 1}), "there are too few rounds"),
        (timed(1, 0, spread=1), "the rounds disagree"),
        (timed(1, 0, spread=1, inflated=0.001), "the rounds disagree"),
        (timed(1, 0, spread=1, inflated=0.1), "OLD waited for a core"),
        (timed(1, 0, machine=2), "the machine changed speed"),
        (timed(1, 0, control="b"), "the controls differ"),
        (timed(0.5, 0, cores="4-7"), "OLD ran on cores 4-7, and NEW on all"),
    ],
)
def test_what_cannot_be_judged_says_why_and_what_to_do(old, why):
    found = compared(old, timed(1.1, 1))
    assert (found.significant, found.inconclusive) == (False, True)
    assert re.search(rf"too noisy to judge: {why}.*\. Measure ", found.description)


@pytest.mark.parametrize("damage", [{"ms": [0]}, {"control_ms": []}, {"inflated": [2]}])
def test_damaged_blocks_are_refused_like_any_damaged_field(damage):
    with pytest.raises(ValueError, match="blocks"):
        record({"latency_ms": 1}, blocks={"ms": [1], "control_ms": [1], "control": "a", "inflated": [0]} | damage)


def test_many_measurements_raise_no_more_false_alarms_than_one():
    def run(seed):
        return [timed(1, f"{seed} {index}", spread=0.3, id=str(index)) for index in range(30)]

    assert sum(any(each.significant for each in slowdowns(run(seed), run(-seed))) for seed in range(1, 41)) <= 2


def test_many_measurements_are_cleared_as_readily_as_one():
    old, new = ([timed(1, seed, spread=0.04, id=str(index)) for index in range(30)] for seed in (0, 1))
    assert slowdowns(old, new)[0].interval[1] == compared(old[0], new[0]).interval[1]


def test_only_like_is_compared_with_like():
    others = [
        timed(2, 1, threads=4),
        timed(2, 1, target="native"),
        timed(2, 1, backend_options={"soc": "other"}),
        timed(2, 1, verdict="wrong-result"),
        record({"emulated_ms": 2}),
    ]
    assert slowdowns([timed(1, 0), record({"emulated_ms": 1}, id="old")], others) == []


@pytest.mark.parametrize("metric", ["instructions", "ddr_bytes"])
def test_counts_need_no_statistics(metric):
    assert not compared(record({metric: 1000}), record({metric: 1010})).significant
    found = compared(record({metric: 1000}), record({metric: 1030}))
    assert found.significant
    assert "not a latency" in found.description


@pytest.mark.parametrize(("n", "m"), [(1, 12), (3, 3), (4, 4), (5, 8), (8, 5), (7, 7)])
@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.2])
def test_the_critical_rank_against_every_ordering(n, m, alpha):
    values = sorted(sum(ranks) - sum(range(n)) for ranks in itertools.combinations(range(n + m), n))
    assert _critical_rank(n, m, alpha) == values[int(alpha / 2 * len(values))]
