"""Draws sketches: random graphs of the catalogue's layers, with branches and several outputs."""

import math
import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from edge_cts.conformance.catalogue.layers import LAYERS, Shape, shape_after
from edge_cts.conformance.models.sketches import edits
from edge_cts.conformance.models.sketches.reading import Reader
from edge_cts.conformance.models.sketches.sketch import Ref, Role, Sketch, Source, laid_out

_JOINS: list[Callable[..., torch.Tensor]] = [torch.add, torch.mul, lambda x, y: torch.cat([x, y], 1)]
_MOST_ELEMENTS = 20_000


class Drawing:
    """A sketch that grows. Each method that adds a value adds none if its operands do not fit."""

    def __init__(self, shape: Shape, layout: torch.memory_format = torch.contiguous_format) -> None:
        self._rng, self._reader = np.random.default_rng(0), Reader()
        calls = (laid_out(torch.from_numpy(self._rng.uniform(-2, 2, shape)).float(), layout) for _ in range(2))
        self._sources = [Source("x0", "input", tuple(calls))]
        self.shapes = {Ref("x0"): shape}  # of the input, and of each value that was added

    def add_layer(self, name: str, value: Ref) -> None:
        layer, shape = LAYERS[name], self.shapes[value]
        if (result := shape_after(name, shape)) is None or math.prod(result) > _MOST_ELEMENTS:
            return
        weights: list[Source] = []
        for operand in layer.weights(shape):
            role: Role = "buffer" if operand.role == "statistic" else "parameter"
            weights.append(Source(f"w{len(self._sources) + len(weights)}", role, (operand.tensor(self._rng),)))
        self._sources += weights
        self._add(layer.function, [value], weights)

    def add_join(self, join: Callable[..., torch.Tensor], first: Ref, second: Ref) -> None:
        if self.shapes[first] == self.shapes[second] and 2 * math.prod(self.shapes[first]) <= _MOST_ELEMENTS:
            self._add(join, [first, second], [])

    def sketch(self, also_returned: Sequence[Ref] = ()) -> Sketch:
        """It returns the values that nothing reads, too."""
        steps, (_, *added) = tuple(self._reader.steps), self.shapes
        read = {name for step in steps for name in step.reads}
        outputs = tuple(value for value in added if value.name not in read or value in also_returned)
        exact = Sketch(tuple(self._sources), steps, outputs, calls=2, other_inputs=True)
        return edits.drawn(exact, [source.name for source in self._sources])

    def _add(self, function: Callable[..., torch.Tensor], values: Sequence[Ref], weights: Sequence[Source]) -> None:
        tensors = [*(torch.zeros(self.shapes[value]) for value in values), *(each.values[0] for each in weights)]
        # Before dispatch, as torch.export traces, so that the operators are those of a user's model.
        traced = make_fx(lambda *given: function(*given), pre_dispatch=True)(*tensors)
        result = self._reader.read(traced, [*values, *(Ref(each.name) for each in weights)])
        self.shapes[result] = tuple(function(*tensors).shape)


def random_sketch(rng: random.Random, layers: Sequence[str]) -> Sketch:
    rank = rng.choice((2, 3, 4, 4, 4, 4))
    shape = (rng.choice((1, 2, 3)), *(rng.choice((1, 2, 3, 4, 4, 5, 6, 8, 9)) for _ in range(rank - 1)))
    layout = torch.channels_last if rank == 4 and rng.random() < 0.2 else torch.contiguous_format
    drawing, length = Drawing(shape, layout), rng.randint(2, 7)
    for _ in range(20 * length):
        if len(values := list(drawing.shapes)) > length:
            break
        first = values[-1] if rng.random() < 0.75 else rng.choice(values)
        if rng.random() < 0.2:
            drawing.add_join(rng.choice(_JOINS), first, rng.choice(values))
        else:
            drawing.add_layer(rng.choice(layers), first)
    return drawing.sketch([value for value in values if rng.random() < 0.15])
