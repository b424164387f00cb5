"""Operators that repeat or reorder elements by a fixed pattern. They compute nothing, so their results are exact."""

from collections.abc import Callable
from math import prod

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Array, Tensor
from edge_cts.reference.emitted.windows import Window
from edge_cts.reference.lowerings import movement as shared
from edge_cts.reference.lowerings.images import from_image, pair
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site
from edge_cts.reference.qnn.op_rules.movement import CHANNEL_FIRST
from edge_cts.reference.qnn.rules.operands import as_result, converted, result_type, taken
from edge_cts.reference.qnn.tensors import broadcast, tiled

_BORDERS: dict[str, Callable[[Array, int], Array]] = {  # where a position outside an axis of this size is read from
    "reflect": lambda at, size: size - 1 - abs(size - 1 - abs(at)),
    "replicate": lambda at, size: at.clip(0, size - 1),
    "circular": lambda at, size: at % size,
}


def expand(ops: OpSet, site: Site) -> Tensor:
    """Tiled along the axes that grow. `copy` does so with its source, and reads only the type of its destination."""
    x, shape = site["src"] or site.x, site.shapes[0]
    if prod(shape) == prod(x.shape) and ops.type_name(x) == result_type(site):
        return x
    x = converted(ops, x, result_type(site))
    return as_result(ops, site, broadcast(ops, x, x.shape[max(len(x.shape) - len(shape), 0) :], shape, shape))


def repeat(ops: OpSet, site: Site) -> Tensor:
    """More repeats than axes add axes in front."""
    x, times = converted(ops, site.x, result_type(site)), list(site["repeats"]) or [1]
    return as_result(ops, site, tiled(ops, ops.reshape(x, (1,) * (len(times) - len(x.shape)) + x.shape), times))


def filled(ops: OpSet, site: Site) -> Tensor:
    """A constant, since only the shape of the input counts."""
    value = {"zeros": 0, "ones": 1}.get(site.op.removesuffix("_like"), site["fill_value"])
    one = converted(ops, value, result_type(site))
    like = ops.tensor(one.name, result_type(site), site.shapes[0])
    return ops.constant(np.full(like.shape, one.data), like)


def flip(ops: OpSet, site: Site) -> Tensor:
    """Each named axis is gathered in reverse."""
    x = converted(ops, site.x, result_type(site))
    for axis in site["dims"]:
        x = taken(ops, x, axis % len(x.shape), np.arange(x.shape[axis])[::-1])
    return as_result(ops, site, x)


def pad(ops: OpSet, site: Site) -> Tensor:
    """With the input's own elements, which are gathered axis by axis. A constant is for the shared rule."""
    mode = {"reflection": "reflect", "replication": "replicate"}.get(site.op.partition("_")[0], site["mode"])
    if mode == "constant":
        return shared.pad(ops, site)
    x, amounts = converted(ops, site.x, result_type(site)), site["padding"] or site["pad"]
    if mode == "circular" and min(amounts) < 0:
        raise Refused("it cuts, and wraps around what is left")
    for axis, before, after in zip(reversed(range(len(x.shape))), amounts[::2], amounts[1::2], strict=False):
        x = taken(ops, x, axis, _BORDERS[mode](np.arange(-before, x.shape[axis] + after), x.shape[axis]))
    return as_result(ops, site, x)


def overwrite(ops: OpSet, site: Site) -> Tensor:
    """The source takes the place of a slice, whose ends count as in Python. With a step, the two are interleaved."""
    x, source = (converted(ops, each, result_type(site)) for each in (site.x, site["src"]))
    axis, size = site.axis(), x.shape[site.axis()]
    if site.op == "select_scatter":
        written = range(size)[site["index"] :][:1]
    else:
        written = range(size)[site["start"] : site["end"] : site["step"]]
    source = ops.reshape(source, (*x.shape[:axis], len(written), *x.shape[axis + 1 :]))
    if written.step == 1:
        before, after = (rest and [ops.slice(x, axis, rest)] for rest in (range(written[0]), range(written.stop, size)))
        return as_result(ops, site, ops.concatenate([*before, source, *after], axis))
    order = np.arange(size)
    order[written] = size + np.arange(len(written))
    return as_result(ops, site, taken(ops, ops.concatenate([x, source], axis), axis, order))


def channel_shuffle(ops: OpSet, site: Site) -> Tensor:
    """The channels are a matrix with a row for each group, which is read by columns."""
    return taken(ops, site.x, 1, np.arange(site.x.shape[1]).reshape(site["groups"], -1).T.ravel())


def pixel_shuffle(ops: OpSet, site: Site) -> Tensor:
    """Between blocks of pixels and channels, either way. In ATen a channel's block lies together; not so by default."""
    x, (channels, height, width) = site.x, site.shapes[0][-3:]
    image = ops.transpose(ops.reshape(x, (prod(x.shape[:-3]), *x.shape[-3:])), (0, 2, 3, 1))
    block = [max(have, want) // min(have, want) for have, want in zip(x.shape[-2:], (height, width), strict=True)]
    if block == [1, 1]:
        return x
    op_type = "DepthToSpace" if site.op == "pixel_shuffle" else "SpaceToDepth"
    shape = (image.shape[0], height, width, channels)
    return from_image(ops, ops.emit(op_type, [image], shape, block_size=block, mode=CHANNEL_FIRST))


def unfold(ops: OpSet, site: Site) -> Tensor:
    """A row for each channel and element of the window, and a column for each of its positions in the padded image."""
    padding = [(each, each) for each in pair(site["padding"], 2, 0)]
    size, stride, dilation = (pair(site[name], 2, 1) for name in ("kernel_size", "stride", "dilation"))
    window = Window(size, stride, padding, dilation)
    x = ops.pad(ops.reshape(site.x, (prod(site.x.shape[:-2]), *site.x.shape[-2:])), [(0, 0), *padding])
    pixels = np.arange(prod(x.shape[1:])).reshape(1, *x.shape[1:])
    read = np.array([pixels[where] for _, where in window.taps(window.positions(site.x.shape[-2:]))])
    return taken(ops, ops.reshape(x, (x.shape[0], pixels.size)), 1, read.ravel())


RULES: dict[Lowering, str] = {
    expand: "expand expand_as copy",
    repeat: "repeat",
    filled: "full_like zeros_like ones_like",
    flip: "flip",
    pad: " ".join(["pad", *(f"{kind}_pad{axes}d" for kind in ("reflection", "replication") for axes in (1, 2, 3))]),
    overwrite: "slice_scatter select_scatter",
    channel_shuffle: "channel_shuffle",
    pixel_shuffle: "pixel_shuffle pixel_unshuffle space_to_depth",
    unfold: "im2col",
}
