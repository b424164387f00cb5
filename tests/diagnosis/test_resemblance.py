"""A known defect is named only for a failure that is like it."""

import pytest
import torch
from results import a_model

from edge_cts.conformance.diagnosis import resemblance
from edge_cts.conformance.diagnosis.resemblance import with_resemblances
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address

VERSIONS = {"executorch": "1.5.1"}
LAYOUT = "pass ChannelsLastTaggedReshapePass"


@pytest.fixture(scope="module")
def trials():
    with Runner(Settings(in_process=True)) as runner:
        yield Trials(runner, "xnnpack", "fp32")


def causes(trials, record):
    return [each.cause for each in with_resemblances(trials, record, VERSIONS).resembles]


@pytest.mark.parametrize(
    ("ops", "fields", "found"),
    [
        ("conv2d softmax", {"error": 1}, ["softmax_layout"]),
        ("conv2d softmax", {"error": 1, "culprit": LAYOUT}, ["softmax_layout"]),
        ("conv2d softmax", {"error": 1, "culprit": "kernel Softmax"}, []),
        ("conv2d relu", {"error": 1}, []),
        ("gelu", {"error": 1e-4}, ["gelu_approximate"]),
        ("gelu", {"error": 1}, []),
    ],
)
def test_a_wrong_result_goes_by_its_operators_its_size_and_its_culprit(trials, ops, fields, found):
    names = [f"aten.{name}.default" for name in ops.split()]
    assert causes(trials, a_model(verdict="wrong-result", backend="xnnpack", ops=names, **fields)) == found


def test_an_error_must_be_the_one_that_the_defects_case_gives(trials):
    address = Address("avg_pool2d/shape_3x7x9")
    record = trials.record(address, trials.attempt(address)).model_copy(update={"id": "mine"})
    assert causes(trials, record) == ["non_rank4_nhwc"]
    other = record.failure.model_copy(update={"message": "KeyError: something else"})
    assert causes(trials, record.model_copy(update={"failure": other})) == []


def test_listing_the_operators_of_a_branch_leaves_it_exportable():
    resemblance._operators.cache_clear()
    resemblance._operators("control/cond")
    model = Address("control/cond").case().model(0)
    assert "cond" in str(torch.export.export(model.module, model.inputs[0]).graph)
