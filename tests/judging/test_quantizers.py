"""An operator case holds a backend and its quantizer to the bits that the precision names."""

import copy
import dataclasses

import pytest
import torch
import torch.nn.functional as F
from interpreting import Interpreting
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import CATALOGUE, Address, cases_in
from edge_cts.conformance.operands import W, X, case


def _to_five_bits(integers):
    return ((integers / 8).round() * 8).clamp(-127, 127).to(integers.dtype)


class CuttingKernel(Interpreting):
    def op_dequantize_per_channel(self, op, arguments):
        return op(**arguments | {"input": _to_five_bits(arguments["input"])})


class CuttingQuantizer(XnnpackBackend):
    def export(self, module, inputs, dynamic_shapes, precision):
        _, quantized = super().export(module, inputs, dynamic_shapes, precision)
        for weight in quantized.buffers():
            if weight.dtype == torch.int8:
                weight.copy_(_to_five_bits(weight))
        return torch.export.export(copy.deepcopy(quantized), inputs), quantized


@pytest.mark.parametrize("case_id", ["linear/plain", "conv2d/plain", "linear/terms_1152"])
@pytest.mark.parametrize(("adapter", "blame"), [(CuttingKernel, None), (CuttingQuantizer, "quantizer")])
def test_weights_that_are_cut_to_five_bits_fail_at_int8(case_id, adapter, blame):
    outcome = pipeline.run_here(cases_in(CATALOGUE)[case_id], adapter(), "int8")
    assert (outcome.verdict, outcome.blame) == ("wrong-result", blame)


class Claiming16Bits(XnnpackBackend):
    precisions = ("16a8w",)


def test_activations_of_eight_bits_fail_at_16a8w():
    outcome = pipeline.run_here(cases_in(CATALOGUE)["linear/plain"], Claiming16Bits(), "16a8w")
    assert (outcome.verdict, outcome.blame) == ("wrong-result", "quantizer") and "16 bits" in outcome.detail


class Unfolded(XnnpackBackend):
    def export(self, module, inputs, dynamic_shapes, precision):
        prepared = prepare_pt2e(torch.export.export(module, inputs).module(), self.quantizer(precision))
        prepared(*inputs)
        quantized = convert_pt2e(prepared, fold_quantize=False)
        return super().export(module, inputs, dynamic_shapes, precision)[0], quantized


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic"])
def test_a_weight_that_keeps_its_quantize_node_is_quantized(precision):
    assert pipeline.run_here(case("c", F.linear, X(4, 16), W(8, 16)), Unfolded(), precision).verdict == "pass"


class BrokenGraph(XnnpackBackend):
    def lower(self, *arguments):
        program = super().lower(*arguments)
        broken = copy.deepcopy(program.quantized)
        (linear,) = broken.graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default)
        linear.target = torch.ops.aten.conv2d.default
        broken.recompile()
        return dataclasses.replace(program, quantized=broken)


def test_a_quantized_graph_that_cannot_run_blames_the_quantizer():
    outcome = pipeline.run_here(case("c", F.linear, X(4, 16), W(8, 16)), BrokenGraph(), "int8")
    assert (outcome.verdict, outcome.blame) == ("lowering-error", "quantizer") and "cannot run" in outcome.detail


def test_so_does_one_that_cannot_be_calibrated(tmp_path):
    """XNNPACK's quantizer turns the scalar of an integer sum into a float, as in every Hugging Face decoder."""
    path = tmp_path / "positions.py"
    path.write_text(
        "import torch\n"
        "class Model(torch.nn.Embedding):\n"
        "    def forward(self, tokens): return super().forward(tokens + 1)\n"
        "def build(): return Model(9, 4).eval(), (torch.tensor([1, 2, 5]),)"
    )
    with Runner(Settings(in_process=True)) as runner:
        record = runner.run(Address("positions", None, str(path)), "xnnpack", "int8")
    assert (record.verdict, record.blame) == ("lowering-error", "quantizer")
