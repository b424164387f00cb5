"""At a quantized precision, a backend is held against the quantize/dequantize graph, and that graph against float."""

import math
import operator
from collections.abc import Sequence

import numpy as np
from torch.fx import Graph, Node

from edge_cts.reference.graphs import base_name, is_quantize_or_dequantize
from edge_cts.reference.judging import operators
from edge_cts.reference.judging.expected import Expectation, Expected, Results, Value, rms
from edge_cts.reference.precision import Arithmetic, unit_roundoff

NOISE_FACTOR = 1.5
SLOPE = 0.01
# With 4-bit weights, a 16-bit step is a thousandth of the noise. An error of this share of it costs under 0.1 dB.
NEGLIGIBLE = 1 / 8
OFFSET_STEPS = 0.3  # another rule for ties gives at most 0.25; rounding down gives 0.5, and a wrong zero point 1
SQNR_FLOOR_DB = {"int8": 20.0, "int8-dynamic": 20.0, "16a8w": 20.0, "16a4w": 10.0}

# Steps of the output's scale, for 8-bit and 16-bit outputs. Integer kernels differ from the graph by one rounding;
# those built on tables or fixed-point series by more.
_INTEGER_STEPS = (1, 2)
_APPROXIMATED_STEPS = (3, 32)
_SUMS = operators.SUMS_OF_PRODUCTS | operators.AVERAGES
_INTEGER_KERNELS = _SUMS | operators.MOVEMENT | operators.SELECTION | {"add", "sub", "mul"}
_QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"


def has_lone_operator(graph: Graph) -> bool:
    """Whether some result comes from one operator alone."""
    return any(len(_operators_before(node)) == 1 for node in graph.output_node().all_input_nodes)


def tie_margins(graph: Graph, arithmetic: Arithmetic) -> list[float]:
    """For each input, how near a tie it must be for one rounding of an 8-bit count of steps to decide it."""
    share = 256 * unit_roundoff(arithmetic.working)
    return [
        share * max((float(str(user.args[1])) for user in node.users if str(user.target) == _QUANTIZE), default=0.0)
        for node in graph.find_nodes(op="placeholder")
    ]


def expect_quantized(
    returned: Sequence[Node | None], results: Results, floats: Expectation, nudged: Sequence[Results] = ()
) -> Expectation:
    """`results` are the quantize/dequantize graph's own, and `returned` its node for each of them.

    `nudged` holds the graph's results with every input moved up, and down, by its `tie_margins`.
    """
    calls = [
        [
            _expect(node, value, float_rule, [run[call][position] for run in nudged])
            for position, (node, value, float_rule) in enumerate(zip(returned, got, rules, strict=True))
        ]
        for call, (got, rules) in enumerate(zip(results, floats.calls, strict=True))
    ]
    sqnr = [_sqnr(value, rule.value) for value, rule in zip(results[0], floats.calls[0], strict=True)]
    worst = min(sqnr, default=math.inf)
    return Expectation(calls, floats.updated_inputs, floats.doubt, {"sqnr_db": worst} if worst < math.inf else {})


def is_quantized_node(node: Node) -> bool:
    """Whether an operator reads a dequantized value."""
    return any("dequantize" in str(source.target) for source in node.all_input_nodes)


def _expect(node: Node | None, value: Value, float_rule: Expected, nudged: Sequence[Value]) -> Expected:
    exact = float_rule.value.array
    if value.array.shape != exact.shape or np.array_equal(value.array, exact, equal_nan=True):
        return float_rule
    if value.array.dtype.kind != "f":
        # Where quantization itself changed an integer, the backend's rounding may do so too.
        return Expected("integers of the quantized graph", value, np.abs(value.array.astype(np.float64) - exact))
    step, wide = _step(node)
    noise = np.nan_to_num(np.abs(value.array - exact), posinf=0)
    computing = _operators_before(node) if node else []
    if step and len(computing) == 1:
        op = base_name(str(computing[0].target))
        steps = (_INTEGER_STEPS if op in _INTEGER_KERNELS else _APPROXIMATED_STEPS)[wide]
        # The backend quantizes the inputs too, and may decide a near tie the other way.
        ties = sum(np.abs(other.array - value.array) for other in nudged if other.array.shape == exact.shape)
        # Half a step more absorbs the rounding of the scale; errors come in whole steps.
        bound = max((steps + 0.5) * step, NEGLIGIBLE * rms(noise)) + ties
        offset = OFFSET_STEPS * step if steps == 1 else None
        return Expected(f"{steps} quantization steps", value, bound, slope=SLOPE, offset=offset, pooled=False)
    # What quantization did not touch is still allowed its float error.
    in_integers = step and all(map(_runs_in_integers, computing))
    float_error = 0.0 if in_integers else np.maximum(float_rule.bound, 0)
    # The ratio of two RMS values is uncertain by 1 / sqrt(n). And in a handful of elements, two that round the other
    # way would exceed any multiple of the noise.
    uncertainty = 1 / math.sqrt(max(noise.size, 2))
    rms_scale = max((NOISE_FACTOR + 2 * uncertainty) * rms(noise), step * math.sqrt(2) * uncertainty) + float_error
    bound = 8 * rms_scale + 2 * noise
    return Expected("quantized graph", value, bound, rms_scale, SLOPE, pooled=False)


def _step(node: Node | None) -> tuple[float, bool]:
    """The scale of a dequantized result, and whether it has more than 8 bits."""
    if node is None or str(node.target) != "quantized_decomposed.dequantize_per_tensor.default":
        return 0.0, False
    scale, _, low, high = (float(str(argument)) for argument in node.args[1:5])
    return scale, high - low > 255


def _runs_in_integers(node: Node) -> bool:
    """Data that is only moved takes no rounding, and an activation is fused into what feeds it."""
    return is_quantized_node(node) or base_name(str(node.target)) in operators.MOVEMENT | operators.SELECTION


def _operators_before(result: Node) -> list[Node]:
    found, seen, pending = [], {result}, [result]
    while pending:
        node = pending.pop()
        op = str(node.target)
        if node.op == "call_function" and node.target is not operator.getitem and not is_quantize_or_dequantize(op):
            found.append(node)
        pending += [source for source in node.all_input_nodes if source not in seen]
        seen.update(node.all_input_nodes)
    return found


def _sqnr(value: Value, exact: Value) -> float:
    if value.array.dtype.kind != "f" or value.array.shape != exact.array.shape:
        return math.inf
    finite = np.isfinite(exact.array)
    signal, noise = rms(exact.array[finite]), rms(np.nan_to_num(value.array[finite] - exact.array[finite]))
    return 20 * math.log10(signal / noise) if signal and noise else math.inf
