"""The bounds of an output that one inexact operator makes from exact operands."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from edge_cts.reference.graphs import base_name
from edge_cts.reference.judging import operators
from edge_cts.reference.judging.expected import NUMPY_NAMES, Array, Expected, Value
from edge_cts.reference.precision import Arithmetic, unit_roundoff

Arguments = dict[str, Any]
_COEFFICIENTS = ("alpha", "beta")


def elementwise(op: str, arguments: Arguments, value: Value, storage: torch.dtype, arithmetic: Arithmetic) -> Expected:
    name = base_name(op)
    magnitude = np.maximum(np.abs(value.array), 1.0 if name in operators.ABSOLUTE_NEAR_ZERO else 0.0)
    if name in operators.CANCELLING:
        for operand in (arguments["self"], arguments["other"]):
            term = torch.as_tensor(operand, dtype=torch.float64).abs() * max(abs(arguments.get("alpha", 1)), 1)
            magnitude = np.maximum(magnitude, _finite(term.numpy()))
    with np.errstate(divide="ignore"):
        ulp = np.exp2(np.floor(np.log2(_finite(magnitude)))) * torch.finfo(storage).eps
    ulps = operators.ULPS[name]
    extra = _finite(arguments["self"].double().abs().numpy()) if name in operators.EXPONENTIAL else 0.0
    return Expected(f"{ulps} ULP", value, np.maximum((ulps + extra) * ulp, arithmetic.underflow(storage)))


def sum_of_products(
    op: torch._ops.OpOverload, arguments: Arguments, value: Value, storage: torch.dtype, arithmetic: Arithmetic
) -> Expected:
    """The operator itself, run on absolute values, squares and ones, gives the sums that the bounds are made of."""

    def run_on(change: Callable[[torch.Tensor], torch.Tensor]) -> Array:
        def changed(name: str, argument: Any) -> Any:
            if isinstance(argument, torch.Tensor):
                return change(argument.double().nan_to_num(0, 0, 0))
            if name in _COEFFICIENTS:
                return change(torch.tensor(argument, dtype=torch.float64)).item()
            return None if name == "dtype" else argument

        return np.asarray(op(**{name: changed(name, given) for name, given in arguments.items()}).numpy())

    operands = [argument.double() for argument in arguments.values() if isinstance(argument, torch.Tensor)]
    averages = base_name(str(op)) in operators.AVERAGES
    terms = _averaged_terms(arguments, value) if averages else max(run_on(torch.ones_like).max(initial=0), 1)
    u_out, u_sum = unit_roundoff(storage), unit_roundoff(arithmetic.accumulator(storage))
    absolute = _finite(run_on(torch.abs))
    rule = f"sum of {terms:.0f} products"
    numbers = [*operands, *(torch.tensor(arguments.get(name, 1)) for name in _COEFFICIENTS)]
    if not averages and all(map(_is_whole, numbers)) and absolute.max(initial=0) * u_out <= 1:
        return Expected(f"exact {rule}", value, held_as=NUMPY_NAMES.get(storage))

    underflow = arithmetic.underflow(storage)
    bound = (terms * u_sum + 3 * u_out) * absolute + underflow * terms
    # Only terms of either sign keep the partial sums near the root of the sum of squares.
    cancels = any(map(_has_zero_mean, _factors(arguments, operands)))
    squares = _finite(run_on(torch.square)) / (terms if averages else 1)
    size = np.sqrt(squares + _finite(value.array) ** 2) if cancels else absolute
    rms_scale = (2 * u_out + math.sqrt(terms) * u_sum) * size + underflow
    return Expected(rule, value, bound, rms_scale, slope=4 * u_out + terms**0.5 * u_sum / 4 if cancels else None)


def _averaged_terms(arguments: Arguments, value: Value) -> float:
    if "kernel_size" in arguments:
        return float(max(math.prod(arguments["kernel_size"]), arguments["kernel_size"][0] ** 2))
    return float(max(math.ceil(arguments["self"].numel() / max(value.array.size, 1)), 1))


def _factors(arguments: Arguments, operands: list[torch.Tensor]) -> list[torch.Tensor]:
    """The operands that are multiplied, without the one that is only added."""
    return operands[1:] if "beta" in arguments else operands[:2]


def _has_zero_mean(tensor: torch.Tensor) -> bool:
    return bool(tensor.mean().abs() <= tensor.square().mean().sqrt() / 4)


def _is_whole(tensor: torch.Tensor) -> bool:
    return bool((tensor == tensor.double().round()).all())


def _finite(array: Array) -> Array:
    return np.nan_to_num(array, nan=0.0, posinf=0.0, neginf=0.0)
