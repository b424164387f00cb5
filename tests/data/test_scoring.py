"""Metrics, intervals and requirements, on outputs that the test makes up for the program."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.evaluation import intervals
from edge_cts.conformance.harness.evaluation.examiner import Examiner
from edge_cts.conformance.task import Metric, OwnMetric, Sample, Task
from edge_cts.reference.judging.expected import Value


def examined(samples, program, example=None, **task):
    """The float model gives back its first input."""
    model = Model(lambda x, *_: x, [example or (torch.zeros(9),)], task=Task(lambda: samples, "data", **task))
    examiner = Examiner(model, stateful=False)
    while calls := examiner.next_calls(7):
        if fault := examiner.score([[Value.of(program(call[0]))] for call in calls]):
            return fault
    return examiner.evaluation()


def classified(count, shift=0):
    """The last class is never right, and holds the sample's number."""
    rows = [torch.tensor([[n % 3 == 0, n % 3 == 1, n % 3 == 2, -n]]).float() for n in range(count)]
    return [Sample([(row,)], (n + shift) % 3, f"sample {n}") for n, row in enumerate(rows)]


def wrong_on_first(count):
    return lambda x: x.roll(1, 1) if -x[0, 3] < count else x * 0.9


@pytest.mark.parametrize(
    ("count", "wrong", "standing"),
    [
        (200, 0, "met"),
        (200, 2, "met"),
        (200, 8, "undecided"),
        (200, 12, "undecided"),
        (200, 20, "missed"),
        (20, 0, "undecided"),
        (20, 9, "missed"),
    ],
)
def test_a_requirement_is_decided_only_by_a_whole_interval(count, wrong, standing):
    found = examined(classified(count), wrong_on_first(wrong), max_loss=0.05)
    assert (found.standing, found.count, found.reference.value) == (standing, count, 1)
    assert found.loss.value == pytest.approx(wrong / count)
    wilson = stats.binomtest(count - wrong, count).proportion_ci(method="wilson")
    assert (found.program.low, found.program.high) == pytest.approx(wilson)


def test_floats_own_outputs_meet_any_requirement():
    found = examined(classified(5), lambda x: x * (1 + 1e-6), max_loss=0.001)
    assert (found.standing, found.equals_float) == ("met", True)


def test_wrong_labels_do_not_let_a_ruined_program_pass():
    found = examined(classified(300, shift=1), torch.zeros_like, max_loss=0.05)
    assert found.loss.high < 0.05 and found.standing == "undecided" and "check the labels" in found.doubt


@pytest.mark.parametrize(("count", "down", "up"), [(100, 0.03, 0), (200, 0.05, 0.03), (1000, 0.01, 0.01)])
def test_the_interval_of_a_loss_holds_the_truth(count, down, up):
    draws = np.random.default_rng(0).random((1000, count))
    found = [intervals.share_lost(each < down, each > 1 - up) for each in draws]
    assert np.mean([each.high >= down - up for each in found]) >= 0.97
    assert np.mean([each.low <= down - up for each in found]) >= 0.97


def test_agreement_and_cosine_leave_padding_out():
    mask, x = torch.tensor([[1, 1, 0, 0, 0, 0]]), torch.eye(6)[None]
    samples = [Sample([(x * n, mask)]) for n in range(1, 4)]

    def spoil_first(x):
        return torch.cat([x[:, 1:2], x[:, 1:]], 1)

    for metric in (Metric.TOP_1, Metric.COSINE):
        assert examined(samples, spoil_first, metric=metric, mask=1).program.value == pytest.approx(0.5)
        assert examined(samples, spoil_first, metric=metric).program.value == pytest.approx(5 / 6)


def test_perplexity_is_of_the_tokens_that_follow_each_call():
    torch.manual_seed(0)
    logits, tokens = torch.randn(8, 1, 41, 7), torch.randint(7, (8, 40))
    samples = [Sample([(x[:, :40],), (x[:, 40:],)], [y[:39], y[39:]]) for x, y in zip(logits, tokens, strict=True)]
    found = examined(samples, lambda x: 2 * x, metric=Metric.PERPLEXITY, max_loss=0.02)
    exact, got = (
        math.exp(torch.nn.functional.cross_entropy(scale * logits[:, 0, 1:].flatten(0, 1), tokens.flatten()))
        for scale in (1, 2)
    )
    assert (found.reference.value, found.program.value, found.loss.value) == pytest.approx(
        (exact, got, got / exact - 1), 1e-4
    )
    assert (found.count, found.standing) == (320, "missed")


@pytest.mark.parametrize(
    ("count", "higher_is_better", "standing"), [(40, True, "met"), (40, False, "missed"), (10, True, "undecided")]
)
def test_an_own_metric_has_a_direction_and_needs_enough_samples(count, higher_is_better, standing):
    metric = OwnMetric(lambda output, label: output.sum(), higher_is_better)
    assert examined(classified(count), lambda x: x + 1, metric=metric, max_loss=2).standing == standing


def test_nan_is_never_a_score():
    samples, root = classified(3), OwnMetric(lambda output, label: output[0, :3].sum().sqrt(), True)
    assert "metric() gave NaN" in examined(samples, lambda x: -x, metric=root).message
    assert "sample 0, output 0 is NaN" in examined(samples, lambda x: x / x).message
    with pytest.raises(UsageError, match=r"sample 0: metric\(\) gave NaN"):
        examined(samples, lambda x: x, metric=OwnMetric(lambda *_: math.nan, True))


def test_a_single_logit_and_a_stray_label_are_refused():
    with pytest.raises(UsageError, match="holds no scores of classes"):
        examined([Sample([(torch.ones(1, 1),)], 0)], lambda x: x)
    with pytest.raises(UsageError, match="the label 4, and the model has classes 0 to 3"):
        examined([Sample([(torch.ones(1, 4),)], 4)], lambda x: x)


def test_what_was_calibrated_on_is_not_evaluated_even_from_another_batch():
    samples = classified(6)
    batch = (torch.cat([samples[4].calls[0][0], samples[0].calls[0][0]]),)
    found = examined(samples, wrong_on_first(1), batch)
    assert (found.count, found.shared, found.program.value) == (4, 2, 1)
    with pytest.raises(UsageError, match="calibrated on every sample"):
        examined(samples[:1], lambda x: x, batch)
