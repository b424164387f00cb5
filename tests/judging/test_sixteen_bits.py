"""With 16-bit activations a kernel may be as inexact as the HTP is by design, and no worse."""

import dataclasses
import functools

import pytest
import torch
import torch.nn.functional as F
from faulty import after, before
from interpreting import Interpreting
from torchao.quantization.pt2e import MinMaxObserver, PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantizer import (
    FixedQParamsQuantizationSpec,
    QuantizationAnnotation,
    QuantizationSpec,
    Quantizer,
)

from edge_cts.backends.base import Allowance
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.operands import W, X, case
from edge_cts.reference.programs.queries import name_of

_OBSERVER = MinMaxObserver.with_args(eps=1e-12)
_ACTIVATION = QuantizationSpec(torch.int32, _OBSERVER, 0, 2**16 - 1, torch.per_tensor_affine)
_TOO_NARROW = FixedQParamsQuantizationSpec(torch.int32, 4 / 2**16, 2**15, 0, 2**16 - 1, torch.per_tensor_affine)
_LAYERS = "linear", "conv2d", "conv_transpose2d"


def _weight(axis):
    return QuantizationSpec(torch.int8, PerChannelMinMaxObserver, -7, 7, torch.per_channel_symmetric, axis)


class _Quantizer(Quantizer):
    def annotate(self, model):
        for node in (each for each in model.graph.nodes if name_of(each)):
            weight = _weight(int("transpose" in name_of(node)))
            given = node.all_input_nodes
            specs = {
                each: weight if at == 1 and name_of(node) in _LAYERS else _ACTIVATION for at, each in enumerate(given)
            }
            result = _TOO_NARROW if name_of(node) == "flip" else _ACTIVATION
            node.meta["quantization_annotation"] = QuantizationAnnotation(specs, result, _annotated=True)
        return model

    def validate(self, model):
        pass


class _Exporter(XnnpackBackend):
    precisions = ("16a4w",)

    def quantizer(self, precision):
        return _Quantizer()


class Truncating(Interpreting):
    """Rounds each sum and bias down to `units` times the product of the top bytes, and a pool to its input's steps."""

    precisions = ("16a4w",)
    units = 1

    def lower(self, module, inputs, dynamic_shapes, precision):
        _, graph = _Exporter().export(module, inputs, dynamic_shapes, precision)
        return dataclasses.replace(super().lower(graph, inputs, dynamic_shapes, "fp32"), quantized=graph)

    def op_dequantize_per_tensor(self, op, arguments):
        result = op(**arguments)
        result.step, result.top_byte = arguments["scale"], 256 * arguments["scale"]
        return result

    def op_dequantize_per_channel(self, op, arguments):
        result = op(**arguments)
        result.top_byte = arguments["scales"].float().view(-1, *[1] * (result.dim() - 2))
        return result

    def _cut(self, result, unit):
        return (result / (self.units * unit)).floor() * self.units * unit

    def op_linear(self, op, arguments):
        x, weight, *_ = arguments.values()
        unit = x.top_byte * weight.top_byte
        if (bias := arguments.get("bias")) is not None:
            return self._cut(op(x, weight), unit) + self._cut(bias, unit)
        return self._cut(op(**arguments), unit)

    op_conv2d = op_conv_transpose2d = op_matmul = op_linear

    def op_avg_pool2d(self, op, arguments):
        return self._cut(op(**arguments), arguments["self"].step)


CASES = {
    each.id: each
    for each in (
        case("linear", F.linear, X(64, 2), W(8, 2)),
        case("biased", F.linear, X(64, 2), W(8, 2), W(8)),
        case("unequal_channels", F.linear, X(64, 2), W(2, 2).exactly([[1.0, -0.4], [0.01, 0.007]])),
        case("deconv", lambda x, w: F.conv_transpose2d(x, w, stride=2), X(1, 2, 6, 6), W(2, 4, 2, 2)),
        case("matmul", torch.matmul, X(24, 2), X(2, 24)),
        case("pool", lambda x: F.avg_pool2d(x, 5, 1), X(1, 4, 12, 12)),
        case("conv_and_mean", lambda x, w: F.conv2d(x, w).mean((2, 3)), X(4, 2, 24, 24), W(4, 2, 1, 1)),
    )
}


class InHalves(Truncating):
    allowances = frozenset({Allowance.FP16_FLOATS})


_OTHERS = {
    "sqrt": case("sqrt", torch.sqrt, X(200).uniform(0.05, 9)),
    "add": case("add", torch.add, X(200), X(200)),
    # At 4 bits, the second weight of each row lies between two steps.
    "sliced": case("sliced", lambda x, w: F.linear(x, w[:2]), X(64, 2), W(3, 2).exactly([[1.4, 0.5]])),
    "flip": case("flip", lambda x: x.flip(0), X(200)),
    "many": case("many", F.linear, X(50_000, 2), W(8, 2)),
    "long": case("long", F.linear, X(16, 4096), W(16, 4096)),
}


@functools.cache
def _lowered(name, adapter):
    return pipeline.lower([(CASES | _OTHERS)[name]], adapter(), "16a4w", seed=0)


def verdict(name, adapter=Truncating, **changes):
    lowered, backend = _lowered(name, adapter), adapter()
    vars(backend).update(changes)
    return pipeline.conclude(lowered, lowered.parts[0], pipeline.execute(lowered, backend)).verdict


@pytest.mark.parametrize("name", CASES)
def test_a_sum_may_lose_one_unit_and_not_eight(name):
    assert (verdict(name), verdict(name, units=8)) == ("pass", "wrong-result")


@pytest.mark.parametrize("name", [name for name in CASES if name != "conv_and_mean"])
def test_a_kernel_that_reads_only_the_top_byte_fails(name):
    """But for a mean, which leaves less of such noise than of an honest kernel's truncation."""

    def kernel(op, arguments):
        rounded = before("input", lambda integers: (integers + 128) // 256 * 256)
        return Truncating().op_dequantize_per_tensor(lambda **given: rounded(op, given), arguments)

    assert verdict(name, op_dequantize_per_tensor=kernel) == "wrong-result"


def test_a_small_channel_is_held_to_its_own_unit():
    assert verdict("unequal_channels", op_linear=after(lambda y: y * torch.tensor([1.0, 1.05]))) == "wrong-result"


def test_a_scale_that_is_off_by_two_percent_fails():
    assert verdict("deconv", op_conv_transpose2d=after(lambda y: y * 1.02)) == "wrong-result"


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        (lambda y: y * (1 + 2**-15), "pass"),
        (lambda y: y * 1.002, "wrong-result"),
        (lambda y: y.bfloat16().float(), "wrong-result"),
    ],
    ids=["fixed-point scale", "wrong scale", "bfloat16 sum"],
)
def test_weights_of_few_bits_do_not_excuse_a_long_sum(change, wanted):
    assert verdict("long", op_linear=lambda *given: change(Truncating().op_linear(*given))) == wanted


def test_no_element_of_a_large_result_is_held_to_less_than_a_kernel_loses():
    """The HTP also rounds its correction for the input's zero point, which can take half a unit more."""

    def kernel(op, arguments):
        unit = arguments["input"].top_byte * arguments["weight"].top_byte
        return Truncating().op_linear(op, arguments) - unit / 2

    assert verdict("many", op_linear=kernel) == "pass"


def test_a_function_may_run_in_float16_only_where_that_is_declared():
    def through(dtype):
        return lambda op, arguments: arguments["self"].to(dtype).rsqrt().reciprocal().float()

    assert verdict("sqrt", InHalves, op_sqrt=through(torch.float16)) == "pass"
    assert verdict("sqrt", InHalves, op_sqrt=through(torch.bfloat16)) == "wrong-result"
    assert verdict("sqrt", op_sqrt=after(lambda y: y * (1 + 2**-10))) == "wrong-result"
    assert verdict("sqrt", InHalves, op_sqrt=after(lambda y: y * (1 + 2**-10))) == "pass"


@pytest.mark.parametrize(("steps", "wanted"), [(2, "pass"), (3, "wrong-result")])
def test_every_result_of_an_addition_may_be_two_steps_off(steps, wanted):
    def kernel(op, arguments):
        is_sum = hasattr(arguments["input"], "is_sum")
        return (op(**arguments) + steps * is_sum).clamp(max=arguments["quant_max"])

    def marked(result):
        result.is_sum = True
        return result

    assert verdict("add", op_add=after(marked), op_quantize_per_tensor=kernel) == wanted


def test_values_that_are_only_moved_may_pass_the_range_but_not_wrap_around():
    def unclamped(op, arguments):
        return (arguments["input"] / arguments["scale"]).round().int() + arguments["zero_point"]

    assert verdict("flip", op_quantize_per_tensor=unclamped) == "pass"
    assert verdict("flip", op_quantize_per_tensor=lambda *given: unclamped(*given) % 2**16) == "wrong-result"


@pytest.mark.parametrize(("push", "wanted"), [(0.02, "pass"), (-0.02, "pass"), (0.6, "wrong-result")])
def test_a_tie_in_a_weight_that_is_quantized_again_may_go_either_way(push, wanted):
    def kernel(op, arguments):
        return op(**arguments | {"input": arguments["input"] - push * arguments["scales"].float()[:, None]})

    assert verdict("sliced", InHalves, op_quantize_per_channel=kernel) == wanted
