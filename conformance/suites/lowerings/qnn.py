"""The builders that only QNN has."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.lowerings.rows import IMAGE, MATRIX, POSITIVE, Table, at, each

_aten = torch.ops.aten
_VOLUME, _LEVELS, _MASK = X(2, 3, 4, 6, 4), MATRIX.among(-1, 0, 0.5), MATRIX.mask()
_INTEGERS, _DISTINCT = MATRIX.integers(-3, 4, torch.int32), MATRIX.among(*range(-7, 8))
_ROWS, _COLUMNS = X(2).integers(0, 3), X(3, 2).exactly([4, 1, 0, 2, 3, 0]).of(torch.int64)
_AFFINE = W(4), W(4)
_DRAWN: dict[str, Any] = {"subject": "add", "tags": ["random"]}
_STATISTICS = W(4), W(4).uniform(0.5, 2)
_SMALL = IMAGE.normal(0, 0.05)  # so that eps matters


def _connectives(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    return *each("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and")(a, b), a.logical_not()


def _constants(x: Tensor) -> tuple[Tensor, ...]:
    return x + torch.arange(1.0, 11.0, 2.0), x * torch.full((3, 5), 1.5), x - torch.full_like(x, 2)


def _bicubic(x: Tensor) -> tuple[Tensor, ...]:
    return tuple(F.interpolate(x, (9, 8), mode="bicubic", align_corners=corners) for corners in (False, True))


def _functional(x: Tensor, *operands: Tensor) -> Any:
    return _aten._native_batch_norm_legit_functional(x, *operands, False, 0.1, 1e-5)[0]


def _chosen(mask: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    return x.where(mask, y), x.where(mask, torch.scalar_tensor(0.5))


def _sampled(x: Tensor, grid: Tensor) -> tuple[Tensor, ...]:
    return F.grid_sample(x, grid, align_corners=False), F.grid_sample(x, grid, "bilinear", "border", True)


def _noise(x: Tensor, of_shape: Any, like: Any) -> tuple[Tensor, ...]:
    """The HTP draws only quantized values, and the quantizer reaches the second only through what reads it."""
    return of_shape(x.shape), x + like(x)


def _spectrum(x: Tensor, window: Tensor) -> Tensor:
    return torch.stft(x, 8, 3, 6, window, center=False, return_complex=False)


BUILDERS: Table = {
    "eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor": [
        case("logic/comparisons", each("eq", "ne", "lt", "le", "gt", "ge"), _LEVELS, X(5).among(-1, 0, 0.5)),
        case("outside/integers_against_floats", each("lt", "ge"), _INTEGERS, _LEVELS),
    ],
    "bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor logical_and.default logical_not.default": [
        case("logic/connectives", _connectives, _MASK, _MASK),
        case("outside/bits_of_integers", each("bitwise_and", "bitwise_or", "bitwise_xor"), _INTEGERS, _INTEGERS),
    ],
    "where.self scalar_tensor.default isinf.default isnan.default": [
        case("logic/where", _chosen, _MASK, MATRIX, X(5)),
        case("logic/nonfinite", each("isinf", "isnan"), MATRIX.among(1, torch.inf, -torch.inf, torch.nan)),
    ],
    "asin.default atan.default sign.default round.default reciprocal.default pow.Tensor_Tensor floor_divide.default": [
        case("elementwise/rarer", each("atan", "sign", "round", "reciprocal"), MATRIX.among(-2.75, -0.25, 0.75, 1.25)),
        at(case("elementwise/asin", torch.asin, MATRIX.uniform(-0.9, 0.9)), qnn="int8"),
        case("elementwise/power", torch.pow, POSITIVE, X(5)),
        case("elementwise/floor_divide", torch.floor_divide, MATRIX.among(-2.75, 0.25, 5.25), X(5).among(-2, 1)),
        case("outside/floor_divide_integers", torch.floor_divide, _INTEGERS, _INTEGERS.among(-2, 3)),
    ],
    "dim_order_ops._to_dim_order_copy.default": [
        case("elementwise/casts", lambda x, n, mask: (x.int(), n.float(), mask.float()), _DISTINCT, _INTEGERS, _MASK),
    ],
    "sum.dim_IntList amin.default cumsum.default _log_softmax.default _safe_softmax.default": [
        case("reductions/axes", lambda x: (x.sum((1, -1)), x.amin(2, True), x.cumsum(-2), x.log_softmax(-1)), IMAGE),
        case("reductions/safe_softmax", _aten._safe_softmax, MATRIX, -1),
        case("outside/log_softmax_of_channels", F.log_softmax, IMAGE, 1),
        case("outside/sum_of_everything", torch.sum, MATRIX),
        case("outside/safe_softmax_of_nothing", _aten._safe_softmax, X(2, 2).exactly([0, 1, *[-torch.inf] * 2]), -1),
    ],
    "argmax.default argmin.default min.dim": [
        case("reductions/positions", lambda x: (x.argmax(1), x.argmin(0, True), x.argmax()), _DISTINCT),
        case("reductions/min_along_axis", lambda x: x.min(1)[0], _DISTINCT),
    ],
    "topk.default sort.default": [
        case("reductions/ranked_values", lambda x: (x.topk(2)[0], x.sort(descending=True)[0]), _DISTINCT),
        case("reductions/ranked_positions", torch.topk, _DISTINCT, 2),
        case("outside/ranked_otherwise", lambda x: (x.topk(2, 0)[0], x.topk(2, largest=False)[0]), _DISTINCT),
    ],
    "native_layer_norm.default native_group_norm.default rms_norm.default instance_norm.default": [
        case("norms/layer", F.layer_norm, _SMALL, (6,), W(6), W(6), 0.01),
        case("norms/group", F.group_norm, _SMALL, 2, *_AFFINE, 0.01),
        case("norms/rms", F.rms_norm, _SMALL, (6,), W(6), 0.01),
        case("norms/instance", F.instance_norm, IMAGE.normal(0, 3), None, None, *_AFFINE),
        case("outside/layer_norm_of_two_axes", F.layer_norm, IMAGE, (7, 6)),
        case("outside/instance_norm_eps", F.instance_norm, IMAGE, eps=0.5),
        case("outside/rms_norm_of_two_axes", F.rms_norm, IMAGE, (7, 6)),
        case("outside/instance_norm_by_statistics", F.instance_norm, IMAGE, *_STATISTICS, *_AFFINE, False),
    ],
    "_native_batch_norm_legit.no_stats": [
        case("norms/batch_statistics", F.batch_norm, IMAGE, None, None, *_AFFINE, True)
    ],
    "_native_batch_norm_legit_functional.default": [
        at(case("norms/batch_functional", _functional, X(3, 4), *_AFFINE, *_STATISTICS), since="1.6", qnn="fp16"),
        at(case("outside/functional_image", _functional, X(2, 4, 3, 4), *_AFFINE, *_STATISTICS), "1.6", qnn="fp16"),
    ],
    "gather.default index_select.default embedding.default index.Tensor": [
        case("indexing/gather", torch.gather, MATRIX, 1, _COLUMNS),
        case(
            "indexing/slices", lambda x, w, i: (x.index_select(1, i), F.embedding(i, w), x[i]), MATRIX, W(3, 4), _ROWS
        ),
        case("outside/two_indices", lambda x, i: x[i, i], MATRIX, _ROWS),
        case("outside/negative_index", lambda x, i: x[i], MATRIX, X(2).integers(-3, 0)),
    ],
    # index_put has a subject of its own, too.
    "index_put.default scatter.src scatter.value scatter_add.default scatter_reduce.two slice_scatter.default": [
        case("indexing/put", torch.index_put, MATRIX, (X(2).exactly([2, 0]).of(torch.int64),), X(2, 5)),
        case("indexing/scatter", torch.scatter, MATRIX, 1, _COLUMNS, X(3, 2)),
        case("indexing/scatter_number", torch.scatter, MATRIX, 1, _COLUMNS, 2.5),
        at(case("indexing/scatter_add", torch.scatter_add, MATRIX, 1, _COLUMNS, X(3, 2)), qnn="int8"),
        at(case("indexing/scatter_sum", torch.scatter_reduce, MATRIX, 1, _COLUMNS, X(3, 2), "sum"), qnn="int8"),
        case("indexing/slice_scatter", torch.slice_scatter, MATRIX, X(3, 2), 1, 1, 3),
        case("outside/slice_scatter_with_step", torch.slice_scatter, MATRIX, X(3, 2), 1, -4, None, 2),
    ],
    "expand_copy.default repeat.default flip.default copy.default select.int split_with_sizes.default squeeze.dims": [
        case("movement/repeated", lambda x: (x.expand(3, 4, 5), x.repeat(2, 1, 3), x.flip(0, -1)), X(3, 1, 5)),
        case("movement/copy", lambda x, y: _aten.copy(x, y) + x, MATRIX, X(5)),
        case("outside/repeat_with_new_axis", lambda x: x.repeat(2, 1, 3), MATRIX),
    ],
    "arange.start_step full.default full_like.default": [case("movement/constants", _constants, MATRIX)],
    "reflection_pad1d.default reflection_pad2d.default": [
        case(
            "movement/reflected", lambda x: (F.pad(x, (2, 1, 0, 3), "reflect"), F.pad(x[0], (1, 2), "reflect")), IMAGE
        ),
    ],
    "channel_shuffle.default pixel_shuffle.default pixel_unshuffle.default": [
        case("movement/shuffles", each("channel_shuffle", "pixel_shuffle", "pixel_unshuffle"), X(1, 8, 4, 6), 2),
    ],
    "qnn_custom.space_to_depth.default": [
        at(case("movement/oblong_blocks", F.unfold, X(1, 2, 4, 6), (2, 3), stride=(2, 3)), since="1.6", qnn="fp16"),
    ],
    "avg_pool3d.default _adaptive_avg_pool3d.default adaptive_max_pool2d.default": [
        case("pooling/volume", lambda x: (F.avg_pool3d(x, 2, 2), F.adaptive_avg_pool3d(x, (2, 3, 1))), _VOLUME),
        case("pooling/adaptive_max", F.adaptive_max_pool2d, X(2, 4, 8, 6), (2, 3)),
        case("outside/adaptive_max_uneven", F.adaptive_max_pool2d, IMAGE, (4, 4)),
        case("outside/volume_divisor", F.avg_pool3d, _VOLUME, 2, 2, divisor_override=3),
    ],
    "upsample_nearest2d.vec upsample_bicubic2d.vec upsample_nearest2d.default upsample_bilinear2d.default": [
        case("resizing/nearest", F.interpolate, IMAGE, scale_factor=2),
        case("outside/nearest_uneven", F.interpolate, IMAGE, (5, 9)),
        case("resizing/bicubic", _bicubic, IMAGE),
        case("resizing/nearest_by_size", _aten.upsample_nearest2d.default, IMAGE, [14, 12]),
    ],
    "grid_sampler_2d.default grid_sampler_3d.default": [
        case("resizing/grid", _sampled, IMAGE, X(2, 3, 5, 2).uniform(-1.2, 1.2)),
        at(case("resizing/grid_of_volume", _sampled, _VOLUME, X(2, 2, 3, 4, 3).uniform(-1, 1)), qnn="16a8w"),
    ],
    "rand.default rand_like.default randn.default randn_like.default": [
        at(case("random/uniform", _noise, MATRIX, torch.rand, torch.rand_like, **_DRAWN), qnn="int8"),
        at(case("random/normal", _noise, MATRIX, torch.randn, torch.randn_like, **_DRAWN), qnn="int8"),
    ],
    "stft.default": [
        at(case("signals/stft", lambda x, w: _spectrum(x, w).flatten(), X(2, 20), W(6)), since="1.6", qnn="fp16"),
        at(case("outside/stft_as_an_output", _spectrum, X(2, 20), W(6)), since="1.6", qnn="fp16"),
    ],
}
