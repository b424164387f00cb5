"""Inputs by name, exported programs, and models that arrive quantized."""

import runpy

import pytest
import torch
from interpreting import Interpreting
from user_models import address_of, lowered, model_file, outcome

from edge_cts.backends.base import Inexpressible
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.diagnosis.capture import capture
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.preparation import as_checked, at_precision, call_module
from edge_cts.conformance.models.sketches.source import model_file as written

X, Y = "torch.randn(4)", "torch.randn(4)"
BODY = 'return {"difference": x - y, "rest": {"x": x * 2}}'
QUANTIZED = {
    "pt2e": """
from edge_cts.backends.xnnpack import XnnpackBackend
def quantized(module, inputs):
    return XnnpackBackend().export(module, inputs, None, "int8")[1]
""",
    "subclass": """
from torchao.quantization import Int8DynamicActivationIntxWeightConfig as Config, PerGroup, quantize_
def quantized(module, inputs):
    quantize_(module, Config(weight_dtype=torch.int4, weight_granularity=PerGroup(32)))
    return module
""",
}


@pytest.mark.parametrize(
    ("parameters", "inputs"),
    [
        ("*, x, y", f'{{"y": {Y}, "x": {X}}}'),
        ("x, y", f'__import__("collections").UserDict(x={X}, y={Y})'),  # as a tokenizer's BatchEncoding is
        ("x, y=None", f'(({X},), {{"y": {Y}}})'),
        ("x, y=None", f'({X},), {{"y": {Y}}}'),
    ],
)
def test_inputs_may_be_given_by_name(tmp_path, parameters, inputs):
    assert outcome(model_file(tmp_path, BODY, inputs, parameters), Interpreting()).verdict == "pass"


def test_a_tuple_and_a_dict_that_forward_takes_by_position_stay_two_inputs(tmp_path):
    address = model_file(tmp_path, 'return a[0] - b["y"]', f'(({X},), {{"y": {Y}}})', "a, b")
    assert isinstance(address.case().model(0).inputs[0][1], dict)


def test_later_inputs_and_dynamic_shapes_go_by_name_and_it_can_be_reduced(tmp_path):
    more = """
def later_inputs(): return [{"y": torch.ones(1), "x": torch.zeros(6)}]
def dynamic_shapes(): return {"x": {0: Dim("n", max=8)}}
"""
    address = model_file(tmp_path, BODY, f'{{"x": {X}, "y": torch.randn(1)}}', "*, x, y", more=more)
    calls = as_checked(address.case(), Interpreting(), "fp32", 0)[0].inputs
    assert [(len(x), len(y)) for x, y in calls] == [(4, 1), (6, 1), (2, 1)]
    assert outcome(address, "xnnpack").verdict == "pass"
    written(capture(address.case(), Interpreting(), "fp32", 0)).write(tmp_path / "sketch.py")
    again = as_checked(address_of(tmp_path / "sketch.py").case(), Interpreting(), "fp32", 0)[0].inputs
    torch.testing.assert_close(again, calls)


@pytest.mark.parametrize(
    ("inputs", "more", "message"),
    [
        (f'{{"x": {X}, "z": {Y}}}', "", "does not take what build.. gives it: x, z"),
        (f'{{"x": {X}, "y": {Y}}}', f"def later_inputs(): return [({X}, {Y})]", "dicts with the keys x, y"),
        (f'{{"x": {X}, "y": {Y}}}', 'def dynamic_shapes(): return {"z": None}', "names 'z'"),
    ],
)
def test_names_that_do_not_fit_are_refused(tmp_path, inputs, more, message):
    with pytest.raises(UsageError, match=message):
        model_file(tmp_path, BODY, inputs, "x, y", more=more).case().model(0)


def test_build_may_return_an_exported_program(tmp_path):
    more = f"""
def build(): return torch.export.export(Model(), ({X},), {{"y": {Y}}})
def later_inputs(): return [((torch.ones(4),), {{"y": torch.zeros(4)}})]
"""
    address = model_file(tmp_path, BODY, "()", "x, y", more=more)
    assert [value.tolist() for value in address.case().model(0).inputs[1]] == [[1] * 4, [0] * 4]
    assert outcome(address, Interpreting()).verdict == "pass"


def quantized_file(folder, how):
    more = f"{QUANTIZED[how]}\nplain = build\ndef build():\n    m, x = plain()\n    return quantized(m, x), x"
    holds = "self.linear = nn.Linear(32, 16)"
    return model_file(folder, "return self.linear(x)", "(torch.randn(8, 32),)", holds=holds, more=more)


@pytest.mark.parametrize(("how", "saved"), [("pt2e", True), ("subclass", False), ("subclass", True)])
def test_a_quantized_model_runs_as_it_is(tmp_path, how, saved):
    address = quantized_file(tmp_path, how)
    if saved:
        torch.export.save(torch.export.export(*runpy.run_path(address.model)["build"]()), tmp_path / "saved.pt2")
        address = address_of(tmp_path / "saved.pt2")
    program = lowered(address)
    (part,) = program.parts
    assert part.delegated == 1 and any("dequantize" in op for op in part.ops)
    assert not any("subclass" in op for op in part.ops)
    model = address.case().model(0)
    got = pipeline.execute(program, XnnpackBackend())[0][0].array
    (expected,) = call_module(model.module, model.inputs[0])
    assert got == pytest.approx(expected.array, abs=0.03)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_quantized_model_is_not_converted_again(tmp_path, precision):
    with pytest.raises(Inexpressible, match=r"quantized already.*check it at fp32"):
        lowered(quantized_file(tmp_path, "subclass"), precision=precision)


def test_scales_are_not_rounded_for_a_backend_that_computes_float32_models_in_fp16(tmp_path):
    case = quantized_file(tmp_path, "subclass").case()
    backend = type("Narrow", (Interpreting,), {"fp16_dtype": torch.float32})()
    model = case.model(0)
    scales = model.module.linear.weight.scale.clone()
    assert not scales.half().float().equal(scales)
    assert any(held.equal(scales) for held in at_precision(model, backend, "fp16").module.parameters())
