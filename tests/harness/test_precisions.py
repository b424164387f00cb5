"""An adapter may declare a precision, and replace the steps of quantization."""

import pytest
import torch
from commands import edge_cts, records_in
from own_precisions import Bfloat16, Bfloat16OffByATenth, FiveBits

from edge_cts.backends import registry
from edge_cts.backends.base import Precision
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.adapters import BackendSpec, describe
from edge_cts.conformance.harness.pipeline import run_here
from edge_cts.conformance.harness.sources import Address
from edge_cts.reports.runs import read_results


def outcome(case_id, backend, precision):
    return run_here(Address(case_id).case(), backend, precision)


@pytest.mark.parametrize("case_id", ["add/plain", "linear/plain", "chain/conv+batch_norm+relu"])
def test_a_float_precision_of_its_own_is_judged_at_that_type(case_id):
    assert outcome(case_id, Bfloat16(), "brain16").verdict == "pass"
    assert outcome(case_id, Bfloat16OffByATenth(), "brain16").verdict == "wrong-result"


def test_a_quantized_precision_of_its_own_is_held_to_its_bits(tmp_path):
    choice = "--backend", "own_precisions:FiveBits", "--case", "linear/terms_1152", "--results", "r"
    assert edge_cts(tmp_path, "run", *choice, "--precision", "8A5W").returncode == 0
    assert records_in(tmp_path / "r")["linear/terms_1152"]["verdict"] == "pass"
    assert read_results(tmp_path / "r")[1][0].is_quantized
    boast = outcome("linear/terms_1152", FiveBits(), "boasting")
    assert (boast.verdict, boast.blame) == ("wrong-result", "quantizer") and "8 bits" in boast.detail


@pytest.mark.parametrize(
    ("rows", "names", "cause"),
    [
        ((), ("int7",), "lists the precision int7"),
        ((Precision("int8", weight_bits=2),), ("int8",), "redefines the precision int8"),
        (("int7",), ("int7",), "must be a tuple of Precision"),
    ],
)
def test_a_wrong_declaration_is_refused(monkeypatch, rows, names, cause):
    adapter = type("Adapter", (Bfloat16,), {"own_precisions": rows, "precisions": names})
    monkeypatch.setattr(registry, "create", lambda *_: adapter())
    with pytest.raises(UsageError, match=cause):
        describe(BackendSpec("vendor"))


@pytest.mark.parametrize(
    "row", [{"name": "INT7"}, {"dtype": "float8"}, {"activation_bits": 8}, {"weight_bits": 8, "sqnr_floor_db": 0}]
)
def test_a_row_that_makes_no_sense_is_refused(row):
    with pytest.raises(ValueError):
        Precision(**{"name": "mine"} | row)


class CalibratedOnTooLittle(XnnpackBackend):
    def calibrate_quantization(self, prepared, inputs, precision):
        prepared(*(each / 20 for each in inputs))


class WeightsLeftUnfolded(XnnpackBackend):
    def convert_quantization(self, prepared, precision):
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

        return convert_pt2e(prepared, fold_quantize=False)


def test_the_steps_of_quantization_can_be_replaced():
    assert outcome("linear/plain", XnnpackBackend(), "int8").verdict == "pass"
    assert outcome("linear/plain", CalibratedOnTooLittle(), "int8").blame == "quantizer"
    for backend, has_integers in ((XnnpackBackend(), True), (WeightsLeftUnfolded(), False)):
        _, quantized = backend.export(torch.nn.Linear(3, 3), (torch.ones(2, 3),), None, "int8")
        assert any(each.dtype == torch.int8 for each in quantized.buffers()) == has_integers
