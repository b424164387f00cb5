import numpy as np
import pytest

from edge_cts.backends.qnn import QnnBackend
from edge_cts.backends.targets.blocks import Block, Scheduling
from edge_cts.conformance.harness.latency import figures


def block(samples, waited=0.0, slices=0, control=1e-4):
    return Block(0.01, 0.002, list(samples), [control], "control", Scheduling(1.0, waited, slices), 2**20)


@pytest.mark.parametrize(
    ("count", "given"), [(99, set()), (100, {"p90_ms"}), (999, {"p90_ms"}), (1000, {"p90_ms", "p99_ms"})]
)
def test_a_percentile_needs_ten_samples_beyond_it(count, given):
    metrics = figures.latency([block(np.linspace(0, 1, count))])
    assert {"p90_ms", "p99_ms"} & set(metrics) == given
    for name in given:
        assert metrics[name] == pytest.approx(10 * int(name[1:3]))


def test_a_decoders_first_token_is_its_first_call_and_its_rate_that_of_its_steps():
    metrics = figures.generation([block([seconds] * 16) for seconds in (0.01, 0.02, 0.02, 0.02, 0.02, 0.04)], 64)
    assert (metrics["prompt_tokens"], metrics["first_token_ms"]) == (64, 2)
    assert [metrics[f"tokens_per_s{end}"] for end in ("_low", "", "_high")] == pytest.approx([25, 50, 100])


@pytest.mark.parametrize(("count", "ranks"), [(5, None), (6, (1, 6)), (10, (2, 9)), (20, (6, 15)), (100, (40, 61))])
def test_the_interval_of_a_median_has_the_ranks_of_the_sign_test(count, ranks):
    assert figures.median_interval(range(count, 0, -1)) == ranks


def test_intervals_cover_the_truth_though_the_calls_of_a_process_move_together():
    rng = np.random.default_rng(0)

    def blocks(seconds, weather):
        return [block(seconds * state * rng.lognormal(0, 0.05) * rng.lognormal(0, 0.01, 30)) for state in weather]

    latencies = ratios = 0
    for _ in range(200):
        weather = rng.lognormal(0, 0.1, 20)
        ours, theirs = blocks(0.001, weather), blocks(0.003, weather)
        metrics = figures.latency(ours) | figures.speedup("speedup", ours, theirs)
        latencies += metrics["latency_low_ms"] <= 1 <= metrics["latency_high_ms"]
        ratios += metrics["speedup_low"] <= 3 <= metrics["speedup_high"]
    assert 186 <= latencies < 200
    assert 186 <= ratios < 200


def test_a_noisy_run_says_why():
    assert figures.noise([block([1 + index / 1000]) for index in range(10)]) == ""
    assert "disagree" in figures.noise([block([1 + index / 10]) for index in range(10)])
    assert "waited for a core 50%" in figures.noise([block([1], waited=0.5)] * 10)
    assert "below its best speed" in figures.noise([block([1])] * 2 + [block([1], control=1.3e-4)] * 8)
    assert "3 of the 6 rounds" in figures.noise([block([1])] * 3)
    assert "latency_low_ms" not in figures.latency([block([1])] * 3)


def test_waiting_counts_against_a_median_only_if_it_struck_many_calls():
    short_calls, long_calls = block([0.001] * 100, 0.5, slices=10), block([0.1] * 10, 0.5, slices=10)
    assert figures.for_comparison([short_calls, long_calls]).inflated == [0, 0.5]


def test_memory_traffic_is_summed_over_the_delegates():
    summary = "== DDR bandwidth summary ==\nspill_bytes=5\nfill_bytes=5\nwrite_total_bytes={}\nread_total_bytes={}\n\n"
    counts = QnnBackend().lowering_counts
    assert counts(summary.format(10, 200) + "other lines\n" + summary.format(3000, 40000)) == {"ddr_bytes": 43210}
    assert counts("other lines\n") == {}
