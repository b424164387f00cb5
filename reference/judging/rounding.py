"""The rounding error that the ensemble gives each operator: a few times what a good kernel has."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from edge_cts.reference.arithmetic import Arithmetic, unit_roundoff
from edge_cts.reference.judging import operators, quantized
from edge_cts.reference.judging.single_op import Arguments, SumOfProducts, finite, rounding_unit, ulp_bound
from edge_cts.reference.judging.structure import narrows
from edge_cts.reference.programs.queries import name_of

_SUMS = operators.SUMS_OF_PRODUCTS | operators.AVERAGES
_CORRECTLY_ROUNDED = {"add", "sub", "rsub", "mul"}
_SHARE_OF_ULPS = {2: 1 / 2, 4: 1 / 3, 16: 1 / 6}  # the RMS error, as a share of the limit on the worst
_SHARE_IN_BFLOAT16 = 1 / 4


@dataclass(frozen=True)
class Rounding:
    """How one node is entitled to compute."""

    node: Node
    storage: torch.dtype
    arithmetic: Arithmetic

    @property
    def has_own_rule(self) -> bool:
        return name_of(self.node) in operators.ULPS or name_of(self.node) in _SUMS

    def sum(self, arguments: Arguments, result: Tensor) -> SumOfProducts | None:
        if name_of(self.node) not in _SUMS:
            return None
        return SumOfProducts(self.node.target, arguments, result, self.storage, self.arithmetic)

    def of_operands(self, arguments: Arguments, result: Tensor) -> float:
        """A composite operator rounds on the way. That is imitated by moving its operands, by this share of each."""
        name, u = name_of(self.node), rounding_unit(self.storage)
        if self.has_own_rule or narrows(self.node):
            return 0.0
        cancelling = name in operators.NORMALIZATIONS or name in operators.CONTRACTIONS
        return 2 * u + (self._summing(arguments, result) / 2 if cancelling else 0.0)

    def of_result(self, arguments: Arguments, result: Tensor) -> tuple[Tensor, float]:
        """The size of each element's error, and the share of that which all elements have in common."""
        name, u = name_of(self.node), rounding_unit(self.storage)
        underflow = self.arithmetic.underflow(self.storage)
        if result.is_complex():
            return (8 * u + self._summing(arguments, result)) * finite(result.abs()) + underflow, 1 / 4
        if total := self.sum(arguments, result):
            weights = quantized.weight_error(self.node)
            return total.scale + weights * total.size, 1 / 16 if total.cancels else 1 / 4
        if name in operators.ULPS:
            bound = ulp_bound(str(self.node.target), arguments, result, self.storage)
            share = _SHARE_IN_BFLOAT16 if self.storage == torch.bfloat16 else _SHARE_OF_ULPS[operators.ULPS[name]]
            return share * bound + underflow / 2, 1 / 4
        size = finite(result.abs()).clamp(min=1.0 if "log" in name else 0.0)
        roundings = 6 if name in operators.SOFTMAXES else 3
        size = (roundings * u + self._summing(arguments, result)) * size + underflow / 2
        return size + self._misplacing(arguments, result) if name in operators.INTERPOLATIONS else size, 1 / 4

    def spares(self, result: Tensor) -> Tensor | None:
        """The elements that take no rounding. A mask is built from whole numbers, as in (1 - keep) * lowest."""
        if name_of(self.node) not in _CORRECTLY_ROUNDED or result.is_complex():
            return None
        held = torch.where(result.abs() > torch.finfo(self.storage).max, result.float(), result.to(self.storage))
        return (result == result.round()) & (result == held)

    def _misplacing(self, arguments: Arguments, result: Tensor) -> Tensor:
        """A coordinate is rounded to float32, which moves the result by that much of the image's slope."""
        (name, image), *_ = arguments.items()
        image, corners = finite(image.double()), bool(arguments["align_corners"])
        moved = torch.zeros_like(image)
        for axis in range(2, image.dim()):
            before, after = image.shape[axis] - corners, result.shape[axis] - corners
            if image.shape[axis] > 1 and after and not math.log2(before / after).is_integer():
                steps = image.diff(dim=axis).abs().movedim(axis, -1)
                slopes = torch.maximum(*(torch.nn.functional.pad(steps, side) for side in ((0, 1), (1, 0))))
                moved += (slopes * torch.arange(1, image.shape[axis] + 1)).movedim(-1, axis)
        operator: Any = self.node.target
        spread: Tensor = operator(*(arguments | {name: moved}).values()).abs()
        return min(unit_roundoff(self.storage), unit_roundoff(torch.float32)) / 2 * spread

    def _summing(self, arguments: Arguments, result: Tensor) -> float:
        terms = _longest_sum(name_of(self.node), arguments, result)
        return math.sqrt(terms) * unit_roundoff(self.arithmetic.accumulator(self.storage)) if terms > 1 else 0.0


def _longest_sum(name: str, arguments: Arguments, result: Tensor) -> int:
    listed: list[Any] = [each for a in arguments.values() for each in (a if isinstance(a, list | tuple) else [a])]
    shapes = [each.shape for each in listed if isinstance(each, Tensor) and each.dim()]
    if not shapes:
        return 1
    if name in operators.SOFTMAXES:
        return int(shapes[0][arguments["dim"]])
    if "normalized_shape" in arguments:
        return int(math.prod(arguments["normalized_shape"]))
    if name in operators.NORMALIZATIONS or (name in operators.BATCH_NORMS and arguments.get("training")):
        groups = arguments.get("num_groups") or arguments.get("group") or shapes[0][1]
        return int(shapes[0].numel() // max(groups * (shapes[0][0] if name in operators.NORMALIZATIONS else 1), 1))
    if name in operators.CONTRACTIONS:
        return max(max(shape[-2:]) for shape in shapes)
    if name.startswith(("cum", "logcum")):
        return int(shapes[0][arguments["dim"]])
    return shapes[0].numel() // max(result.numel(), 1)
