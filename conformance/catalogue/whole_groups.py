"""Linear layers whose widths are multiples of 32. A blockwise quantizer leaves all others in float."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.blocks import gated_feed_forward
from edge_cts.conformance.operands import Dynamic, Operand, W, X, case

_GROUP = 32


def _scaled(operand: Operand, factors: Any) -> Operand:
    return replace(operand, draw=lambda rng, shape: np.asarray(operand.draw(rng, shape)) * factors)


def _twice(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(F.linear(x, weight, bias), weight, bias)


def cases() -> Iterator[Case]:
    # A scale that is taken from the wrong group, or the wrong row, shows only if the scales differ.
    by_group, by_row = np.repeat([1, 0, 0.25, 3], _GROUP), np.array([[1], [0], [0.2], [4], [1]])
    graphs: dict[str, tuple[Any, ...]] = {
        "one_group": (F.linear, X(_GROUP), W(33, _GROUP), W(33)),
        "leading_2x1x3": (F.linear, X(2, 1, 3, 96), W(7, 96)),
        "dynamic": (F.linear, X(1, Dynamic("rows", (5, 19, 2)), 64), W(17, 64), W(17)),
        "uneven_groups": (F.linear, X(5, 128), _scaled(W(9, 128), by_group), W(9)),
        "uneven_rows": (F.linear, _scaled(X(5, 64), by_row), W(9, 64), W(9)),
        "relu": (lambda x, w, b: F.linear(x, w, b).relu(), X(4, 64), W(19, 64), W(19)),
        "twice": (_twice, X(3, 64), W(64, 64), W(64)),
        "gated": (gated_feed_forward, X(1, 3, 64), W(96, 64), W(96, 64), W(64, 96)),
    }
    for name, (function, *operands) in graphs.items():
        yield case(f"whole_groups/{name}", function, *operands, subject="linear")
