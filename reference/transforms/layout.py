"""Channels-last propagation and layout transformation: one rule, for two sets of operators.

The rule
    Some operators take their image only with the channels on the last axis, and give their result so. A tensor is
    copied into that order (`permute_copy`) where the first of them needs it, and stays so through every operator that
    can follow: an elementwise one as it is, and one that names axes with the axes renamed. It is copied back, once, for
    all other users. A tensor that is channels-last in memory already needs no copy.

    ATen has no convolution that takes the channels last. One is spelled out as a convolution between two permutations
    that are marked `is_folded`, and that a backend does not carry out.

When it applies
    To those operators when they have a batch axis: at rank 4 for `propagate_channels_last`, and at ranks 3 to 5 for
    `transform_layout`. At another rank they stay as they are. So does an elementwise operator whose result has a higher
    rank than the image.

What it preserves
    Every result, and the layout of every input and output. Weights stay as they are. A constant that is needed in the
    other order is stored again, with as many axes as the image that it is broadcast to.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node, map_arg

from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.transforms.encodings import dequantized_from, quantizes_to
from edge_cts.reference.transforms.nodes import (
    CONVOLUTIONS,
    arguments,
    aten,
    calls,
    inverse,
    is_folded,
    mark_folded,
    name_of,
    operand,
    rank,
    results,
    same_layout,
    traced,
)
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

# The operators that need the channels last, by the rank at which they have a batch.
CHANNELS_LAST_OPERATORS: Mapping[int, str] = {
    4: f"{CONVOLUTIONS} avg_pool2d max_pool2d max_pool2d_with_indices upsample_bilinear2d prelu"
}
_AT_ANY_RANK = f"{CONVOLUTIONS} batch_norm _native_batch_norm_legit_no_training instance_norm group_norm"
LAYOUT_OPERATORS: Mapping[int, str] = {
    3: _AT_ANY_RANK,
    4: f"""{_AT_ANY_RANK} native_group_norm avg_pool2d adaptive_avg_pool2d _adaptive_avg_pool2d max_pool2d
        max_pool2d_with_indices adaptive_max_pool2d upsample_nearest2d upsample_bilinear2d upsample_bicubic2d
        pixel_shuffle pixel_unshuffle grid_sampler_2d""",
    5: f"{_AT_ANY_RANK} native_group_norm avg_pool3d adaptive_avg_pool3d _adaptive_avg_pool3d grid_sampler_3d",
}
# Elementwise, whether or not torch tags them so.
_ELEMENTWISE = "hardswish hardsigmoid hardtanh relu6 leaky_relu elu gelu silu where _prelu_kernel"
_ALONG_AXES = "softmax _softmax log_softmax _log_softmax cat slice slice_copy cumsum flip mean sum amax amin"


@transformation
def propagate_channels_last(rewriter: Rewriter) -> None:
    _Layout(rewriter, CHANNELS_LAST_OPERATORS).run()


@transformation
def transform_layout(rewriter: Rewriter) -> None:
    _Layout(rewriter, LAYOUT_OPERATORS).run()


def needs_channels_last(node: Node, operators: Mapping[int, str]) -> bool:
    if not name_of(node) or not node.all_input_nodes or not is_tensor(image := operand(node)):
        return False
    has_batch = not calls(node, CONVOLUTIONS) or rank(image) == rank(arguments(node)["weight"])
    return has_batch and calls(node, operators.get(rank(image), ""))


def channels_to_the_end(axes: int) -> list[int]:
    return [0, *range(2, axes), 1]


class _Layout:
    def __init__(self, rewriter: Rewriter, operators: Mapping[int, str]) -> None:
        self._rewriter, self._operators = rewriter, operators
        self._moved: dict[tuple[Node, int], Node] = {}  # a tensor with the channels last, by the rank it is used at
        self._made_so: set[Node] = set()  # the tensors that are computed in that order, and not copied into it

    def run(self) -> None:
        for node in self._rewriter.visit():
            if needs_channels_last(node, self._operators):
                if not (is_folded(operand(node)) and calls(operand(node), "permute")):
                    self._run_between_views(node)
            elif is_tensor(node) and any(x in self._made_so and rank(x) == rank(node) for x in node.all_input_nodes):
                self._follow(node)

    def _run_between_views(self, node: Node) -> None:
        call, axes = self._rewriter.call, rank(operand(node))
        order = channels_to_the_end(axes)
        image = mark_folded(call(aten.permute.default, self._last(operand(node), axes), inverse(order)))
        again = self._rewriter.call_like(node, **{next(iter(arguments(node))): image})
        for result in results(node):
            new = again if result is node else call(result.target, again, result.args[1])
            if rank(new) == axes:
                self._settle(result, mark_folded(self._permuted(new, order)))
            else:
                self._rewriter.replace(result, new)

    def _follow(self, node: Node) -> None:
        if not name_of(node):
            return
        axes, given = rank(node), arguments(node)
        position = inverse(channels_to_the_end(axes))  # where each axis goes
        changes: dict[str, Any] = {}
        if calls(node, _ALONG_AXES):
            if any(is_tensor(x) and rank(x) != axes for x in node.all_input_nodes):
                return
            name = "dims" if "dims" in given else "dim"
            if isinstance(given.get(name), int):
                changes[name] = position[given[name]]
            elif given.get(name):
                changes[name] = [position[axis] for axis in given[name]]
        elif calls(node, "constant_pad_nd pad") and given.get("mode", "constant") == "constant":
            amounts = [*given["pad"], *[0] * (2 * axes - len(given["pad"]))]  # in pairs, from the last axis backwards
            pairs = [amounts[start : start + 2] for start in range(0, 2 * axes, 2)][::-1]
            changes["pad"] = [amount for axis in channels_to_the_end(axes)[::-1] for amount in pairs[axis]]
        elif not _is_elementwise(node):
            return
        args, kwargs = map_arg((node.args, node.kwargs), lambda x: self._last(x, axes))
        moved = dict(zip(given, args, strict=False)) | dict(kwargs)
        op = aten.slice_copy.Tensor if calls(node, "slice") else None  # A view would have gaps.
        self._settle(node, self._rewriter.call_like(node, op, **moved | changes))

    def _last(self, node: Node, axes: int) -> Node:
        """The operand as an operator of this rank reads it. A scalar stays one, since it promotes differently."""
        if not is_tensor(node) or rank(node) == 0:
            return node
        if (node, axes) not in self._moved:
            self._moved[node, axes] = self._move(node, axes)
        return self._moved[node, axes]

    def _move(self, node: Node, axes: int) -> Node:
        rewriter, order = self._rewriter, channels_to_the_end(axes)
        if (value := rewriter.value(node)) is not None:
            return rewriter.constant(value[(None,) * (axes - value.dim())].permute(order), f"{node.name}_last")
        if dequantized_from(node):  # The integers are moved, so that the operator still reads a dequantize.
            return rewriter.call_like(node, input=self._last(operand(node), axes))
        while rank(node) < axes:
            node = rewriter.call(aten.unsqueeze.default, node, 0)
        return self._permuted(node, order)

    def _permuted(self, node: Node, order: list[int]) -> Node:
        """Contiguous in the new order: a view if it is so already, and otherwise a copy."""
        view, copy = (self._rewriter.call(op.default, node, order) for op in (aten.permute, aten.permute_copy))
        return view if same_layout(traced(view), traced(copy)) else copy

    def _settle(self, old: Node, moved: Node) -> None:
        """Users read a copy in the old order. It is dropped in the end if they all follow."""
        order = inverse(channels_to_the_end(rank(old)))
        back = self._rewriter.call(aten.permute.default, moved, order)
        if not same_layout(traced(back), traced(old)):
            back = self._rewriter.call(aten.permute_copy.default, moved, order)
        back = self._rewriter.replace(old, back)
        self._moved[back, rank(old)] = moved
        self._made_so.add(back)


def _is_elementwise(node: Node) -> bool:
    op: Any = node.target
    if torch.Tag.nondeterministic_seeded in op.tags or arguments(node).get("memory_format") is not None:
        return False
    per_tensor = quantizes_to(node) or dequantized_from(node)
    return bool(torch.Tag.pointwise in op.tags or calls(node, _ELEMENTWISE) or per_tensor)
