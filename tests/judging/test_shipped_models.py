"""Verdicts on models as people ship them: masked, random, quantized and deep. Each rule is tried from both sides."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from honest import HONEST, OtherSums
from interpreting import Interpreting
from planted_layers import FAULTS, Planted
from torch import nn
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from edge_cts.backends.portable import PortableBackend
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.harness import in_pieces, pipeline
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.operands import W, X, case


def model(build):
    """`build` gives a module and the inputs of each call."""

    def built(rng):
        torch.manual_seed(0)
        module, *calls = build()
        return Model(module, [(each,) for each in calls], settings=frozenset())

    return Case("model", built, tags=frozenset({"model"}))


class Judged:
    """As the runner does it, in this process, and with one lowering for any number of ways to run it."""

    def __init__(self, checked, backend, precision):
        self.whole = pipeline.lower([checked], backend, precision, seed=0)
        if self.whole.parts[0].needs_pieces:
            self.pieces = pipeline.lower([dataclasses.replace(checked, in_pieces=True)], backend, precision, seed=0)

    def on(self, backend):
        whole = self.attempt(self.whole, backend)
        due = in_pieces.is_due(whole)
        return (in_pieces.combined(whole, self.attempt(self.pieces, backend)) if due else whole).outcome

    @staticmethod
    def attempt(lowered, backend):
        results = pipeline.execute(lowered, backend)
        return Attempt(pipeline.conclude(lowered, lowered.parts[0], results), lowered, results)


def changing(base, change):
    """The backend, with `change` applied to every output."""

    class Changing(base):
        def load(self, program):
            run = super().load(program)
            return lambda *inputs: [change(output.clone()) for output in run(*inputs)]

    return Changing()


def kernel(name, function):
    return type("Faulty", (Interpreting,), {f"op_{name}": lambda self, op, given: function(op(**given))})()


def verdicts(checked, precision, *backends):
    judged = Judged(checked, backends[0], precision)
    return [judged.on(backend).verdict for backend in backends]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_mask_that_is_added_hides_no_error_and_is_not_ill_conditioned(precision):
    def masked(x, weight, keep):
        scores = F.linear(x, weight) + (1.0 - keep) * torch.finfo(x.dtype).min
        return scores, scores.softmax(-1)

    checked = case("c", masked, X(8, 16), W(12, 16), X(12).exactly([1] * 3 + [0] * 9))
    assert verdicts(checked, precision, Interpreting(), kernel("linear", lambda y: y * 1.1)) == ["pass", "wrong-result"]


@pytest.mark.parametrize("tail", [lambda i: i, lambda i: F.pad(i.unsqueeze(0).int(), (2, 0)), lambda i: i * 3 + 1])
def test_an_argmax_beside_a_mask_may_not_pick_the_runner_up(tail):
    def best(x, weight):
        return tail(F.linear(x, weight).masked_fill(torch.arange(40) > 30, -1e9).argmax(-1))

    def without_the_best(scores):
        return scores.scatter(-1, scores[:, :31].argmax(-1, keepdim=True), -9.0)

    checked = case("c", best, X(6, 16), W(40, 16))
    assert verdicts(checked, "fp32", OtherSums(), kernel("linear", without_the_best)) == ["pass", "wrong-result"]


def test_an_index_may_follow_rounding_where_two_values_nearly_tie():
    weight = W(3, 64).exactly([[1.0] * 64, [1.0] * 63 + [1 + 2**-10], [0.0] * 64])
    checked = case("c", lambda x, w: F.linear(x, w).argmax(-1)[None], X(64, 64).uniform(0, 1), weight)
    tipping = kernel("linear", lambda y: torch.cat([y[:8] + torch.tensor([2**-5, 0, 0], dtype=y.dtype), y[8:]]))
    third = kernel("argmax", lambda indices: torch.cat([indices[1:], torch.tensor([2])]))
    assert verdicts(checked, "fp16", OtherSums(), tipping, third) == ["pass", "pass", "wrong-result"]


def test_a_value_that_only_a_wide_bound_lets_through_is_no_pass():
    """One column is ill-conditioned. The right answer there passes, and a wrong one proves nothing."""
    checked = case("c", lambda x, w: (x * w).sin(), X(64, 8), W(8).exactly([1] * 7 + [3e10]))
    wrong = kernel("sin", lambda y: torch.cat([y[:, :7], -y[:, 7:]], 1))
    assert verdicts(checked, "fp32", Interpreting(), wrong) == ["pass", "invalid"]


@pytest.mark.parametrize(
    ("function", "operands", "precision"),
    [
        (lambda x, w: F.linear(x, w).relu() * 3, [X(2, 8192), W(16, 8192)], "fp16"),
        (lambda x: x.relu().mean((1, 2)) * 3, [X(4, 200, 200)], "fp32"),
    ],
)
def test_a_long_sum_inside_a_graph_keeps_its_allowance(function, operands, precision):
    backends = PortableBackend(), changing(PortableBackend, lambda y: y * 1.3)
    assert verdicts(case("c", function, *operands), precision, *backends) == ["pass", "wrong-result"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("values", [X(1, 8, 9, 9), X(1, 8, 9, 9).among(0, 0, 0, 0, 0, 1), X(1, 8, 9, 9).normal(5)])
def test_a_winograd_convolution_is_honest(values, precision):
    checked = case("c", F.conv2d, values, W(4, 8, 3, 3).among(1, -1, 2), padding=1)
    assert verdicts(checked, precision, OtherSums(), kernel("conv2d", lambda y: y * 1.05)) == ["pass", "wrong-result"]


def test_what_a_dropout_does_not_reach_is_judged():
    checked = case("c", lambda x: torch.cat([x.tanh(), torch.rand_like(x)]), X(8, 8), tags=["random"])
    assert verdicts(checked, "fp32", Interpreting(), kernel("tanh", lambda y: y * 0.99)) == ["pass", "wrong-result"]


def test_a_dropout_left_on_hides_no_fault_and_gives_no_pass():
    checked = model(lambda: (nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.1), nn.Tanh()), torch.randn(4, 8)))
    judged = Judged(checked, Interpreting(), "fp32")
    honest = judged.on(Interpreting())
    assert honest.verdict == "invalid" and "aten.dropout.default" in honest.detail and "eval()" in honest.detail
    assert [judged.on(kernel(name, lambda y: y * 1.01)).verdict for name in ("linear", "tanh")] == ["wrong-result"] * 2


def test_real_defects_of_xnnpack_are_found_behind_a_mask_and_beside_pixels():
    def scores(x, weight, bias):
        return torch.addmm(bias, x, weight, alpha=0.25).masked_fill(torch.arange(12) > 8, -1e9)

    def detections(x, boxes, classes):
        return torch.cat([F.conv2d(x, boxes).sigmoid() * 640, F.conv2d(x, classes).softmax(-1)], 1)

    assert verdicts(case("c", scores, X(4, 8), W(8, 12), W(12)), "fp32", XnnpackBackend()) == ["wrong-result"]
    detector = case("c", detections, X(1, 4, 6, 6), W(4, 4, 1, 1), W(3, 4, 1, 1))
    assert verdicts(detector, "fp16", XnnpackBackend()) == ["wrong-result"]


def _mlp():
    return nn.Sequential(nn.Linear(32, 32, bias=False), nn.ReLU(), nn.Linear(32, 16, bias=False)).eval()


@pytest.mark.parametrize(("dimming", "verdict", "blame"), [(1, "pass", None), (0.02, "wrong-result", "quantizer")])
def test_accuracy_is_measured_on_inputs_that_were_not_calibrated_on(dimming, verdict, blame):
    checked = model(lambda: (_mlp(), torch.randn(16, 32) * dimming, torch.randn(16, 32)))
    outcome = pipeline.run_here(checked, XnnpackBackend(), "int8")
    assert (outcome.verdict, outcome.blame, outcome.metrics["sqnr_db"] > 6) == (verdict, blame, verdict == "pass")


class _BoxesAndScores(nn.Module):
    def __init__(self):
        super().__init__()
        self.boxes, self.scores = nn.Linear(16, 4), nn.Linear(16, 4)
        self.boxes.weight.data *= 600

    def forward(self, x):
        return torch.cat([self.boxes(x), self.scores(x)], 1)


def test_scores_that_share_a_scale_with_boxes_are_ruined_by_the_quantizer():
    outcome = pipeline.run_here(model(lambda: (_BoxesAndScores(), *torch.randn(2, 32, 16))), XnnpackBackend(), "int8")
    assert (outcome.verdict, outcome.blame) == ("wrong-result", "quantizer")


class _Normalized(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y / y.abs()


def test_a_nan_where_float_is_finite_blames_the_quantizer():
    outcome = pipeline.run_here(model(lambda: (_Normalized(16, 64), *torch.randn(2, 32, 16))), Interpreting(), "int8")
    assert (outcome.verdict, outcome.blame) == ("wrong-result", "quantizer") and "NaN" in outcome.detail


def _by_pt2e():
    x = torch.randn(32, 32)
    prepared = prepare_pt2e(torch.export.export(_mlp(), (x,)).module(), XnnpackBackend().quantizer("int8"))
    prepared(x * 1.5)
    return convert_pt2e(prepared), x, x.flip(1)


def _by_torchao():
    module = _mlp()
    quantize_(module, Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(32)))
    return module, *torch.randn(2, 8, 32)


@pytest.mark.parametrize("build", [_by_pt2e, _by_torchao])
def test_a_model_that_arrives_quantized_is_judged_by_the_quantized_rules(build):
    judged = Judged(model(build), XnnpackBackend(), "fp32")
    assert judged.whole.parts[0].arrived_quantized
    assert judged.on(XnnpackBackend()).verdict == "pass"
    assert judged.on(changing(XnnpackBackend, lambda y: y * 1.05)).verdict == "wrong-result"


class _Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 128)
        parts = [nn.Sequential(nn.Linear(128, 128), nn.ReLU(True), nn.Linear(128, 128)) for _ in range(3)]
        self.blocks, self.norms = nn.ModuleList(parts), nn.ModuleList(nn.LayerNorm(128) for _ in parts)
        self.head = nn.Linear(128, 4)

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block, norm in zip(self.blocks, self.norms, strict=True):
            x = norm(x + block(x))
        return self.head(x.mean(1))


DEEP = model(lambda: (_Encoder().eval(), *torch.randint(50, (2, 4, 16))))


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_one_wrong_layer_of_a_deep_model_is_found_in_pieces(precision):
    judged = Judged(DEEP, OtherSums(), precision)
    assert [judged.on(adapter()).verdict for adapter in HONEST] == ["pass"] * 3
    faults = [fault for fault in FAULTS if precision == "int8" or fault.__name__ != "shifted_zero_point"]
    outcomes = [judged.on(Planted(fault, layer=4)) for fault in faults]
    assert [(each.verdict, each.blame) for each in outcomes] == [("wrong-result", None)] * len(faults)
    assert any("the piece that ends in linear (blocks.1.0)" in each.detail for each in outcomes)


def test_a_deep_model_whose_pieces_cannot_be_judged_is_no_pass():
    judged = Judged(DEEP, Interpreting(), "fp16")
    whole = judged.attempt(judged.whole, Interpreting())
    broken = Attempt(dataclasses.replace(whole.outcome, verdict="lowering-error", detail="too many inputs"))
    outcome = in_pieces.combined(whole, broken).outcome
    assert (whole.outcome.verdict, outcome.verdict) == ("pass", "invalid") and "too many inputs" in outcome.detail


def test_a_deep_model_that_arrives_quantized_is_cut_between_its_quantized_layers():
    def build():
        tokens = torch.randint(50, (2, 4, 16))
        return XnnpackBackend().export(_Encoder().eval(), (tokens[0],), None, "int8")[1], *tokens

    judged = Judged(model(build), XnnpackBackend(), "fp32")
    assert len(judged.pieces.parts[0].outputs) > 10 and judged.on(XnnpackBackend()).verdict == "pass"
    assert judged.on(changing(XnnpackBackend, lambda y: y * 1.05)).verdict == "wrong-result"


def test_an_outlier_that_coarsens_a_dynamic_scale_gives_no_false_alarm_and_no_false_pass():
    def build():
        rows = torch.randn(32, 64)
        rows[0] *= 300
        return nn.Sequential(*(nn.Linear(64, 64) for _ in range(4))).eval(), rows, rows.flip(1)

    def with_a_wrong_row(y):
        y[5] = y[6]
        return y

    judged = Judged(model(build), XnnpackBackend(), "int8-dynamic")
    assert judged.pieces.parts[0].expectation.loose and judged.on(XnnpackBackend()).verdict == "pass"
    assert judged.on(changing(XnnpackBackend, with_a_wrong_row)).verdict in ("invalid", "wrong-result")
