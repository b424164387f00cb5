"""What one inexact operator may be off by, given exact operands."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from edge_cts.reference.arithmetic import Arithmetic, unit_roundoff
from edge_cts.reference.judging import operators
from edge_cts.reference.judging.expected import Origin
from edge_cts.reference.judging.limits import Limits
from edge_cts.reference.programs.queries import base_name

Arguments = dict[str, Any]
_COEFFICIENTS = ("alpha", "beta")
SUM_ELEMENT_FACTOR = 12
# Winograd's transforms multiply rounding errors. These allow F(4x4, 3x3) in float32, and F(2x2, 3x3) in any format.
_WINOGRAD_WIDE, _WINOGRAD_NARROW = 64, 3
_WINOGRAD_REACH = 5  # how far apart two inputs of one tile can be
_BLOCK = 2**16  # A large weight is copied so many elements at a time, which stay in the processor's cache.


def ulps_of(name: str, storage: torch.dtype) -> int:
    ulps = operators.ULPS[name]
    return operators.BFLOAT16_ULPS[ulps] if storage == torch.bfloat16 else ulps


def rounding_unit(storage: torch.dtype) -> float:
    """What the budgets of sums and composite operators count in. They leave room for computing in the format.

    No kernel computes in bfloat16, where that room would hide an error of several percent.
    """
    return unit_roundoff(storage) / (2 if storage == torch.bfloat16 else 1)


def ulp_bound(op: str, arguments: Arguments, value: Tensor, storage: torch.dtype) -> Tensor:
    name = base_name(op)
    if storage == torch.bfloat16:
        rounding = ulps_of(name, storage) * _ulp(name, arguments, value, storage, operators.ROUNDED_NEAR_ONE)
        return rounding + ulp_bound(op, arguments, value, torch.float32)
    extra = finite(arguments["self"].double().abs()) if name in operators.EXPONENTIAL else 0.0
    return (ulps_of(name, storage) + extra) * _ulp(name, arguments, value, storage, operators.ABSOLUTE_NEAR_ZERO)


def _ulp(name: str, arguments: Arguments, value: Tensor, storage: torch.dtype, absolute: frozenset[str]) -> Tensor:
    magnitude = finite(value.abs()).clamp(min=1.0 if name in absolute else 0.0)
    if name in operators.CANCELLING:
        for operand in (arguments["self"], arguments["other"]):
            term = torch.as_tensor(operand, dtype=torch.float64).abs() * max(abs(arguments.get("alpha", 1)), 1)
            magnitude = torch.maximum(magnitude, finite(term))
    return magnitude.log2().floor().exp2() * torch.finfo(storage).eps


class SumOfProducts:
    """The operator itself, run on absolute values, squares and ones, gives the sums that the bounds are made of."""

    def __init__(
        self, op: Any, arguments: Arguments, value: Tensor, storage: torch.dtype, arithmetic: Arithmetic
    ) -> None:
        self.op, self.arguments, self.value = op, arguments, value
        self.operands = [argument for argument in arguments.values() if isinstance(argument, Tensor)]
        self.averages = base_name(str(op)) in operators.AVERAGES
        self.u_out, self.u_sum = unit_roundoff(storage), unit_roundoff(arithmetic.accumulator(storage))
        self.unit, self.underflow = rounding_unit(storage), arithmetic.underflow(storage)

    def limits(self, number: int) -> Limits:
        rule, shape = f"sum of {self.terms:.0f} products", tuple(self.value.shape)
        worst_case = (self.terms * self.u_sum + 3 * self.u_out) * self.absolute + self.underflow * self.terms
        bound = torch.minimum(worst_case, SUM_ELEMENT_FACTOR * self.direct_scale + self.underflow * self.terms)
        bound = bound + SUM_ELEMENT_FACTOR * self.winograd_scale
        if self._is_exact():
            bound = torch.where(self.winograd_scale > 0, bound.clamp(max=0.49), 0.0)
            return Limits.of(number, Origin(f"exact {rule}", shape), bound)
        slope = 4 * self.unit + self.terms**0.5 * self.u_sum / 4 if self.cancels else None
        return Limits.of(number, Origin(rule, shape, slope), bound, self.scale)

    @property
    def scale(self) -> Tensor:
        return torch.hypot(self.direct_scale, self.winograd_scale)

    @cached_property
    def direct_scale(self) -> Tensor:
        return (2 * self.unit + math.sqrt(self.terms) * self.u_sum) * self.size + self.underflow

    @cached_property
    def size(self) -> Tensor:
        """Only terms of either sign keep the partial sums near the root of the sum of squares."""
        if not self.cancels:
            return self.absolute
        squares = finite(self._run_on(Tensor.square_)) / (self.terms if self.averages else 1)
        return (squares + finite(self.value) ** 2).sqrt()

    @cached_property
    def winograd_scale(self) -> Tensor:
        """Such a convolution mixes every weight of a kernel with every input of a tile, the padding's side included."""
        if not self._suits_winograd():
            return torch.zeros(())
        x, weight = (finite(self.arguments[name]).square() for name in ("input", "weight"))
        rank, groups = weight.dim() - 2, self.arguments["groups"]
        pool = getattr(torch.nn.functional, f"max_pool{rank}d")
        taps = weight.flatten(1).sum(1).sqrt().view(-1, *[1] * rank)
        energy = x.unflatten(-rank - 1, (groups, -1)).mean(-rank - 1)
        # The greatest mean square near each output, for each group of channels.
        nearby = pool(energy, 2 * _WINOGRAD_REACH + 1, 1, _WINOGRAD_REACH)
        nearby = getattr(torch.nn.functional, f"adaptive_max_pool{rank}d")(nearby, self.value.shape[-rank:])
        size = nearby.sqrt().repeat_interleave(len(weight) // groups, -rank - 1) * taps
        scale: Tensor = max(_WINOGRAD_WIDE * unit_roundoff(torch.float32), _WINOGRAD_NARROW * self.u_out) * size
        return scale

    @cached_property
    def absolute(self) -> Tensor:
        return finite(self._run_on(Tensor.abs_))

    @cached_property
    def terms(self) -> float:
        if self.op is torch.ops.aten.linear.default:  # which spares a language model a pass over its weights
            return float(max(self.arguments["weight"].shape[-1] + (self.arguments["bias"] is not None), 1))
        if not self.averages:
            return max(float(self._run_on(torch.ones_like).max()), 1.0)
        if kernel := self.arguments.get("kernel_size"):
            return float(max(math.prod(kernel), kernel[0] ** 2))
        return float(max(math.ceil(self.arguments["self"].numel() / self.value.numel()), 1))

    @cached_property
    def cancels(self) -> bool:
        """Whether one of the operands that are multiplied has a mean of about zero."""
        factors = self.operands[1:] if "beta" in self.arguments else self.operands[:2]
        return any(bool(each.mean().abs() <= _rms(each) / 4) for each in map(Tensor.double, factors))

    def _is_exact(self) -> bool:
        numbers = [*self.operands, *(torch.tensor(self.arguments.get(name, 1)) for name in _COEFFICIENTS)]
        whole = all(bool((each == each.double().round()).all()) for each in numbers)
        return not self.averages and whole and float(self.absolute.max()) * self.u_out <= 1

    def _suits_winograd(self) -> bool:
        if base_name(str(self.op)) not in operators.CONVOLUTIONS or self.arguments.get("transposed"):
            return False
        spacings = [self.arguments[name] for name in ("stride", "dilation")]
        dense = all(step == 1 for each in spacings for step in ([each] if isinstance(each, int) else each))
        return dense and 1 < max(self.arguments["weight"].shape[2:]) <= 7

    def _has_large_weight(self) -> bool:
        _, weight, bias = self.arguments.values()
        return weight.dim() == 2 and weight.numel() > _BLOCK and (bias is None or bias.shape == weight.shape[:1])

    def _run_on(self, change: Callable[[Tensor], Tensor]) -> Tensor:
        """`change` is given copies."""

        def changed(name: str, argument: Any) -> Any:
            if isinstance(argument, Tensor):
                return change(finite(argument.double()))
            if name in _COEFFICIENTS:
                return change(torch.tensor(argument, dtype=torch.float64)).item()
            return None if name == "dtype" else argument

        if self.op is torch.ops.aten.linear.default and self._has_large_weight():
            x, weight, bias = self.arguments.values()
            x, rows = changed("input", x), max(_BLOCK // weight.shape[1], 1)
            blocks = [slice(start, start + rows) for start in range(0, len(weight), rows)]
            operands = ((weight[block], None if bias is None else bias[block]) for block in blocks)
            return torch.cat([self.op(x, changed("weight", w), changed("bias", b)) for w, b in operands], -1)
        result: Tensor = self.op(**{name: changed(name, given) for name, given in self.arguments.items()})
        return result


def _rms(tensor: Tensor) -> Tensor:
    rms: Tensor = torch.linalg.vector_norm(tensor) / math.sqrt(tensor.numel())
    return rms


def finite(tensor: Tensor) -> Tensor:
    return tensor.nan_to_num(0.0, 0.0, 0.0)
