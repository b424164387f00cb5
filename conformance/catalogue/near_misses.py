"""Graphs that differ in one detail from a pattern that backends recognize or simplify."""

from collections.abc import Iterator

import torch
from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import W, X, case


def _rms_norm_of_columns(x: Tensor, scale: Tensor) -> Tensor:
    return x * torch.rsqrt(x.pow(2).mean(0, keepdim=True) + 1e-6) * scale


def _unshuffled_otherwise(x: Tensor) -> Tensor:
    return x.view(1, 2, 2, 2, 2, 2).permute(0, 1, 5, 3, 2, 4).reshape(1, 8, 2, 2)


def _attention_over_queries(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return (query @ key.transpose(-1, -2) * 0.5).softmax(-2) @ value


def cases() -> Iterator[Case]:
    square, heads, whole = X(4, 4), X(1, 2, 4, 4), X(3, 4).integers(-3, 4, torch.int32)
    yield case("near/rms_norm_of_columns", _rms_norm_of_columns, square, W(4))
    yield case("near/pixel_unshuffle_in_another_order", _unshuffled_otherwise, X(1, 2, 4, 4))
    yield case("near/attention_over_queries", _attention_over_queries, heads, heads, heads)
    yield case("near/linear_not_transposed", lambda x, w, b: torch.addmm(b, x, w.permute(0, 1)), square, W(4, 4), W(4))
    yield case("near/linear_minus_bias", lambda x, w, b: x @ w.t() - b, square, W(4, 4), W(4))
    yield case("near/linear_plus_twice_bias", lambda x, w, b: (x @ w.t()).add(b, alpha=2), square, W(4, 4), W(4))
    yield case("near/transposes_that_do_not_cancel", lambda x: x.permute(1, 2, 0).permute(1, 2, 0), X(3, 3, 3))
    yield case("near/casts_that_do_not_cancel", lambda x: x.int().float(), X(3, 4).normal(0, 5), tags=["unquantized"])
    yield case("near/integers_against_a_fraction", lambda x: x >= 0.5, whole)
    yield case("near/one_element_of_a_vector", lambda x, y: y * x[2], X(4), square)
