"""Programs with several methods, which are called in turn."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.backends.base import ExportSetting
from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.models.methods import from_methods
from edge_cts.conformance.operands import CALLS, Dynamic, Operand, State, W, X, dynamic_shapes

Schedule = Sequence[tuple[str, Operand]]
# Methods share no buffer without the first, and none that a delegate owns.
_SHARING = frozenset({ExportSetting.SHARED_BUFFERS, ExportSetting.BUFFERS_OUTSIDE})


class _Layers(torch.nn.Module):
    first: Tensor
    second: Tensor
    total: Tensor

    def __init__(self, held: Mapping[str, Operand], rng: np.random.Generator) -> None:
        super().__init__()
        for name, operand in held.items():
            if operand.role == "buffer":
                self.register_buffer(name, operand.tensor(rng))
            else:
                self.register_parameter(name, torch.nn.Parameter(operand.tensor(rng), requires_grad=False))

    def encode(self, x: Tensor) -> Tensor:
        return F.linear(x, self.first)

    def decode(self, x: Tensor) -> Tensor:
        return F.linear(x, self.second)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(F.linear(x, self.first).relu(), self.second)

    def write(self, x: Tensor) -> Tensor:
        return self.total.add_(F.linear(x, self.first)) * x

    def drain(self, x: Tensor) -> Tensor:
        result = F.linear(x + self.total, self.second)
        self.total.mul_(0.5)
        return result


def _build(held: Mapping[str, Operand], schedule: Schedule, rng: np.random.Generator) -> Model:
    module = _Layers(held, rng).eval()
    # Two calls of one method get different sizes.
    example, *later = (
        [(name, (x.tensor(rng, call + step),)) for step, (name, x) in enumerate(schedule)] for call in range(CALLS)
    )
    shapes = {name: found for name, x in schedule if (found := dynamic_shapes([x]))}
    model = from_methods(module, example, later, shapes)
    return replace(model, settings=_SHARING) if "total" in held else model


def cases() -> Iterator[Case]:
    weights = {"first": W(8, 8), "second": W(8, 8)}
    rows, some = X(3, 8), X(Dynamic("rows", (4, 20, 2)), 8)
    programs: dict[str, tuple[Mapping[str, Operand], Schedule, set[str]]] = {
        "equal_shapes": (weights, [("encode", rows), ("decode", rows), ("encode", rows)], set()),
        "shared_weights": (weights, [("encode", X(1, 8)), ("forward", X(2, 5, 8)), ("decode", rows)], set()),
        "dynamic": (weights, [("forward", some), ("decode", X(1, 8)), ("forward", some)], {"dynamic"}),
        # A buffer that is shared cannot be given an initial value.
        "shared_state": (
            {**weights, "total": State(3, 8).among(0.0)},
            [("write", rows), ("drain", rows), ("write", rows)],
            {"stateful", "unquantized"},
        ),
    }
    for name, (held, schedule, tags) in programs.items():
        build = partial(_build, held, schedule)
        yield Case(f"methods/{name}", build, ("linear",), frozenset({"alone", *tags}), core=False)
