"""What an application does with a program: many calls, other sizes and layouts, threads, and other programs."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.blocks import attention, feed_forward
from edge_cts.conformance.operands import Dynamic, State, Usage, W, X, case


def _ring(x: Tensor, position: Tensor, ring: Tensor) -> Any:
    ring[position % len(ring)] = x
    return ring + x, position.add_(1).clone()


def _recurrent(x: Tensor, state: Tensor, w: Tensor) -> Tensor:
    return state.copy_(F.linear(x + state, w).sigmoid()) * x


def _convolved(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.max_pool2d(F.conv2d(x, w, b, padding=1).relu(), 2)


def _many_calls() -> Iterator[Case]:
    """More than a counter of four or of eight bits holds."""
    yield case("calls/stateless", F.linear, X(2, 8), W(8, 8), W(8), calls=260)
    yield case("calls/ring", _ring, X(1, 4), State(1).among(0).of(torch.int64), State(20, 4), subject="add", calls=260)
    yield case("calls/recurrent", _recurrent, X(2, 8), State(2, 8), W(8, 8), subject="linear", calls=40)
    # More shapes than a small cache of plans holds, and then the first ones again.
    sizes = Dynamic("rows", tuple(2 + 7 * step % 36 for step in range(36)))
    yield case("calls/many_sizes", F.linear, X(sizes, 8), W(8, 8), calls=40)


def _growth() -> Iterator[Case]:
    """Sizes grow tenfold and more after a small start, shrink, and come back."""
    rows, height, width = (
        Dynamic("rows", (3, 40, 1, 300, 3, 41)),
        Dynamic("height", (4, 40, 3, 6, 40, 4)),
        Dynamic("width", (6, 60, 4, 60, 6, 6)),
    )
    image, heads = X(1, 3, height, width), X(2, Dynamic("length", (4, 48, 2, 47, 4)), 8)
    graphs: dict[str, tuple[Any, ...]] = {
        "linear": ("linear", F.linear, X(rows, 16), W(12, 16), W(12)),
        "feed_forward": ("linear", feed_forward, X(1, rows, 8), W(24, 8), W(8, 24)),
        "conv": ("conv2d", lambda x, w, b: F.conv2d(x, w, b, padding=1).relu(), image, W(4, 3, 3, 3), W(4)),
        "depthwise_batch": ("conv2d", lambda x, w: F.conv2d(x, w, groups=4), X(rows, 4, 4, 4), W(4, 1, 3, 3)),
        "pools": ("max_pool2d", lambda x: (F.max_pool2d(x, 2, 1), F.avg_pool2d(x, 2, 1), x.mean((2, 3), True)), image),
        "attention": ("matmul", attention, heads, heads, heads, X(1)),
        "partitions": ("sigmoid", lambda x, y: torch.cat([x.sigmoid().flip(0) + y, x]).abs(), X(rows, 5), X(5)),
        "from_the_largest": ("softmax", torch.softmax, X(3, Dynamic("columns", (400, 3, 40, 400))), -1),
    }
    for name, (subject, function, *operands) in graphs.items():
        tags = ["unquantized"] if name in ("attention", "partitions", "from_the_largest") else []
        yield case(f"growth/{name}", function, *operands, subject=subject, tags=tags)


def _threads() -> Iterator[Case]:
    """Large enough to be split, which takes 32,768 elements in ExecuTorch's own kernels, and into unequal shares."""
    wide, image = X(131, 521), X(1, 7, 67, 71)
    graphs: dict[str, tuple[Any, ...]] = {
        "linear": (4, F.linear, X(67, 96), W(131, 96), W(131)),
        "linear_one_row": (3, F.linear, X(1, 128), W(1031, 128)),
        "bmm": (3, torch.bmm, X(7, 37, 48), X(7, 48, 41)),
        "conv": (4, lambda x, w: F.conv2d(x, w, padding=1), X(1, 8, 37, 41), W(13, 8, 3, 3)),
        "depthwise_and_pool": (3, lambda x, w: F.max_pool2d(F.conv2d(x, w, groups=7), 2), image, W(7, 1, 3, 3)),
        "elementwise": (3, lambda x, y: (x + y).sigmoid(), wide, X(521)),
        "reductions": (4, lambda x: (x.mean(-1), x.sum(0), x.amax(-1), x.sum()), wide),
        "softmax_and_norm": (3, lambda x: (x.softmax(-1), x.log_softmax(0), F.layer_norm(x, [521])), wide),
        "movement": (4, lambda x: torch.cat([x.t(), x.t()[:9]]), wide),
    }
    subjects = {"reductions": "mean", "softmax_and_norm": "softmax"}
    for name, (threads, function, *operands) in graphs.items():
        options: dict[str, Any] = {"subject": subjects.get(name, ""), "tags": ["unquantized"] * (name in subjects)}
        yield case(f"threads/{name}", function, *operands, usage=Usage(threads=threads), calls=2, **options)


def _neighbours() -> Iterator[Case]:
    linear, recurrent = (F.linear, X(3, 16), W(12, 16), W(12)), (_recurrent, X(2, 8), State(2, 8), W(8, 8))
    graphs: dict[str, tuple[Any, ...]] = {
        "linear": ("other", "linear", *linear),
        "linear-same_program": ("same", "linear", *linear),
        "conv": ("other", "conv2d", _convolved, X(1, 3, 8, 8), W(4, 3, 3, 3), W(4)),
        "constant": ("other", "mul", lambda x, w: (x * w).flip(0) + w, X(Dynamic("rows", (3, 30, 2)), 8), W(8)),
        "state": ("other", "linear", *recurrent),
        "state-same_program": ("same", "linear", *recurrent),
    }
    for name, (kind, subject, function, *operands) in graphs.items():
        yield case(f"neighbours/{name}", function, *operands, subject=subject, usage=Usage(neighbours=kind))


def _relaid() -> Iterator[Case]:
    image, kernel, usage = X(2, 3, 4, 5), W(4, 3, 3, 3), Usage(relaid=True)
    yield case("relaid/conv", F.conv2d, image, kernel, usage=usage)
    yield case("relaid/conv-from_channels_last", F.conv2d, image.channels_last(), kernel, usage=usage)
    yield case("relaid/add", torch.add, image, W(3, 4, 5), usage=usage)
    yield case("relaid/linear", F.linear, X(5, 8), W(6, 8), usage=usage)


def _distributions() -> Iterator[Case]:
    field = X(128, 256)
    draws: dict[str, tuple[Any, ...]] = {
        "rand": (lambda x: torch.rand(x.shape), field),
        "randn": (lambda x: torch.randn(x.shape), field),
        "randint": (lambda x: torch.randint(-3, 7, x.shape), field),
        "bernoulli": (torch.bernoulli, field.uniform(0, 0.6)),
        "dropout": (lambda x: torch.native_dropout(x, 0.3, True)[0], field.uniform(1, 2)),
    }
    for name, (function, x) in draws.items():
        yield case(f"distribution/{name}", function, x, tags=["random", "distribution", "float32"])


def cases() -> Iterator[Case]:
    for kind in (_many_calls, _growth, _threads, _neighbours, _relaid, _distributions):
        yield from (dataclasses.replace(each, core=each.id == "neighbours/linear-same_program") for each in kind())
