"""A short-time Fourier transform without complex numbers.

The rule
    With `return_complex=False`, stft gives the real and imaginary parts along a last axis. That is what `view_as_real`
    makes of the complex result. The squared magnitude is the sum of their squares, and the magnitude is its root.

When it applies
    To an stft of a real signal that only `view_as_real` and `abs` read. Any other reader would need it computed twice.

What it preserves
    Every result up to rounding, for magnitudes whose squares the dtype holds.
"""

from torch.fx import Node

from edge_cts.reference.transforms.nodes import arguments, aten, calls, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def stft_in_reals(rewriter: Rewriter) -> None:
    for stft in rewriter.visit("stft"):
        if not traced(stft).is_complex() or any(traced(x).is_complex() for x in stft.all_input_nodes):
            continue
        if not all(calls(user, "view_as_real abs") for user in stft.users):
            continue
        parts = rewriter.call_like(stft, return_complex=False)
        for user in list(stft.users):
            if calls(user, "view_as_real"):
                rewriter.replace(user, parts)
                continue
            power = rewriter.call(aten.sum.dim_IntList, rewriter.call(aten.mul.Tensor, parts, parts), [-1])
            for square in list(filter(_squares, user.users)):
                rewriter.replace(square, power)
            rewriter.replace(user, rewriter.call(aten.sqrt.default, power))


def _squares(node: Node) -> bool:
    return calls(node, "square") or (calls(node, "pow") and arguments(node)["exponent"] == 2)
