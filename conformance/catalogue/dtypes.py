"""Each family in the other types that PyTorch takes for it, with integers that use their type's range."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.draws import BYTE, KILO, integers_up_to, mapped, positions
from edge_cts.conformance.catalogue.elementwise import RARE, away_from_zero, function_named, in_domain
from edge_cts.conformance.catalogue.makers import ALONG, CHANNEL_NORMS, POOLS, PRODUCTS, ROW_NORMS, attention
from edge_cts.conformance.catalogue.variation import Call, Makers, across, call, label, only
from edge_cts.conformance.operands import Operand, W, X

aten = torch.ops.aten
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_INT64_TOP = 2**54 - 1  # beyond float64's whole numbers, with room for a sum of 512


@dataclasses.dataclass(frozen=True)
class _Typed:
    """Makes the operands of one type."""

    dtype: torch.dtype

    def __call__(self, *shape: int, terms: int = 1, factors: int = 1) -> Operand:
        """Integers leave room for a sum of `terms` products of `factors`, since no overflow is promised to wrap."""
        if self.dtype == torch.bool:
            return X(*shape).mask()
        if self.dtype.is_floating_point:
            return X(*shape).of(self.dtype).tagged("float32")
        top = min(torch.iinfo(self.dtype).max, _INT64_TOP) // terms
        return integers_up_to(X(*shape), top if factors == 1 else int(top ** (1 / factors)), self.dtype)

    def weight(self, *shape: int) -> Operand:
        return W(*shape).of(self.dtype)

    def divisor(self, *shape: int) -> Operand:
        if self.dtype.is_floating_point:
            return away_from_zero(self(*shape))
        return mapped(self(*shape, factors=2), lambda drawn: np.where(drawn == 0, 3, drawn))


def _named(names: str, make: Callable[..., Call | None]) -> Makers:
    return {name: partial(make, getattr(torch, name)) for name in names.split()}


def _given(makers: Makers, arguments: Callable[[_Typed], tuple[Any, ...]]) -> Makers:
    return {name: partial(lambda make, x: make(*arguments(x)), make) for name, make in makers.items()}


_ANY_TYPE: Makers = {
    **_named("add", lambda f, x: call(f, x(3, 67, terms=2), x(67, terms=2))),
    **_named("mul", lambda f, x: call(f, x(3, 67, factors=2), x(67, factors=2))),
    **_named("maximum minimum eq ne lt le gt ge", lambda f, x: call(f, x(3, 67), x(3, 67))),
    **_given(only(ALONG, "sum cumsum amax amin max min sort"), lambda x: (x(3, BYTE), -1)),
    "where": lambda x: call(torch.where, X(3, 35).mask(), x(3, 35), x(35)),
    "cat": lambda x: call(torch.cat, [x(3, 5), x(3, 9)], 1),
    "permute": lambda x: call(torch.permute, x(3, 5, 7), (2, 0, 1)),
    "slice": lambda x: call(aten.slice.Tensor, x(3, 35), 1, 2, 30, 3),
    "pad": lambda x: call(F.pad, x(3, 9), (1, 2), value=1),
    "clone": lambda x: call(torch.clone, x(3, 35)),
    "flip": lambda x: call(torch.flip, x(3, 9), [1]),
    "expand": lambda x: call(aten.expand.default, x(9, 1), (9, 4)),
    "tril": lambda x: call(torch.tril, x(7, 9)),
    "index_select": lambda x: call(torch.index_select, x(35, 3), 0, positions(35)),
    "gather": lambda x: call(torch.gather, x(35), 0, positions(35)),
    "scatter": lambda x: call(torch.scatter, x(35), 0, positions(35), x(16)),
    "index": lambda x: call(aten.index.Tensor, x(35, 3), [positions(35)]),
    "index_put": lambda x: call(aten.index_put.default, x(35, 3), [positions(35)], x(16, 3)),
    "embedding": lambda x: call(F.embedding, positions(35), x(35, 6).as_constant()),
}
_NUMBERS: Makers = {
    **_named("sub", lambda f, x: call(f, x(3, 67, terms=2), x(67, terms=2))),
    **_named("remainder fmod floor_divide", lambda f, x: call(f, x(3, 67), x.divisor(67))),
    **_given(only(ALONG, "argmax argmin topk"), lambda x: (x(3, 35), -1)),
    "div_trunc": lambda x: call(torch.div, x(3, 67), x.divisor(67), rounding_mode="trunc"),
    "clamp": lambda x: call(torch.clamp, x(67), 1, 100),
    "prod": lambda x: call(torch.prod, x(35, 2, factors=2), 1),
    "max_pool2d": lambda x: call(F.max_pool2d, x(1, 2, 6, 7), 2, 2, 1),
}
_INTEGERS_ONLY: Makers = {
    **_named("abs neg sign relu bitwise_not", lambda f, x: call(f, x(67))),
    **_named("bitwise_and bitwise_or bitwise_xor", lambda f, x: call(f, x(3, 35), x(35))),
    "mm": lambda x: call(torch.mm, x(5, 3, terms=3, factors=2), x(3, 7, terms=3, factors=2)),
    "bmm": lambda x: call(torch.bmm, x(2, 5, 3, terms=3, factors=2), x(2, 3, 7, terms=3, factors=2)),
}
# Sums are long enough to show an accumulator of the operands' own type. The common unary operators vary their dtype.
_FLOATS_ONLY: Makers = {
    **{
        name: partial(lambda name, x: call(function_named(name), in_domain(name, x(67))), name) for name in RARE.split()
    },
    **_given(PRODUCTS, lambda x: (x(4, KILO), 19)),
    **_given(only(ALONG, "mean var softmax log_softmax logsumexp vector_norm"), lambda x: (x(3, KILO).normal(1), -1)),
    **_given(ROW_NORMS, lambda x: (x(3, KILO).normal(1),)),
    **_given(CHANNEL_NORMS, lambda x: (x(1, 4, 23, 29).normal(1),)),
    **_given(only(POOLS, "avg_pool2d"), lambda x: (x(1, 3, 34, 38).normal(1), (17, 19))),
    "div": lambda x: call(torch.div, x(3, 67), x.divisor(67)),
    "pow": lambda x: call(torch.pow, x(67).uniform(0.3, 3), 1.7),
    "prelu": lambda x: call(F.prelu, x(2, 3, 4, 5), x.weight(3)),
    "conv2d": lambda x: call(F.conv2d, x(1, 115, 4, 5), x.weight(5, 115, 3, 3), x.weight(5)),
    "conv1d": lambda x: call(F.conv1d, x(1, 259, 9), x.weight(5, 259, 4), x.weight(5)),
    "conv_transpose2d": lambda x: call(F.conv_transpose2d, x(1, 115, 4, 5), x.weight(115, 3, 3, 3), x.weight(3)),
    "attention": lambda x: attention(keys=BYTE, width=64, dtype=x.dtype, tags=["float32"]),
    "adaptive_avg_pool2d": lambda x: call(F.adaptive_avg_pool2d, x(1, 3, 34, 38).normal(1), 2),
    "upsample_bilinear": lambda x: call(F.interpolate, x(1, 1, 3, BYTE), scale_factor=2, mode="bilinear"),
    "upsample_nearest": lambda x: call(F.interpolate, x(1, 1, 3, BYTE), scale_factor=2),
}
_SUMS = """
    linear addmm mm bmm conv2d conv_transpose2d attention sum mean var cumsum softmax log_softmax layer_norm group_norm
    batch_norm avg_pool2d
"""


def _one_after_another(function: Callable[..., Any], calls: Sequence[tuple[Any, Any]]) -> list[Any]:
    return tree_leaves([function(*args, **kwargs) for args, kwargs in calls])


def _in_every_width(make: Callable[[_Typed], Call | None]) -> Call | None:
    calls = [made for dtype in _INTEGERS if (made := make(_Typed(dtype)))]
    return call(partial(_one_after_another, calls[0][0]), [(args, kwargs) for _, args, kwargs in calls])


def cases() -> Iterator[Case]:
    floats = {**_ANY_TYPE, **_NUMBERS, **_FLOATS_ONLY}
    for dtype, standard in (
        (
            torch.bfloat16,
            f"{_SUMS} rms_norm adaptive_avg_pool2d upsample_bilinear max_pool2d argmax cat embedding silu",
        ),
        (torch.float64, f"{_SUMS} add mul div pow max_pool2d amax cat permute clamp upsample_bilinear"),
        (torch.float16, ""),  # which is also a precision
    ):
        yield from across(floats, f"type_{label(dtype)}", _Typed(dtype), standard=standard)
    integers = {
        name: partial(_in_every_width, make) for name, make in {**_ANY_TYPE, **_NUMBERS, **_INTEGERS_ONLY}.items()
    }
    standard = """
        add sub mul floor_divide div_trunc fmod maximum eq lt abs bitwise_and sum cumsum amax argmax topk where cat
        permute gather index_put mm
    """
    yield from across(integers, "type_integers", standard=standard)
    yield from across(_ANY_TYPE, "type_bool", _Typed(torch.bool), standard="add cat where")
