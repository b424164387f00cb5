"""Delegates work on batches of two-dimensional images whose channels come last."""

from collections.abc import Sequence

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Shape, Tensor
from edge_cts.reference.lowerings.op_set import OpSet


def image_shape(shape: Shape, spatial: int) -> Shape:
    """A missing batch is one of 1, and a line is an image of height 1."""
    if spatial > 2:
        raise Refused(f"the reference has no windows over {spatial} axes")
    batch = shape[0] if len(shape) == spatial + 2 else 1
    return (batch, shape[-spatial - 1], *[1] * (2 - spatial), *shape[-spatial:])


def to_image(ops: OpSet, x: Tensor, spatial: int) -> Tensor:
    return ops.transpose(ops.reshape(x, image_shape(x.shape, spatial)), (0, 2, 3, 1))


def from_image(ops: OpSet, image: Tensor) -> Tensor:
    return ops.transpose(image, (0, 3, 1, 2))


def pair(given: int | Sequence[int] | None, spatial: int, neutral: int) -> list[int]:
    """An argument for the height and the width. In ATen, one number stands for all axes."""
    numbers = [given] if isinstance(given, int) else list(given or [neutral])
    return [neutral] * (2 - spatial) + (numbers * spatial)[:spatial]
