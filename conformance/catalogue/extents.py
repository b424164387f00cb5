"""Every family at the sizes of real models. Tensors are thin, and one case crosses several thresholds."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.convolutions import convolution
from edge_cts.conformance.catalogue.draws import BYTE, KILO, LONG, PLANE, WIDE, mapped, peaked, positions
from edge_cts.conformance.catalogue.elementwise import COMMON, RARE, away_from_zero, function_named, in_domain
from edge_cts.conformance.catalogue.inputs import running
from edge_cts.conformance.catalogue.makers import ALONG, CHANNEL_NORMS, POOLS, PRODUCTS, ROW_NORMS, attention, of_torch
from edge_cts.conformance.catalogue.variation import Call, Makers, across, call, only
from edge_cts.conformance.operands import Operand, W, X, case

aten = torch.ops.aten


def _each(name: str, function: Any, **variants: tuple[Any, ...]) -> Iterator[Case]:
    for variant, arguments in variants.items():
        yield case(f"{name}/extent_{variant}", function, *arguments)


def _elementwise() -> Iterator[Case]:
    unary: Makers = {
        name: partial(lambda name, x: call(function_named(name), in_domain(name, x)), name)
        for name in (*COMMON.split(), *RARE.split(), "hardtanh")
    }
    standard = "abs exp gelu hardswish hardtanh leaky_relu log relu rsqrt sigmoid silu sin sqrt tanh"
    yield from across(unary, "extent_long", X(LONG), standard=standard)
    binary: Makers = {
        **of_torch("add sub mul maximum minimum"),
        "div": lambda x, y: call(torch.div, x, away_from_zero(y)),
        "lt": lambda x, y: call(torch.lt, x.tagged("unquantized"), y),
        "where": lambda x, y: call(torch.where, x.mask(), x, y),
    }
    yield from across(binary, "extent_long", X(1, LONG), X(1, LONG), standard="add sub mul div maximum lt where")
    yield from across(binary, "extent_outer", X(PLANE[0], 1), X(PLANE[1]), standard="add mul div where")
    yield from across(binary, "extent_rows", X(LONG, 2), X(2), standard="add")
    yield from across(binary, "extent_channels", X(2, WIDE, 2, 3), X(WIDE, 1, 1).as_constant(), standard="add mul")
    yield from _each("clamp", torch.clamp, long=(X(LONG), -0.5, 1.5))
    yield from _each("pow", torch.pow, long=(X(LONG), 2))
    yield from _each("masked_fill", torch.masked_fill, long=(X(2, LONG), X(LONG).mask(), 1.5))
    yield from _each("prelu", F.prelu, channels=(X(1, KILO, 3, 5), W(KILO)))


def _reductions() -> Iterator[Case]:
    for name in ALONG:
        rows = 1 if name == "sort" else 3  # whose every index is judged
        yield from across(only(ALONG, name), "extent_long", peaked(X(rows, LONG)), -1)
    standard = "sum mean amax argmax cumsum softmax"
    yield from across(ALONG, "extent_columns", peaked(X(WIDE, 19), 0), 0, standard=standard)
    yield from across(only(ALONG, standard), "extent_rows", X(LONG, 3), -1, standard="sum mean argmax softmax")
    yield from across(only(ALONG, "mean amax argmax softmax"), "extent_whole_tiles", peaked(X(3, 1024), height=4), -1)
    spatial = of_torch("mean sum amax var")
    for variant, image in (("plane", X(1, 3, *PLANE)), ("channels", X(1, 2055, 7, 7))):
        image = peaked(image, (2, 3))
        yield from across(spatial, f"extent_{variant}", image, (2, 3), keepdim=True, standard="mean")
    whole = peaked(X(*PLANE), None)
    yield from across(of_torch("sum mean max min argmax"), "extent_everything", whole, standard="sum max argmax")
    rare = peaked(X(3, LONG).exactly(0)).of(torch.bool)
    # A count of 2^16 wraps to zero.
    yield from _each("any", torch.any, long=(rare, -1), count=(X(1, 2**16).exactly(1).of(torch.bool), -1))
    yield from _each("all", torch.all, long=(mapped(rare, lambda drawn: drawn == 0), -1))
    counted = X(1, LONG).among(0, *[1] * 31).of(torch.bool)
    yield from across(of_torch("sum cumsum"), "extent_count", counted, -1)
    yield from _each("prod", torch.prod, wide=(peaked(X(3, BYTE).uniform(0.9, 1.1)), -1))


def _norms() -> Iterator[Case]:
    yield from across(ROW_NORMS, "extent_whole_tiles", X(4, 4096).normal(0, 5), standard="layer_norm rms_norm")
    yield from across(ROW_NORMS, "extent_long", peaked(X(1, LONG), height=60), standard="layer_norm rms_norm")
    yield from across(ROW_NORMS, "extent_rows", X(1, WIDE, 17), standard="layer_norm rms_norm")
    yield from across(CHANNEL_NORMS, "extent_channels", X(1, 2 * KILO, 3, 5))
    yield from across(
        only(CHANNEL_NORMS, "instance_norm batch_norm"), "extent_plane", peaked(X(1, 2, *PLANE), (2, 3), 60)
    )
    yield from across(only(CHANNEL_NORMS, "group_norm"), "extent_plane", peaked(X(1, 2, 131, BYTE), (2, 3), 60))
    yield from _each("group_norm", F.group_norm, groups_32=(X(1, 320, 9, 9), 32, W(320), W(320)))
    statistics = running(W(BYTE)), running(W(BYTE).uniform(0.5, 2)), W(BYTE), W(BYTE)
    for name, layer, x, weight in (
        ("conv", F.conv2d, X(1, 19, 5, 6), W(BYTE, 19, 3, 3)),
        ("linear", F.linear, X(3, 67), W(BYTE, 67)),
    ):
        yield case(f"chain/{name}+batch_norm+relu-extent_wide", partial(_normed, layer), x, weight, statistics)


def _normed(layer: Any, x: Tensor, weight: Tensor, statistics: list[Any]) -> Tensor:
    return F.batch_norm(layer(x, weight), *statistics).relu()


def _matrices() -> Iterator[Case]:
    # Rows, terms and columns, and the operators that have them at the standard level.
    for variant, (rows, terms, columns), standard in (
        ("tiles", (131, 259, BYTE), "linear addmm mm bmm matmul"),
        ("whole_tiles", (64, 256, 128), "linear bmm"),
        ("one_row", (1, 512, KILO), "linear"),
        ("terms", (5, WIDE, 35), "linear addmm mm bmm matmul"),
        ("columns", (2, 4, LONG), "linear mm"),
        ("rows", (LONG, 3, 2), "linear bmm"),
    ):
        yield from across(PRODUCTS, f"extent_{variant}", X(rows, terms), columns, standard=standard)
    yield from across(only(PRODUCTS, "linear mm"), "extent_long", peaked(X(3, LONG), height=200), 3, standard="linear")
    yield from _each("linear", F.linear, tokens=(X(3, BYTE, 40), W(72, 40), W(72)), input=(X(3, BYTE), X(131, BYTE)))
    yield from _each("bmm", torch.bmm, batch=(X(KILO, 3, 5), X(KILO, 5, 4)))
    yield from _each("matmul", torch.matmul, heads=(X(7, 40, 3, 5), X(1, 40, 5, 4)), vectors=(X(WIDE), X(WIDE, 9)))
    # It has no float16 kernel.
    yield from _each("cdist", torch.cdist, wide=(X(19, BYTE).tagged("float32"), X(5, BYTE)))
    attentions: dict[str, dict[str, Any]] = {
        "keys": {"queries": 1, "keys": WIDE},
        "queries": {"queries": KILO},
        "tiles": {"queries": 67, "keys": 131, "width": 64},
        "causal": {"heads": 1, "queries": BYTE, "keys": BYTE, "is_causal": True},
        "causal_few_queries": {"queries": 35, "keys": 131, "is_causal": True},
        "causal_few_keys": {"queries": 131, "keys": 35, "is_causal": True},
        "mask": {"queries": 35, "keys": BYTE, "attn_mask": X(35, BYTE).mask()},
        "mask_of_keys": {"batch": 3, "keys": 131, "attn_mask": X(3, 1, 1, 131).mask()},
        "mask_of_heads": {"heads": 12, "queries": 19, "keys": 67, "attn_mask": X(1, 12, 19, 67)},
        "heads": {"batch": 7, "heads": 40},
        "shared_heads": {"heads": 32, "shared": 8, "width": 128},
        "one_shared_head": {"heads": 71, "shared": 71},
        "width": {"width": BYTE},
    }
    for variant, options in attentions.items():
        yield from across({"attention": attention}, f"extent_{variant}", **options)


def _convolution(function: Any, rank: int, size: Any, kernel: Any, groups: Any, batch: int = 1, **options: Any) -> Any:
    """A convolution of one axis takes the last of the sizes."""
    usual: dict[str, Any] = {"stride": 1, "padding": 0, "weight": Operand.as_constant, "bias": Operand.as_constant}
    return convolution(function, size[-rank:], kernel, groups, (batch,), **usual | options)


def _convolutions() -> Iterator[Case]:
    plain: Makers = {f"conv{rank}d": partial(_convolution, getattr(F, f"conv{rank}d"), rank) for rank in (1, 2)}
    transposed: Makers = {
        name: partial(_convolution, getattr(F, name), rank, output_padding=0)
        for name, rank in (("conv_transpose1d", 1), ("conv_transpose2d", 2))
    }
    # The size, the kernel, the channels in and out with their groups, and other arguments.
    table: dict[str, tuple[Any, ...]] = {
        "tiles": ((4, 5), 3, (67, 131, 1), {"padding": 1}, "conv2d conv1d conv_transpose2d"),
        "whole_tiles": ((8, 8), 3, (64, 64, 1), {"padding": 1}, "conv2d"),
        "pointwise": ((3, 5), 1, (259, BYTE, 1), {}, "conv2d conv1d"),
        "inputs": ((3, 4), 2, (2055, 3, 1), {}, "conv2d conv1d conv_transpose2d"),
        "outputs": ((3, 4), 2, (3, WIDE, 1), {}, "conv2d conv1d conv_transpose2d"),
        "depthwise": ((4, 5), 3, (KILO, KILO, KILO), {"padding": 1}, "conv2d conv1d"),
        "multiplier": ((4, 5), 3, (3, 105, 3), {}, "conv2d"),
        "groups": ((4, 5), 3, (134, 201, 67), {}, "conv2d conv_transpose2d"),
        "wide_groups": ((4, 5), 3, (70, 134, 2), {}, "conv2d"),
        "batch": ((3, 4), 2, (2, 3, 1), {"batch": BYTE}, "conv2d"),
        "stem": ((33, 37), 7, (3, 8, 1), {"stride": 2, "padding": 3}, "conv2d conv_transpose2d"),
        "depthwise_5": ((9, 11), 5, (35, 35, 35), {"stride": 2, "padding": 2}, "conv2d"),
        "dilation": ((39, 41), 3, (2, 3, 1), {"dilation": 18, "padding": 18}, "conv2d conv_transpose2d"),
        "plane": (PLANE, 3, (1, 2, 1), {"padding": 1}, "conv2d conv_transpose2d"),
    }
    for variant, (*geometry, options, standard) in table.items():
        yield from across({**plain, **transposed}, f"extent_{variant}", *geometry, standard=standard, **options)
    yield from across(plain, "extent_depthwise_31", (14, 35), 31, (3, 3, 3), padding=15)
    yield from across(plain, "extent_kernel", (19, 23), 17, (2, 3, 1), padding=8)
    # With a stride, since PyTorch adds the windows that overlap in bfloat16 itself.
    yield from across(transposed, "extent_kernel", (4, 5), 17, (2, 3, 1), stride=6, standard="conv_transpose2d")
    yield from across(plain, "extent_patches", (64, 96), 32, (3, 5, 1), stride=32, standard="conv2d")
    yield from across(transposed, "extent_patches", (3, 4), 16, (3, 2, 1), stride=8, padding=4)
    yield from _each("conv2d", F.conv2d, long=(X(1, 1, 2, LONG), W(2, 1, 2, 3)))
    lines = only({**plain, **transposed}, "conv1d conv_transpose1d")
    yield from across(lines, "extent_long", (LONG,), 3, (1, 2, 1), padding=1, standard="conv1d")
    yield from across(lines, "extent_wavenet", (KILO,), 3, (2, 3, 1), dilation=512, padding=512, standard="conv1d")
    # A spectrogram, and the way back. The arguments after the bias are the stride and the padding.
    yield from _each("conv1d", F.conv1d, frames=(X(1, 1, WIDE), W(5, 1, KILO), None, 259, 515))
    yield from _each("conv_transpose1d", F.conv_transpose1d, frames=(X(1, 5, 9), W(5, 1, KILO), None, 259, 515))
    yield from _each("conv3d", F.conv3d, tiles=(X(1, 35, 4, 8, 9), W(19, 35, 3, 7, 7)))


def _pooling() -> Iterator[Case]:
    # The image, then the kernel, stride and padding.
    for variant, image, window, standard in (
        ("plane", X(1, 1, *PLANE), (3, 2, 1), None),
        ("channels", X(1, KILO, 4, 6), (2,), "max_pool2d avg_pool2d"),
        ("batch", X(BYTE, 2, 4, 6), (2,), "max_pool2d"),
        ("pyramid", X(1, 3, 20, 23), (13, 1, 6), "max_pool2d avg_pool2d"),
        ("kernel", peaked(X(1, 3, 34, 38), (2, 3)), ((17, 19),), None),
        ("whole", peaked(X(1, 3, *PLANE), (2, 3)), (PLANE,), "max_pool2d avg_pool2d"),
    ):
        yield from across(POOLS, f"extent_{variant}", image, *window, standard=standard)
    lines: Makers = {name: partial(call, getattr(F, name)) for name in ("max_pool1d", "avg_pool1d")}
    yield from across(lines, "extent_long", X(1, 1, LONG), BYTE, 259, 131)
    adaptive: Makers = {
        f"adaptive_{k}_pool2d": partial(call, getattr(F, f"adaptive_{k}_pool2d")) for k in ("avg", "max")
    }
    for variant, image, size in (
        ("whole", peaked(X(1, 3, *PLANE), (2, 3)), 1),
        ("channels", X(1, 2055, 7, 7), 1),
        ("uneven", X(1, 1, *PLANE), (7, 131)),
    ):
        yield from across(adaptive, f"extent_{variant}", image, size, standard="adaptive_avg_pool2d")
    # The factors are powers of two, so that every coordinate is exact in float32.
    resampling: Makers = {
        f"upsample_{mode}": partial(call, F.interpolate, mode=mode) for mode in ("bilinear", "nearest")
    }
    for variant, image, factor, standard in (
        ("long", X(1, 1, 2, LONG // 2), (1.0, 2.0), None),
        ("factor", X(1, 2, 3, 9), 32, None),
        ("smaller", X(1, 1, 32, 4112), 1 / 8, "upsample_bilinear"),
        ("channels", X(1, KILO, 2, 3), 2, "upsample_bilinear"),
    ):
        yield from across(resampling, f"extent_{variant}", image, scale_factor=factor, standard=standard)
    yield from _each("upsample_bilinear", F.interpolate, corners=(X(1, 1, 2, 2052), (3, WIDE), None, "bilinear", True))
    grid = X(1, 9, 35, 2).uniform(-1, 1).tagged("float32")  # float16 cannot name a pixel of it
    yield case("grid_sample/extent_plane", F.grid_sample, X(1, 1, *PLANE), grid, align_corners=False)


def _movement() -> Iterator[Case]:
    yield from _each(
        "permute",
        torch.permute,
        tiles=(X(*PLANE), (1, 0)),
        whole_tiles=(X(1, 64, 4, 128), (0, 2, 1, 3)),
        channels=(X(1, BYTE, 17, 19), (0, 2, 3, 1)),
        long=(X(2, LONG), (1, 0)),
    )
    yield from _each("transpose", torch.transpose, tiles=(X(2, 131, BYTE), 1, 2))
    yield from _each("reshape", torch.reshape, long=(X(7, LONG // 7), (1, LONG)))
    yield case("clone/extent_channels", torch.clone, X(1, BYTE, 17, 19), memory_format=torch.channels_last)
    yield case("to/extent_long", torch.Tensor.to, X(LONG).integers(-200, 200, torch.int32), torch.float32)
    yield from _each(
        "cat",
        torch.cat,
        operands=([X(2, 1 + at % 3, 3) for at in range(35)], 1),
        long=([X(2, LONG), X(2, 3), X(2, BYTE)], 1),
        channels=([X(1, BYTE, 3, 5), X(1, KILO, 3, 5)], 1),
    )
    yield from _each("cat", lambda *three: torch.cat(three * 87, 1), repeats=(X(2, 1), X(2, 2), X(2, 3)))
    yield from _each("stack", torch.stack, operands=([X(2, 3)] * 19, 1))
    yield from _each("split", torch.split, results=(X(2, 69), 2, 1), long=(X(2, LONG), LONG - 9, 1))
    yield from _each("unbind", torch.unbind, results=(X(2, 19, 3), 1))
    yield from _each(
        "slice",
        aten.slice.Tensor,
        long=(X(2, LONG), 1, 3, LONG - 2),
        start=(X(LONG, 2), 0, LONG - 40, None),
        step=(X(2, LONG), 1, 1 - LONG, None, BYTE),
    )
    yield from _each("select", torch.select, long=(X(LONG, 2), 0, LONG - 2))
    yield from _each(
        "pad", F.pad, long=(X(2, LONG), (1, 2)), amounts=(X(1, 1, 2, 3), (BYTE, 131, 3, 259), "constant", 1.5)
    )
    for mode in ("reflect", "replicate"):
        yield from _each(f"pad_{mode}", F.pad, long=(X(1, 1, LONG), (BYTE, 259), mode))
    yield from _each("flip", torch.flip, long=(X(2, LONG), [1]))
    yield from _each("roll", torch.roll, long=(X(LONG), LONG - 9, 0))
    yield from _each("repeat", aten.repeat.default, times=(X(1, 2), PLANE))
    yield from _each("expand", aten.expand.default, long=(X(2, 1), (2, LONG)))
    yield from across(of_torch("tril triu"), "extent_plane", X(*PLANE), 131)
    yield from _each("pixel_shuffle", F.pixel_shuffle, factor=(X(1, 2 * 17**2, 2, 3), 17))
    yield from _each("arange", lambda x: x + torch.arange(LONG), long=(X(1).integers(0, 9),))


def _put(x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    return x.index_put((index,), values)


def _after_repeating(read: Any, x: Tensor, index: Tensor) -> Any:
    return read(x.repeat(len(x)), 0, index)


def _indexing() -> Iterator[Case]:
    def at(function: Any, x: Operand, index: Operand, writes: bool = False) -> Call | None:
        return call(function, x, 0, index, *[X(*index.shape)] * writes)

    indexed: Makers = {
        "index": lambda x, index: call(aten.index.Tensor, x, [index]),
        "index_put": lambda x, index: call(_put, x, index, X(*index.shape)),
        **{name: partial(at, getattr(torch, name)) for name in ("index_select", "gather")},
        **{
            name: partial(at, getattr(torch, name), writes=True)
            for name in ("index_copy", "index_add", "scatter", "scatter_add")
        },
    }
    yield from across(indexed, "extent_long", X(LONG), positions(LONG))
    standard = "index index_put index_select gather scatter"
    yield from across(indexed, "extent_indices", X(LONG), positions(LONG, LONG - 9), standard=standard)
    yield from across(only(indexed, "index"), "extent_negative", X(LONG), positions(LONG, negative=True))
    yield from _each("index_select", torch.index_select, wide=(X(3, 5, WIDE), 1, positions(5, 3)))
    # The 2^24 elements are bytes, and are made within the graph.
    for name in ("index_select", "gather"):
        operands = X(WIDE).integers(0, 256, torch.uint8), positions(WIDE**2)
        yield case(f"{name}/extent_2p24", partial(_after_repeating, getattr(torch, name)), *operands, subject=name)
    cache = X(1, 2, WIDE, 8), [None, None, positions(WIDE, 5)], X(1, 2, 5, 8)
    yield from _each("index_put", aten.index_put.default, cache=cache)
    counts = X(2).integers(0, 9), 0, X(LONG).among(0, *[1] * 31).of(torch.int64), X(LONG).integers(1, 3)
    yield from _each("scatter_add", torch.scatter_add, collisions=counts)
    vocabulary = 151_936
    yield from _each(
        "embedding",
        F.embedding,
        vocabulary=(positions(vocabulary), W(vocabulary, 2)),
        int32=(positions(LONG).of(torch.int32), W(LONG, 2)),
        wide=(X(1, 5).integers(0, 19), W(19, WIDE)),
        tokens=(X(1, LONG).integers(0, BYTE), W(BYTE, 2)),
    )
    offsets = X(3).exactly([0, 3, BYTE]).of(torch.int64)
    yield from _each("embedding_bag", F.embedding_bag, vocabulary=(positions(LONG, BYTE + 9), W(LONG, 3), offsets))
    yield from _each("one_hot", F.one_hot, classes=(positions(WIDE), WIDE))
    yield from _each("slice_scatter", torch.slice_scatter, long=(X(LONG), X(BYTE), 0, LONG - BYTE - 2, LONG - 2))
    yield case("masked_select/extent_long", torch.masked_select, X(LONG), X(LONG).mask(), tags=["alone"])
    yield case("nonzero/extent_long", torch.nonzero, X(LONG).mask(), tags=["alone"])


def cases() -> Iterator[Case]:
    for family in (_elementwise, _reductions, _norms, _matrices, _convolutions, _pooling, _movement, _indexing):
        yield from family()
