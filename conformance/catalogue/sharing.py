"""Graphs in which something is used twice, passed through, or updated in place."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.indexing import at
from edge_cts.conformance.catalogue.inputs import running
from edge_cts.conformance.catalogue.layers import LAYERS
from edge_cts.conformance.operands import State, W, X, case

Function = Callable[..., Any]
_CUBE = (2, 4, 4, 4)  # every layer below can follow itself
_VARIANCE = running(W(4).uniform(0.5, 2))
_PRODUCERS = "conv square_linear batch_norm relu max_pool transpose add_row slice clone"

# What is done with a layer `f`, its input `x` and a second input `y`.
_USES: dict[str, Function] = {
    "twice_in_a_row": lambda f, x, y: f(f(x)),
    "on_two_inputs": lambda f, x, y: (f(x), f(3 * y)),
    "two_activations": lambda f, x, y: (F.relu(f(x)), F.hardtanh(f(y), -0.5, 0.5)),
    "returned_and_activated": lambda f, x, y: ((t := f(x)), t.relu()),
    "two_delegated_users": lambda f, x, y: (t := f(x)).relu() + t.sigmoid(),
    "delegated_and_other_user": lambda f, x, y: ((t := f(x)).relu(), t.cumsum(-1)),
    "around_another_user": lambda f, x, y: (t := f(x)) + t.cumsum(-1),
    "returned_twice": lambda f, x, y: ((t := f(x)), t),
    "returned_with_clone": lambda f, x, y: ((t := f(x)), t.clone()),
    "two_clones": lambda f, x, y: ((t := f(x)).clone(), t.clone()),
    "copy_and_other_user": lambda f, x, y: ((t := f(x)).contiguous(), t.cumsum(0)),
    "returned_with_view": lambda f, x, y: ((t := f(x)), t.reshape(2, -1)),
    "both_layouts": lambda f, x, y: ((t := f(x)), t.clone(memory_format=torch.channels_last)),
    "returned_with_input": lambda f, x, y: (f(x), x),
    "returned_with_input_clone": lambda f, x, y: (f(x), x.clone()),
    "result_updated": lambda f, x, y: f(x).clone().mul_(2).add_(1),
    "input_updated_after": lambda f, x, y: (f(x) * 2, x.add_(y).sum()),
    "input_updated_before": lambda f, x, y: f(x.mul_(2)) + 1,
}


def _normed(x: Tensor, statistics: list[Any]) -> Tensor:
    return F.batch_norm(x, *statistics)


def _weights() -> Iterator[Case]:
    statistics = [running(W(4)), _VARIANCE, W(4), W(4)]
    image, kernel, rows, matrix = X(*_CUBE), W(4, 4, 3, 3), X(3, 4), W(4, 4)
    shared: dict[str, tuple[Any, ...]] = {
        "conv_two_batch_norms": (
            lambda x, w, b, p, q: (_normed(F.conv2d(x, w, b), p), _normed(F.conv2d(-x, w, b), q)),
            image,
            kernel,
            W(4),
            statistics,
            statistics,
        ),
        "conv_with_and_without_batch_norm": (
            lambda x, w, p: _normed(F.conv2d(x, w), p) + F.conv2d(-x, w),
            image,
            kernel,
            statistics,
        ),
        "conv_output_two_batch_norms": (
            lambda x, w, p, q: (_normed(t := F.conv2d(x, w), p), _normed(t, q)),
            image,
            kernel,
            statistics,
            statistics,
        ),
        "batch_norm_two_convs": (
            lambda x, v, w, p: _normed(F.conv2d(x, v), p) + _normed(F.conv2d(x, w), p),
            image,
            kernel,
            kernel,
            statistics,
        ),
        "linear_two_batch_norms": (
            lambda x, w, p, q: (_normed(F.linear(x, w), p), _normed(F.linear(-x, w), q)),
            rows,
            matrix,
            statistics,
            statistics,
        ),
        "conv_and_deconv": (lambda x, w: F.conv_transpose2d(F.conv2d(x, w), w), image, kernel),
        "conv_two_strides": (
            lambda x, w: (F.conv2d(x, w, padding=1), F.conv2d(x, w, stride=2, padding=1)),
            image,
            kernel,
        ),
        "conv_and_depthwise": (
            lambda x, y, w: (F.conv2d(x, w), F.conv2d(y, w, groups=4)),
            X(2, 1, 5, 5),
            X(2, 4, 5, 5),
            W(4, 1, 3, 3),
        ),
        "conv_and_addend": (lambda x, w: (F.conv2d(x, w), x + w), X(4, 4, 3, 3), kernel),
        "conv1d_twice": (lambda x, w: F.conv1d(F.conv1d(x, w), w), X(2, 4, 9), W(4, 4, 3)),
        "conv1d_and_addend": (lambda x, w: (F.conv1d(x, w), x + w), X(4, 4, 3), W(4, 4, 3)),
        "linear_and_matmul": (lambda x, w: F.linear(x, w) @ w, rows, matrix),
        "linear_and_transposed": (lambda x, w: F.linear(F.linear(x, w), w.t()), rows, matrix),
        "linear_and_addend": (lambda x, w: F.linear(x, w) + w, X(4, 4), matrix),
        "linear_and_other_user": (lambda x, w: F.linear(x, w) + w.cumsum(0), X(4, 4), matrix),
        "linear_and_output": (lambda x, w: (F.linear(x, w), w.clone()), rows, matrix),
        "linear_two_biases": (lambda x, w, a, b: F.linear(x, w, a) * F.linear(x, w, b), rows, matrix, W(4), W(4)),
        "bias_two_linears": (lambda x, v, w, b: F.linear(F.linear(x, v, b) * 5, w, b), rows, matrix, matrix, W(4)),
        "bias_and_scale": (lambda x, w, b: F.conv2d(x, w, b, padding=1) * b, image, kernel, W(4)),
        "prelu_and_scale": (lambda x, w: F.prelu(x, w) * w, image, W(4)),
        "embedding_and_linear": (lambda i, w: F.linear(F.embedding(i, w), w), X(5).integers(0, 7), W(7, 4)),
        "constant_in_two_layouts": (lambda x, w, c: (F.conv2d(x, w, padding=1) + c, x + c), image, kernel, W(*_CUBE)),
        "equal_weights_two_shapes": (
            lambda x, v, w: (F.linear(x, v), F.linear(x[:, :2], w)),
            rows,
            W(2, 4).exactly(range(8)),
            W(4, 2).exactly(range(8)),
        ),
        "equal_weights_two_biases": (
            lambda x, v, w, a, b: (F.linear(x, v, a), F.linear(x, w, b)),
            rows,
            *[W(2, 4).exactly(range(8))] * 2,
            W(2),
            W(2),
        ),
        "computed_weight": (lambda x, w, s: F.conv2d(x, w * s), image, kernel, W(4, 1, 1, 1)),
        "sliced_weight": (lambda x, w: F.linear(x, w[:4]) + F.linear(x, w[4:]), rows, W(8, 4)),
        "constants_only": (lambda x, a, b: (x.cumsum(0), a + b), rows, matrix, matrix),
        "constant_input_conv": (lambda x, c, w: F.conv2d(c, w, padding=1) + x, image, W(*_CUBE), kernel),
    }
    for name, (function, *operands) in shared.items():
        yield case(f"shared/{name}", function, *operands, tags=["alone"])


def _twins() -> Iterator[Case]:
    """Two layers of a kind, each with its own weights or with one in common: what is derived from them may collide."""
    for name, layer in LAYERS.items():
        shape = _CUBE if len(_CUBE) in layer.ranks else _CUBE[1:]
        weights = list(layer.weights(shape))
        for common in (None, *range(len(weights))) if len(weights) > 1 else [None] * len(weights):

            def run(x: Tensor, first: Any, second: Any, f: Function = layer.function, at: int | None = common) -> Any:
                return f(x, *first), f(-x, *(first[i] if i == at else own for i, own in enumerate(second)))

            suffix = "" if common is None else f"-sharing_{'abcd'[common]}"
            made = case(f"twins/{name}{suffix}", run, X(*shape), weights, weights, tags=["alone"])
            # Quantizing a graph that keeps a batch norm takes a quarter of a minute, so one such case is core.
            yield dataclasses.replace(made, core=name in ("conv", "linear") or made.id == "twins/plain_batch_norm")


def _write_rows(x: Tensor, position: Tensor, cache: Tensor) -> Tensor:
    cache[position] = x
    return cache * 2


def _shift(x: Tensor, history: Tensor, weight: Tensor) -> Tensor:
    window = torch.cat([history, x], -1)
    history.copy_(window[..., -2:])
    return F.conv1d(window, weight)


def _state() -> Iterator[Case]:
    rows, image = X(3, 4), X(*_CUBE)
    stateful: dict[str, tuple[Any, ...]] = {
        "accumulate": (lambda x, s: s.add_(x) * 2, rows, State(3, 4)),
        "counter": (lambda x, s: x + s.add_(1), rows, State(4)),
        "integer_counter": (lambda x, s: x * s.add_(1), rows, State().integers(0, 3)),
        "read_then_write": (lambda x, s: (x + s, s.copy_(x))[0], rows, State(3, 4)),
        "returned": (lambda x, s: s.mul_(0.5).add_(x), rows, State(3, 4)),
        "recurrent": (lambda x, s, w: s.copy_(torch.tanh(F.linear(x + s, w))) * 1.5, rows, State(3, 4), W(4, 4)),
        "swap": (
            lambda x, s, t: (old := s.clone(), s.copy_(t + x), t.copy_(old))[1] * 2,
            rows,
            State(3, 4),
            State(3, 4),
        ),
        "through_a_view": (lambda x, s: (s[1:].add_(x), s * 2)[1], rows, State(4, 4)),
        "rows_written": (_write_rows, X(1, 4), X(1).integers(0, 6), State(6, 4)),
        "streaming_conv": (_shift, X(1, 3, 4), State(1, 3, 2), W(3, 3, 3)),
        "image": (lambda x, s, w: s.copy_(F.conv2d(x + s, w, padding=1)).relu(), image, State(*_CUBE), W(4, 4, 3, 3)),
        "index_copy": (lambda x, i, s: s.index_copy_(0, i, x).sum(0), X(2, 4), at(1, 3), State(6, 4)),
        "parameter": (lambda x, p: x + p.add_(1), rows, W(3, 4)),
    }
    roles: dict[str, tuple[Any, ...]] = {
        "linear_weight": (lambda x, s: F.linear(x, s), X(4, 4), State(4, 4)),
        "linear_bias": (lambda x, s, w: F.linear(x, w, s), X(4), State(4), W(4, 4)),
        "conv_weight": (lambda x, s: F.conv2d(x, s), X(4, 4, 3, 3), State(4, 4, 3, 3)),
        "prelu_weight": (lambda x, s: F.prelu(x.expand(2, 3, 4, 4).transpose(1, 3), s), X(4), State(4)),
        "batch_norm_mean": (lambda x, s, v: F.batch_norm(x.expand(3, 4), s, v), X(4), State(4), _VARIANCE),
        "factor": (lambda x, s: x * s, X(4, 4), State(4, 4)),
    }
    updates: dict[str, Function] = {"incremented": lambda x, s: s.add_(1), "overwritten": lambda x, s: s.copy_(x)}
    for role, (use, *operands) in roles.items():
        for name, update in updates.items():
            stateful[f"{role}_{name}"] = (lambda x, s, *w, u=use, up=update: (u(x, s, *w), up(x, s))[0], *operands)
    for name, (function, *operands) in stateful.items():
        yield case(f"state/{name}", function, *operands, tags=["stateful"])


def cases() -> Iterator[Case]:
    for name in _PRODUCERS.split():
        layer = LAYERS[name]
        for pattern, use in _USES.items():

            def run(x: Tensor, y: Tensor, *own: Tensor, f: Function = layer.function, use: Function = use) -> Any:
                return use(lambda t: f(t, *own), x, y)

            made = case(f"users/{name}-{pattern}", run, X(*_CUBE), X(*_CUBE), *layer.weights(_CUBE), tags=["alone"])
            yield dataclasses.replace(made, core=name in ("conv", "square_linear"))
    yield from _weights()
    yield from _twins()
    yield from _state()
    yield case("outputs/input_only", lambda x: x, X(3, 4), tags=["alone"])
    yield case("outputs/unused_input", lambda x, y: x.relu(), X(3, 4), X(3, 4), tags=["alone"])
    yield case("outputs/nested", lambda x: {"b": [x.relu(), -x], "a": x.sigmoid()}, X(3, 4))
    yield case("outputs/reordered", lambda x, y: (y.relu(), x - y, x.abs()), X(3, 4), X(3, 4))
    yield case(
        "control/cond",
        lambda x: torch.cond(x[0, 0] > 0, torch.sigmoid, torch.relu, (x,)),
        X(3, 4),
        tags=["alone", "unquantized"],
    )
