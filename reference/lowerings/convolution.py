"""Convolutions over one or two axes, with constant weights."""

from dataclasses import replace

from edge_cts.reference.emitted.graph import Array, Tensor
from edge_cts.reference.emitted.windows import Window
from edge_cts.reference.lowerings.images import from_image, image_shape, pair, to_image
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site


def convolution(ops: OpSet, site: Site) -> Tensor:
    """Channels go last, the library convolves, and they come back.

    The weights are rearranged into a copy, so other users keep theirs. `same` padding puts its odd element at the end.
    A bias that is not constant is added afterwards.
    """
    weights, spatial = site.constant("weight"), len(site["weight"].shape) - 2
    weights = weights.reshape(image_shape(weights.shape, spatial))
    window = Window(weights.shape[2:], pair(site["stride"], spatial, 1), [], pair(site["dilation"], spatial, 1))
    if site["padding"] == "same":
        padding = [((span - 1) // 2, span // 2) for span in window.spans]
    else:
        padding = [(each, each) for each in pair(0 if site["padding"] == "valid" else site["padding"], spatial, 0)]
    window, x = replace(window, padding=padding), to_image(ops, site.x, spatial)
    grouped = weights.reshape(site["groups"], -1, *weights.shape[1:])
    if site["transposed"] or "transpose" in site.op:
        extra = pair(site["output_padding"], spatial, 0)
        return from_image(ops, _transposed(ops, x, grouped.transpose(3, 4, 0, 1, 2), site["bias"], window, extra))
    inside, after = _placed(site["bias"], fits_inside=True)
    return from_image(ops, _plus(ops, ops.convolution(x, grouped.transpose(3, 4, 0, 2, 1), inside, window), after))


def _transposed(ops: OpSet, x: Tensor, weights: Array, bias: Tensor | None, window: Window, extra: list[int]) -> Tensor:
    """`output_padding` gives back what the padding cuts off the end. Beyond that it adds zeros, and then the bias.

    So the library's own parameter for it, which must stay below the stride, is not needed.
    """
    cut = [(before, max(after - more, 0)) for (before, after), more in zip(window.padding, extra, strict=True)]
    zeros = [(0, max(more - after, 0)) for (_, after), more in zip(window.padding, extra, strict=True)]
    inside, after = _placed(bias, fits_inside=not any(map(any, zeros)))
    result = ops.transposed_convolution(x, weights, inside, replace(window, padding=cut))
    return _plus(ops, ops.pad(result, [(0, 0), *zeros, (0, 0)]), after)


def _placed(bias: Tensor | None, fits_inside: bool) -> tuple[Tensor | None, Tensor | None]:
    return (bias, None) if bias and bias.data is not None and fits_inside else (None, bias)


def _plus(ops: OpSet, x: Tensor, bias: Tensor | None) -> Tensor:
    return ops.apply("add", x, bias) if bias else x


RULES: dict[Lowering, str] = {convolution: "convolution conv1d conv2d conv_transpose1d conv_transpose2d"}
