"""QNN's passes that find one operator in several, and the one that splits attention."""

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.transforms.progress import fewer, fewer_where, more
from edge_cts.conformance.suites.transforms.rows import Noted, Pass, Reference, Table
from edge_cts.conformance.suites.transforms.shared import SMALL
from edge_cts.reference.transforms.hadamard import PRODUCTS, recognize_hadamard
from edge_cts.reference.transforms.matmul import recognize_matmul
from edge_cts.reference.transforms.nodes import calls, rank, traced
from edge_cts.reference.transforms.pixel_unshuffle import recognize_pixel_unshuffle
from edge_cts.reference.transforms.rms_norm import recognize_rms_norm
from edge_cts.reference.transforms.single_heads import SOFTMAXES, split_heads

SQUARE, TILED, HEADS, UNSHUFFLES = X(4, 4), X(1, 2, 6, 6), X(1, 2, 2, 4), (0, 1, 3, 5, 2, 4)
POSITIVE = SQUARE.uniform(0.5, 2)  # The comparator moves exponents, and a negative base would then give NaN.
SYLVESTER = torch.tensor([[(-1.0) ** (row & column).bit_count() for column in range(4)] for row in range(4)]).numpy()
HADAMARD = W(4, 4).exactly(SYLVESTER)


def _rms_norm(x: Tensor, weight: Tensor, dim: int = -1) -> Tensor:
    return weight * (x * torch.rsqrt((x * x).mean(dim, keepdim=True) + 1e-3))


def _scaled_by_another(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return weight * (x * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-3))


def _with_a_fourth_power(x: Tensor, weight: Tensor) -> Tensor:
    return weight * (x * torch.rsqrt(x.pow(4).mean(-1, keepdim=True) + 1e-3))


def _with_casts(x: Tensor, weight: Tensor) -> Tensor:
    y = x.to(torch.float32)
    return weight * (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-3)).to(x.dtype)


def _unshuffle(x: Tensor, order: tuple[int, ...] = UNSHUFFLES, tile: tuple[int, int] = (2, 2)) -> Tensor:
    rows, columns = tile
    return x.view(1, 2, 3, rows, 3, columns).permute(order).reshape(1, 2 * rows * columns, 3, 3)


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, order: tuple[int, ...] = (0, 2, 1, 3)) -> Tensor:
    return ((q @ k.permute(0, 1, 3, 2) + mask).softmax(-1) @ v).permute(order).reshape(1, 2, 8)


def _has_several_heads(node: Node) -> bool:
    return calls(node, SOFTMAXES) and rank(node) == 4 and traced(node).shape[1] > 1


PASSES: Table = {
    Pass("RecomposeRmsNorm", Reference("rms_norm", recognize_rms_norm, more("rms_norm"))): [
        Noted(case("fires/last_axis", _rms_norm, SQUARE, W(4)), at="fp16 int8"),
        Noted(case("outside/first_axis", _rms_norm, SQUARE, W(4), 0), at="int8"),
        case("outside/scaled_by_another", _scaled_by_another, SQUARE, POSITIVE, W(4)),
        case("outside/fourth_power", _with_a_fourth_power, POSITIVE, W(4)),
        case("with_casts", _with_casts, X(2, 3, 4), W(4)),
    ],
    Pass("RecomposeHadamard", Reference("hadamard", recognize_hadamard, fewer(PRODUCTS)), at="int8"): [
        case("fires/linear", F.linear, SMALL, HADAMARD),
        case("outside/with_bias", F.linear, SMALL, HADAMARD, W(4)),
        case("outside/small_weights", F.linear, SMALL, W(4, 4).exactly(SYLVESTER * [7e-5, 1.5e-4, 7e-5, 1.5e-4])),
        case("conv", F.conv2d, X(2, 4, 3, 5), W(4, 4, 1, 1).exactly(SYLVESTER[..., None, None] / 2)),
    ],
    Pass(
        "RecomposePixelUnshuffle",
        Reference("pixel_unshuffle", recognize_pixel_unshuffle, more("pixel_unshuffle")),
        at="int8",
    ): [
        case("fires/written_out", _unshuffle, TILED),
        case("fires/from_another_shape", _unshuffle, X(2, 36)),
        case("outside/other_order", _unshuffle, TILED, (0, 3, 5, 1, 2, 4)),
        case("outside/oblong_tiles", _unshuffle, X(1, 2, 6, 3), tile=(2, 1)),
        case("oblong_image", lambda x: x.view(2, 1, 2, 3, 1, 3).permute(UNSHUFFLES).reshape(2, 9, 2, 1), X(2, 1, 6, 3)),
    ],
    # It looks for the functions that the model called, which the adapter's second export loses.
    Pass("ConvertBmmToMatmul", Reference("matmul", recognize_matmul, fewer("bmm"), flow="alone")): [
        Noted(case("fires/bmm", lambda x, y: torch.bmm(x, y), X(2, 3, 4), X(2, 4, 5)), flow="alone"),
        Noted(case("outside/mm", torch.mm, SMALL, X(4, 5)), flow="switched_on"),
        Noted(case("outside/kept_matmul", torch.matmul, X(2, 3, 4), X(2, 4, 5)), flow="switched_on"),
        Noted(case("broadcast", lambda x, y: x @ y, X(2, 1, 3, 4), X(3, 4, 5)), decomposed=True),
    ],
    Pass(
        "ConvertMhaToSha",
        Reference("single_heads", split_heads, fewer_where(_has_several_heads), "single_heads", in_delegate=True),
    ): [
        Noted(case("fires/masked", _attention, HEADS, HEADS, HEADS, X(1, 1, 2, 2)), flow="single_heads"),
        Noted(case("fires/mask_for_each_head", _attention, HEADS, HEADS, HEADS, X(2, 2, 2)), flow="single_heads"),
        Noted(case("fires/other_order", _attention, *[HEADS] * 3, X(1, 1, 2, 2), (0, 3, 1, 2)), flow="single_heads"),
        Noted(case("outside/no_values", lambda q, k: (q @ k.mT).softmax(-1), HEADS, HEADS), flow="single_heads"),
        case("shared_keys", _attention, HEADS, X(1, 1, 2, 4), X(1, 1, 2, 4), X(1, 1, 2, 2)),
    ],
}
