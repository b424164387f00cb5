"""A quantize node and its dequantize node may be one float operator, which counts steps from the low end of the range.

It may then round what lies on a tie either way, and its results are off by a rounding of the range's width.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import Node

from edge_cts.reference.arithmetic import unit_roundoff
from edge_cts.reference.judging import quantized, structure
from edge_cts.reference.judging.disturbances import Noise
from edge_cts.reference.judging.members import Environment, Values

_U = unit_roundoff(torch.float32)
_NEAR_TIE = 512 * _U  # in steps: the scale, the offset and the count are each rounded
_SHARES_OF_A_STEP = 0.5, 0.75, 1.0, 1.5  # for each pair of members; unequal, so that no one other error cancels all


def may_show(node: Node, varies: bool) -> bool:
    """Elsewhere, an activation's own limits are in whole steps."""
    if structure.quantized_source(node) is None or quantized.is_dynamic(node):
        return False
    return not varies or _is_read_in_float(node)


def disturb(node: Node, result: Values, values: Environment, noise: Noise) -> None:
    source = structure.quantized_source(node)
    assert source is not None
    pair = quantized.Activation(node, lambda each: values[each].exact, None)
    if pair.range is None:
        return
    (low, high), members = pair.range, result.runs[1:]
    if values[source].is_certain:  # else the members have fallen on both sides already
        shares = _SHARES_OF_A_STEP[::-1] if result.varies else _SHARES_OF_A_STEP  # or an input could cancel a weight
        _take_both_sides(members, result.exact, values[source].exact.clamp(low, high), pair.step, shares)
    size = _U * (high - low) * (result.exact > low)
    for number, member in enumerate(members):
        # The width of a step is rounded too, so all elements lean the same way.
        member.addcmul_(size, noise.like(member) + (-1) ** number)


def _take_both_sides(
    members: list[Tensor], rounded: Tensor, unrounded: Tensor, step: Tensor, shares: Sequence[float]
) -> None:
    """Of each two members, one has the other side. A symmetric scale puts each channel's extreme weight on a tie."""
    tied = (unrounded - rounded).abs() >= (0.5 - _NEAR_TIE) * step
    flip = (unrounded - rounded).sign() * step
    # By the bits of its number, each tie parts from its neighbours in some pair, so that two cannot cancel in all.
    numbers = tied.flatten().cumsum(0).view(tied.shape)
    for bit, (first, second, share) in enumerate(zip(members[::2], members[1::2], shares, strict=True)):
        chosen, other_side = (numbers & 2**bit).bool(), rounded + share * flip
        first.copy_(torch.where(tied & chosen, other_side, first))
        second.copy_(torch.where(tied & ~chosen, other_side, second))


def _is_read_in_float(node: Node) -> bool:
    computing = (user for user in node.users if structure.computes(user))
    exact = (user for user in node.users if structure.is_exact(user))
    return not all(map(quantized.ends_quantized, computing)) or any(map(_is_read_in_float, exact))
