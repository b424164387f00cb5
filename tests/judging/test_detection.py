"""The standard level catches every planted fault, and raises no alarm over honest arithmetic."""

import pytest
import torch
from faulty import FAULTS
from interpreting import Honest, Interpreting

from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.reference.judging.expected import Value
from edge_cts.reference.precision import PRECISIONS


def verdict_of(lowered, backend):
    return pipeline.conclude(lowered, lowered.parts[0], pipeline.execute(lowered, backend)).verdict


def lowered(case_id, backend, precision):
    return pipeline.lower([cases_in(CATALOGUE)[case_id]], backend, precision, seed=0)


def test_there_are_forty_faults():
    assert len(FAULTS) >= 40


@pytest.mark.parametrize("name", FAULTS)
def test_a_standard_case_tells_the_faulty_adapter_from_the_sound_one(name):
    adapter, case_id, precision = FAULTS[name]
    case = cases_in(CATALOGUE)[case_id]
    assert case.level != "full" and case.applies_to(PRECISIONS[precision]) and (case.core or precision != "int8")
    program = lowered(case_id, Interpreting(), precision)
    assert verdict_of(program, Interpreting()) == "pass"
    assert verdict_of(program, adapter()) == "wrong-result"


@pytest.mark.parametrize(
    "case_id",
    [
        *("linear/terms_4099", "linear/positive_terms", "linear/small-values_offset", "conv2d/terms_1152"),
        *("mean/positive_terms", "sum/values_offset", "sin/values_large", "sigmoid/values_large", "block/attention"),
    ],
)
def test_honest_arithmetic_passes(case_id):
    assert pipeline.run_here(cases_in(CATALOGUE)[case_id], Honest()).verdict == "pass"


DISTORTIONS = {
    "scaled by 1.03": lambda y: y * 1.03,
    "0.09 added": lambda y: y + 0.09,
    "rounded to bfloat16": lambda y: y.bfloat16().to(y.dtype),
    "zeros": torch.zeros_like,
}


class Distorting(XnnpackBackend):
    def __init__(self, distortion):
        super().__init__()
        self.distortion = distortion

    def load(self, program):
        run = super().load(program)
        return lambda *inputs: [self.distortion(output) for output in run(*inputs)]


@pytest.mark.parametrize("case_id", ["linear/plain", "sigmoid/plain", "permute/plain", "chain/conv+batch_norm+relu"])
def test_distortions_of_the_real_xnnpack_are_caught(case_id):
    program = lowered(case_id, XnnpackBackend(), "fp32")
    assert verdict_of(program, XnnpackBackend()) == "pass"
    verdicts = {name: verdict_of(program, Distorting(distortion)) for name, distortion in DISTORTIONS.items()}
    assert verdicts == dict.fromkeys(DISTORTIONS, "wrong-result")


@pytest.mark.parametrize("precision", ["fp16", "int8", "int8-dynamic"])
def test_zeros_and_a_scale_are_caught_on_a_sum_of_1152_products(precision):
    program = lowered("linear/terms_1152", XnnpackBackend(), precision)
    assert verdict_of(program, XnnpackBackend()) == "pass"
    assert verdict_of(program, Distorting(DISTORTIONS["zeros"])) == "wrong-result"
    assert verdict_of(program, Distorting(DISTORTIONS["scaled by 1.03"])) == "wrong-result"


def test_a_missing_or_extra_output_is_a_wrong_result():
    program = lowered("relu/plain", Interpreting(), "fp32")
    results = pipeline.execute(program, Interpreting())
    for changed in ([call[1:] for call in results], [[Value.of(1.0), *call] for call in results]):
        assert "outputs, expected 1" in pipeline.conclude(program, program.parts[0], changed).detail
