"""The rules for quantize and dequantize nodes. A backend is held against the graph that has them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from edge_cts.reference.arithmetic import Arithmetic, unit_roundoff
from edge_cts.reference.judging import operators
from edge_cts.reference.judging.expected import Origin
from edge_cts.reference.judging.limits import Limits
from edge_cts.reference.judging.oracle import evaluate
from edge_cts.reference.judging.single_op import Arguments
from edge_cts.reference.judging.structure import ancestors, computes, is_exact, only_moves, quantized_source
from edge_cts.reference.programs.queries import (
    arguments_of,
    is_dequantize,
    is_quantization,
    is_quantize,
    name_of,
)

SLOPE = 0.01
OFFSET_STEPS = 0.3  # another rule for ties gives at most 0.25; rounding down gives 0.5, and a wrong zero point 1
PRE_ROUNDING_STEPS = 0.25  # the RMS error of an integer kernel's result before it is rounded

# Steps of the output's scale, for 8-bit and 16-bit outputs. Integer kernels differ from the graph by one rounding;
# those built on tables or fixed-point series by more. First the limit on one operator, then the ensemble's noise.
_INTEGER_STEPS, _INTEGER_NOISE = (1, 2), (0.2, 0.5)
_APPROXIMATED_STEPS, _APPROXIMATED_NOISE = (3, 32), (0.5, 5.0)
_DYNAMIC_NOISE = 0.3  # a kernel may choose a scale for each row where the graph has one for all
_INTEGER_KERNELS = operators.SUMS_OF_PRODUCTS | operators.AVERAGES | {"add", "sub", "mul"}
_STATIC = "dequantize_per_tensor", "dequantize_per_channel"
_FIXED_POINT_SCALE = 2**-15  # a kernel may keep the scales of channels as 16-bit multipliers


def is_dynamic(node: Node) -> bool:
    """Whether a quantize or dequantize node has a scale that is chosen at run time."""
    parameters = ancestors(node.all_input_nodes[1:], only_moves)
    return any("choose_qparams" in name_of(each) for each in parameters)


def levels_of(node: Node) -> int:
    """How many integers a quantize or dequantize node has."""
    given = arguments_of(node)
    low, high = given.get("quant_min"), given.get("quant_max")
    return 256 if low is None or high is None else int(high - low + 1)


def runs_in_integers(node: Node) -> bool:
    """Reading a dequantized value is not enough: so does a float operator that follows a quantized one."""
    return any(map(is_dequantize, node.all_input_nodes)) and ends_quantized(node)


def ends_quantized(node: Node) -> bool:
    def quantizes(user: Node) -> bool:
        fused = name_of(user) in operators.ACTIVATIONS or user.target is operator.getitem
        return (is_quantize(user) and not is_dynamic(user)) or (fused and ends_quantized(user))

    return any(map(quantizes, node.users))


def narrows_again(dequantize: Node) -> bool:
    """Whether it reads 16-bit integers that were quantized once more, to fewer. A kernel does that to a weight too."""
    source = quantized_source(dequantize)
    return source is not None and is_dequantize(source) and levels_of(source) > 256 >= levels_of(dequantize)


def weight_error(node: Node) -> float:
    """The relative error of a sum that comes from how a kernel holds the scales of its quantized weights."""
    errors = [0.0]
    for source in ancestors(node.all_input_nodes[1:], only_moves):
        if is_dequantize(source) and not is_dynamic(source):
            if "affine" in name_of(source) or "group" in name_of(source):
                errors.append(unit_roundoff(torch.bfloat16) / 2)  # A kernel may keep the scales of blocks in bfloat16.
            elif levels_of(source) <= 256:
                errors.append(_FIXED_POINT_SCALE)
    return max(errors)


def truncation(node: Node, arguments: Arguments, result: Tensor) -> Tensor | None:
    """How much a kernel with a 16-bit operand may cut off its sum, however small that sum is.

    Hardware multiplies bytes, and keeps only whole products of the top ones. It cuts a bias to those too, on its own.
    A pool keeps its input's steps.
    """
    name = name_of(node)
    pools = "avg_pool" in name
    if not (pools or name in operators.SUMS_OF_PRODUCTS - {"sum", "cumsum"}) or not ends_quantized(node):
        return None
    operands = {key: each for key, each in arguments_of(node).items() if isinstance(each, Node)}
    factors = list(operands)[1:] if "beta" in arguments else list(operands)[:2]
    if not all(name_of(operands[key]) in _STATIC and not is_dynamic(operands[key]) for key in factors):
        return None
    levels = [levels_of(operands[key]) for key in factors]
    if not 2**8 < max(levels) <= 2**16:
        return None
    steps = [_step_behind(operands[key], arguments[key], result, of_weight=key == "weight") for key in factors]
    low_bytes = 1.0 if pools else math.prod(max(each / 2**8, 1) for each in levels)
    cuts = 2 if "bias" in operands or "beta" in arguments else 1
    return torch.full_like(result, cuts * low_bytes) * math.prod(steps)


def _step_behind(dequantize: Node, operand: Tensor, result: Tensor, of_weight: bool) -> Tensor | float:
    """The scale of an operand, for each element of the result. A channel's largest value uses all its range."""
    given = arguments_of(dequantize)
    if isinstance(given.get("scale"), float):
        return float(given["scale"])
    rows = operand.movedim(given["axis"], 0).reshape(operand.shape[given["axis"]], -1) if "axis" in given else operand
    steps: Tensor = torch.atleast_1d(rows.abs().amax(-1)) / (levels_of(dequantize) // 2)
    spatial = operand.dim() - 2
    if not of_weight or "axis" not in given or spatial < 0 or result.shape[-spatial - 1] % len(steps):
        return steps.max()
    # The groups of a transposed convolution share their scales.
    return steps.repeat(result.shape[-spatial - 1] // len(steps)).view(-1, *[1] * spatial)


class Activation:
    """A dequantize node whose value the backend works out. `unrounded` is what was quantized, if that is known."""

    def __init__(self, node: Node, value_of: Callable[[Node], Any], unrounded: Tensor | None) -> None:
        self.node, self.unrounded = node, unrounded
        self.wide = levels_of(node) > 256
        integers: Tensor = value_of(source := node.all_input_nodes[0])

        def dequantized(number: int) -> Tensor:
            filled = torch.full_like(integers, number)
            result: Tensor = evaluate(node, lambda each: filled if each is source else value_of(each))
            return result

        given = arguments_of(node)
        self.step = dequantized(1) - dequantized(0)
        known = given.get("quant_min") is not None
        self.range = (dequantized(given["quant_min"]), dequantized(given["quant_max"])) if known else None
        nearest = ancestors([node], lambda each: is_exact(each) or is_quantization(each))
        self.makers = [each for each in nearest if computes(each)]
        self.in_integers = all(name_of(maker) in _INTEGER_KERNELS for maker in self.makers)

    @property
    def is_lone(self) -> bool:
        """Whether no more than one operator computes it."""
        if is_dynamic(self.node) or len(self.makers) > 1:
            return False
        inputs = [source for maker in self.makers for source in maker.all_input_nodes]
        sources = ancestors(inputs, lambda each: not computes(each))
        return not any(computes(each) or "choose_qparams" in name_of(each) for each in sources)

    def was_on_grid(self, value: Tensor) -> bool:
        """Whether quantizing changed nothing, as when data that was only moved is quantized again."""
        return self.unrounded is not None and bool(((self.unrounded - value).abs() < 1e-3 * self.step).all())

    def noise(self, value: Tensor, arithmetic: Arithmetic) -> Tensor:
        if is_dynamic(self.node):
            return _DYNAMIC_NOISE * self.step
        if self.makers:
            return (_INTEGER_NOISE if self.in_integers else _APPROXIMATED_NOISE)[self.wide] * self.step
        # The backend quantizes the inputs too, and one rounding of an 8-bit count of steps may decide a near tie.
        near_tie = self._residual(value) >= 0.5 - 256 * unit_roundoff(arithmetic.working)
        return 0.5 * self.step * near_tie

    def limits(self, number: int, value: Tensor, inherited: Tensor, arithmetic: Arithmetic) -> Limits:
        """For a lone operator. `inherited` is how far its result moves before it is rounded."""
        if self.wide and not self.in_integers:  # It need be no more exact than the floats that the backend has.
            inherited = torch.maximum(inherited, unit_roundoff(arithmetic.working) * value.abs())
        clamped = self._clamped(value)  # What a backend only moves, or runs in float, it need not clamp.
        steps = (_INTEGER_STEPS if self.in_integers else _APPROXIMATED_STEPS)[self.wide]
        # Half a step more absorbs the rounding of the scale; errors come in whole steps.
        bound = (steps + 0.5) * self.step + 8 * inherited + clamped
        offset = OFFSET_STEPS * float(self.step.max()) if steps == 1 else None
        origin = Origin(f"{steps} quantization steps", tuple(value.shape), SLOPE, offset, quantized=True)
        if steps > 1:
            # An addition rescales each zero point in fixed point, so all its results may be off alike.
            share = 1 if any(name_of(maker) in ("add", "sub") for maker in self.makers) else 1 / 2
            return Limits.of(number, origin, bound, share * steps * self.step + 2 * inherited + clamped)
        # Rounding the other way is cheap beside a tie, and costly in the middle of a step.
        residual = self._residual(value)
        scale = (residual + PRE_ROUNDING_STEPS) / (1 - residual) * self.step + 2 * inherited
        return Limits.of(number, origin, bound, scale + clamped)

    def _clamped(self, value: Tensor) -> Tensor | float:
        """How far each element was out of range."""
        if self.unrounded is None or self.unrounded.shape != value.shape or not self.range:
            return 0.0
        return (self.unrounded - self.unrounded.clamp(*self.range)).abs().nan_to_num(0, 0, 0)

    def _residual(self, value: Tensor) -> Tensor:
        """In steps, how far each element was rounded. One that was clamped was not."""
        if self.unrounded is None or self.unrounded.shape != value.shape:
            return torch.full_like(value, 0.5)
        inside = self.unrounded.clamp(*self.range) if self.range else self.unrounded
        return ((inside - value).abs() / self.step).nan_to_num(0.5).clamp(max=0.5)
