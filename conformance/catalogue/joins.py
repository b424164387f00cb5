"""A tensor that a convolution reads, and that another operator joins with a second one.

A backend that gives the first another layout must keep the two operands alike, whichever reader it meets first.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F

from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import W, X, case


def cases() -> Iterator[Case]:
    cube, row = X(2, 4, 4, 4), X(4)  # With equal sizes, mixed layouts give wrong values and no error.
    for name, function, other in [
        ("add-beside_conv", lambda x, y, w: (x + y, F.conv2d(x, w)), cube),
        ("add_row-beside_conv", lambda x, y, w: (x + y, F.conv2d(x, w)), row),
        ("maximum-beside_conv", lambda x, y, w: (torch.maximum(x, y), F.conv2d(x, w)), cube),
        ("add_row-before_conv", lambda x, y, w: F.conv2d(x + y, w), row),
    ]:
        yield case(f"joined/{name}", function, cube, other, W(4, 4, 3, 3), subject="conv2d")
