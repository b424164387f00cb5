import itertools
import random
import runpy
import statistics
from pathlib import Path

import pytest

from edge_cts.reports.records import Record
from edge_cts.reports.slowdowns import _critical_rank, slowdowns

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def record(metrics, id="layer", verdict="pass", **fields):
    metrics = {"threads": 1} | metrics
    return Record(id=id, kind="latency", backend="xnnpack", verdict=verdict, metrics=metrics, **fields)


def timed(ms, seed, machine=1.0, spread=0.01, rounds=20, control="a", inflated=0.0, threads=1, **fields):
    rng = random.Random(seed)
    times = [ms * machine * rng.lognormvariate(0, spread) for _ in range(rounds)]
    controls = [0.1 * machine * rng.lognormvariate(0, 0.005) for _ in range(rounds)]
    blocks = {"ms": times, "control_ms": controls, "control": control, "inflated": [inflated] * rounds}
    return record({"latency_ms": statistics.median(times), "threads": threads}, blocks=blocks, **fields)


def compared(old, new):
    (found,) = slowdowns([old], [new])
    return found


def share_flagged(machine, factor):
    trial = runpy.run_path(str(BENCHMARKS / "slowdown_trial.py"))
    return trial["simulate"](trial["read"](BENCHMARKS / f"timings_{machine}.jsonl"), factor)


@pytest.mark.parametrize("machine", ["idle", "busy"])
def test_on_recorded_timings_an_unchanged_backend_is_flagged_at_most_once_in_twenty(machine):
    assert share_flagged(machine, 1) <= 0.05


@pytest.mark.parametrize(
    ("machine", "factor"),
    [("idle", 1.1), ("busy", 1.2), pytest.param("busy", 1.1, marks=pytest.mark.xfail(strict=True, reason="83%"))],
)
def test_on_recorded_timings_a_slowdown_is_flagged_nine_times_in_ten(machine, factor):
    assert share_flagged(machine, factor) >= 0.9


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
    quiet, disturbed = timed(1, 1, rounds=8).blocks, timed(1.3, 2, machine=1.4, rounds=30).blocks
    mixed = vars(quiet) | {key: vars(quiet)[key] + vars(disturbed)[key] for key in ("ms", "control_ms", "inflated")}
    assert compared(timed(1, 0), record({"latency_ms": 1.8}, blocks=mixed)).ratio == pytest.approx(1, abs=0.02)


def test_without_a_common_control_only_a_large_slowdown_is_significant():
    assert compared(timed(1, 0), timed(1.05, 1, control="b")).inconclusive
    assert compared(timed(1, 0), timed(1.3, 1, control="b")).significant


def test_waiting_for_a_core_is_not_charged_to_the_backend():
    assert compared(timed(1, 0), timed(1.9, 1, inflated=0.5)).inconclusive
    assert compared(timed(1, 0), timed(3, 1, inflated=0.5)).significant
    assert compared(timed(2, 0, inflated=0.5), timed(1.5, 1)).inconclusive


@pytest.mark.parametrize(
    "old",
    [
        timed(1, 0, rounds=1),
        timed(1, 0, spread=1),
        record({"latency_ms": 1}),
    ],
)
def test_what_cannot_be_told_is_inconclusive(old):
    found = compared(old, timed(1.1, 1))
    assert (found.significant, found.inconclusive) == (False, True)


@pytest.mark.parametrize("damage", [{"ms": [0]}, {"control_ms": []}, {"inflated": [2]}])
def test_damaged_blocks_are_refused_like_any_damaged_field(damage):
    with pytest.raises(ValueError, match="blocks"):
        record({"latency_ms": 1}, blocks={"ms": [1], "control_ms": [1], "control": "a", "inflated": [0]} | damage)


def test_many_measurements_raise_no_more_false_alarms_than_one():
    def run(seed):
        return [timed(1, f"{seed} {index}", spread=0.3, id=str(index)) for index in range(30)]

    assert sum(any(each.significant for each in slowdowns(run(seed), run(-seed))) for seed in range(1, 41)) <= 2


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
