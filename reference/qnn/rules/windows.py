"""Windows over three axes, and windows that follow from the size of the result."""

from dataclasses import replace
from math import prod

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.emitted.windows import Window
from edge_cts.reference.lowerings import convolution as shared_convolution
from edge_cts.reference.lowerings import pooling as shared
from edge_cts.reference.lowerings.images import from_image, to_image
from edge_cts.reference.lowerings.op_set import OpSet, Reduction, slid_shape, spread_shape
from edge_cts.reference.lowerings.site import Lowering, Site


def pool_3d(ops: OpSet, site: Site) -> Tensor:
    """A box is pooled plane by plane, and then through the planes. Both steps are the shared rule for two axes."""
    rule = shared.max_pool if "max" in site.op else shared.average_pool
    given = {name: _triple(site[name]) for name in ("kernel_size", "stride", "padding", "dilation") if site[name]}
    (*leading, depth, height, width), (planes, rows, columns) = site.x.shape, site.shapes[0][-3:]
    volumes = prod(leading)

    x = ops.reshape(site.x, (1, volumes * depth, height, width))
    arguments = {**site.arguments, "self": x, **{name: each[1:] for name, each in given.items()}}
    x = rule(ops, replace(site, arguments=arguments, shapes=[(1, volumes * depth, rows, columns)]))

    x = ops.reshape(x, (1, volumes, depth, rows * columns))
    through = {name: [each[0], int(name != "padding")] for name, each in given.items()}
    arguments = {**site.arguments, "self": x, **through, "divisor_override": site["divisor_override"] and 1}
    return rule(ops, replace(site, arguments=arguments, shapes=[(1, volumes, planes, rows * columns)]))


def adaptive_pool(ops: OpSet, site: Site) -> Tensor:
    """Of n inputs and m results, result i covers floor(i n / m) up to ceil((i + 1) n / m).

    Where m divides n, that is ordinary pooling. Otherwise windows overlap and differ in size, and each has its own op.
    """
    kind: Reduction = "max" if "max" in site.op else "mean"
    x, wanted, spatial = site.x, site.shapes[0], int(site.op[-2])
    if spatial == 2 and not any(have % want for have, want in zip(x.shape, wanted, strict=True)):
        size = [have // want for have, want in zip(x.shape[-2:], wanted[-2:], strict=True)]
        pool = ops.max_pool if kind == "max" else ops.average_pool
        return from_image(ops, pool(to_image(ops, x, 2), Window(size, size, [(0, 0), (0, 0)], [1, 1])))
    for axis in range(len(wanted) - spatial, len(wanted)):
        have, want, outer, inner = x.shape[axis], wanted[axis], x.shape[:axis], x.shape[axis + 1 :]
        if have % want:
            rows = ops.reshape(x, (prod(outer), have, prod(inner)))
            windows = (range(at * have // want, -(-(at + 1) * have // want)) for at in range(want))
            x = ops.concatenate([ops.reduced(ops.slice(rows, 1, window), [1], kind) for window in windows], 1)
        else:
            x = ops.reduced(ops.reshape(x, (prod(outer) * want, have // want, prod(inner))), [1], kind)
        x = ops.reshape(x, (*outer, want, *inner))
    return x


def convolution(ops: OpSet, site: Site) -> Tensor:
    """Over three axes, QNN has ops without groups, dilation or output padding. Over fewer, it is the shared rule."""
    if len(site["weight"].shape) != 5:
        return shared_convolution.convolution(ops, site)
    if site["groups"] != 1 or max(site["dilation"]) > 1 or any(site["output_padding"] or ()):
        raise Refused("over three axes, it has groups, a dilation or output padding")
    weights, transposed = site.constant("weight"), site["transposed"] or "transpose" in site.op
    weights = weights.transpose(2, 3, 4, *((0, 1) if transposed else (1, 0)))
    size, padding = weights.shape[:3], _triple(0 if site["padding"] in ("valid", "same") else site["padding"])
    amounts = (
        [[(each - 1) // 2, each // 2] for each in size] if site["padding"] == "same" else [[p, p] for p in padding]
    )
    window = Window(size, _triple(site["stride"]), amounts, [1, 1, 1])
    if any(max(amount) >= each for amount, each in zip(amounts, size, strict=True)):
        raise Refused("the HTP gets the borders wrong where padding is as wide as the window")
    x = ops.transpose(ops.reshape(site.x, (1, *site.x.shape)[-5:]), (0, 2, 3, 4, 1))
    shape = (spread_shape if transposed else slid_shape)(x, window, weights.shape[-1])
    bias = site["bias"]
    operands = [x, ops.constant(weights, x), bias if bias and bias.data is not None else None]
    op_type = "TransposeConv3d" if transposed else "Conv3d"
    result = ops.emit(op_type, operands, shape, stride=list(window.stride), pad_amount=amounts)
    return ops.transpose(ops.apply("add", result, bias) if bias and bias.data is None else result, (0, 4, 1, 2, 3))


def _triple(given: int | list[int]) -> list[int]:
    return ([given] * 3 if isinstance(given, int) else [*given] * 3)[:3]


RULES: dict[Lowering, str] = {
    pool_3d: "avg_pool3d max_pool3d max_pool3d_with_indices",
    adaptive_pool: " ".join(f"adaptive_{kind}_pool{axes}d" for kind in ("avg", "max") for axes in (1, 2, 3)),
    convolution: "convolution conv3d conv_transpose3d",
}
