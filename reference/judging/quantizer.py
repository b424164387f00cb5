"""Judges a quantizer: how far its result is from float, and whether it has the bits that the precision names."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.fx import GraphModule, Node

from edge_cts.reference.judging import operators, quantized
from edge_cts.reference.judging.expected import PLACE_BITS, Array, Expected, Results, Value, masked, typical
from edge_cts.reference.judging.oracle import evaluate, widened
from edge_cts.reference.judging.structure import ancestors, only_moves
from edge_cts.reference.precision import Precision
from edge_cts.reference.programs.queries import arguments_of, attribute_of, is_dequantize, is_quantize, name_of

_WEIGHT_STEPS = 0.6  # the RMS error of a weight; rounding to the nearest gives 0.29, and never more than 0.5

Floats = Sequence[Sequence[Expected]]  # what the float model gives in each call


def sqnr_db(floats: Floats, results: Results, by_origin: bool) -> float:
    """Of the worst output. `by_origin` also keeps apart what different operators put into one output."""
    energies: dict[tuple[int, int], Array] = {}
    for expected, values in zip(floats, results, strict=True):
        for position, (rule, value) in enumerate(zip(expected, values, strict=False)):
            exact, got = rule.value.array, value.array
            if exact.dtype.kind != "f" or got.shape != exact.shape:
                continue
            judged = np.isfinite(exact) & np.isfinite(got) & np.isfinite(rule.bound) & ~masked(exact)
            origins = rule.places >> PLACE_BITS if by_origin and rule.places is not None else np.zeros((), int)
            for origin in np.unique(origins):
                own = judged & (origins == origin)
                energy = np.array([np.square(exact[own]).sum(), np.square(got[own] - exact[own]).sum()])
                energies[position, origin] = energies.get((position, origin), 0) + energy
    return min((10 * math.log10(s / n) for s, n in energies.values() if s and n), default=math.inf)


def is_near_either(got: Value, graph: Value, exact: Value) -> bool:
    """In every row and every channel, at least 12 dB from the graph's values or from float."""

    def is_near(wanted: Array) -> bool:
        judged = np.isfinite(wanted) & ~masked(wanted)
        error, signal = (np.where(judged, each, 0.0) ** 2 for each in (got.array - wanted, wanted))
        # A row with an outlier has large errors throughout.
        of_row = np.median(np.atleast_1d(signal), -1, keepdims=True)
        shares = error / np.maximum(signal, np.maximum(of_row, typical(wanted) ** 2))
        others = [tuple(each for each in range(shares.ndim) if each != axis) for axis in range(shares.ndim)]
        return all(np.all(shares.mean(axes) <= 1 / 16) for axes in others)

    return got.array.dtype.kind == "f" and (is_near(graph.array) or is_near(exact.array))


def lost_finiteness(floats: Floats, results: Results) -> str:
    for call, (expected, values) in enumerate(zip(floats, results, strict=True), 1):
        for position, (rule, value) in enumerate(zip(expected, values, strict=False)):
            if value.array.dtype.kind == "f" and value.array.shape == rule.value.array.shape:
                lost = np.isfinite(rule.value.array) & ~masked(rule.value.array) & ~np.isfinite(value.array)
                if lost.any():
                    count = f"{np.count_nonzero(lost)} of {lost.size} elements"
                    return f"call {call}, output {position}: {count} are NaN or infinite where float is finite"
    return ""


def missing_bits(
    module: GraphModule, nodes: Sequence[Node], inputs: Sequence[Any], weights: Iterable[Tensor], precision: Precision
) -> str:
    """`nodes` are those of one case, `inputs` the calibration inputs, and `weights` the float model's."""
    activation_bits, weight_bits = precision.activation_bits, precision.weight_bits
    given = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    candidates = [weight.detach().double() for weight in weights if weight.is_floating_point()]
    for node in nodes:
        for source in node.all_input_nodes:
            operand = next(filter(is_dequantize, ancestors([source], only_moves)), None)
            if operand is None or is_dequantize(node):
                continue
            if not is_constant(operand):
                levels = min(quantized.levels_of(operand), 64 * _levels_used(operand, given))
                if activation_bits and levels < 2 ** (activation_bits - 1):
                    promised = f"the {activation_bits} bits of {precision.name}"
                    return f"an activation of {name_of(node)} has fewer than {promised}"
            elif (
                weight_bits and name_of(node) in operators.SUMS_OF_PRODUCTS and (weight := _constant(operand)).dim() > 1
            ):
                steps = _error_in_steps(weight, candidates, weight_bits)
                if steps > _WEIGHT_STEPS:
                    found = f"the weights of {name_of(node)} are off by {steps:.1f} steps of {weight_bits} bits"
                    return f"{found}, so they have fewer than {precision.name} names"
    return ""


def is_constant(node: Node) -> bool:
    """In a module, whose placeholders are all inputs. A weight may still have its quantize node."""
    return all(each.op != "placeholder" for each in ancestors([node]))


def _levels_used(dequantize: Node, inputs: dict[Node, Any]) -> float:
    """How many steps a calibration input spans, zero included. Only of an input is that known without a run."""
    quantize, scale = dequantize.all_input_nodes[0], arguments_of(dequantize).get("scale")
    value = inputs.get(quantize.all_input_nodes[0]) if is_quantize(quantize) else None
    if value is None or not value.numel() or not isinstance(scale, float) or quantized.levels_of(dequantize) <= 256:
        return math.inf
    return float(value.max().clamp(min=0) - value.min().clamp(max=0)) / scale or math.inf


def _constant(node: Node) -> Any:
    if node.op == "get_attr":
        return widened(attribute_of(node))
    return evaluate(node, _constant)


def _error_in_steps(weight: Tensor, candidates: Sequence[Tensor], bits: int) -> float:
    """From the float weight that it is nearest to. One that is near none was rewritten, and is not judged."""
    errors = [float(each.square().mean().sqrt()) for each in _residuals(weight, candidates)]
    if not weight.any() or min(errors, default=math.inf) > 0.3 * weight.square().mean().sqrt():
        return 0.0
    return min(errors) / float(weight.abs().max() / (2 ** (bits - 1) - 1))


def _residuals(weight: Tensor, candidates: Sequence[Tensor]) -> Iterator[Tensor]:
    """A batch norm that was folded in has scaled each output channel."""
    for candidate in (each for each in candidates if each.shape == weight.shape):
        for axis in (0, 1):
            ours, theirs = (each.transpose(0, axis).flatten(1) for each in (candidate, weight))
            factors = ((ours * theirs).sum(1) / ours.square().sum(1)).nan_to_num(0)
            yield theirs - factors[:, None] * ours if min(ours.shape) > 1 else theirs - ours
