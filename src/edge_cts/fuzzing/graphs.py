"""Random graphs of layers, their smaller neighbours, and their text as a model file."""

import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_cts.conformance.catalogue.layers import LAYERS, Shape, shape_after

JOINS = {"+": "{} + {}", "*": "{} * {}", "cat": "torch.cat([{}, {}], 1)"}
_MOST_ELEMENTS = 20_000

_TEMPLATE = '''"""{title}"""

import numpy as np
import torch
import torch.nn.functional as F


def data(seed, shape, low, high):
    return torch.tensor(np.random.default_rng(seed).uniform(low, high, shape), dtype=torch.float32)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
{weights}
    def forward(self, v0):
{steps}        return {outputs}


def build():
    return Model().eval(), (data(0, {shape}, -2, 2){layout},)


def later_inputs():
    return [(data(1, {shape}, -2, 2){layout},)]
'''


@dataclass(frozen=True)
class Step:
    name: str  # of a layer, or of a join
    sources: tuple[int, ...]  # value 0 is the input, and value n the result of the n-th step


@dataclass(frozen=True)
class Graph:
    shape: Shape
    steps: tuple[Step, ...] = ()
    also_returned: frozenset[int] = frozenset()  # beside the values that nothing uses
    channels_last: bool = False

    def shapes(self) -> list[Shape] | None:
        """Of every value; None if a step cannot take what it is given."""
        shapes = [self.shape]
        for step in self.steps:
            first, *others = (shapes[source] for source in step.sources)
            if step.name in JOINS:
                joined = (first[0], 2 * first[1], *first[2:]) if step.name == "cat" else first
                result = joined if others == [first] else None
            else:
                result = shape_after(step.name, first)
            if result is None or math.prod(result) > _MOST_ELEMENTS:
                return None
            shapes.append(result)
        return shapes

    def smaller(self) -> Iterator["Graph"]:
        """The valid graphs with one thing fewer."""
        candidates = [self._without(value) for value in range(len(self.steps), 0, -1) if len(self.steps) > 1]
        candidates += [replace(self, also_returned=frozenset())] if self.also_returned else []
        candidates += [replace(self, channels_last=False)] if self.channels_last else []
        return (candidate for candidate in candidates if candidate.shapes())

    def _without(self, dropped: int) -> "Graph":
        def renumbered(value: int) -> int:
            return self.steps[dropped - 1].sources[0] if value == dropped else value - (value > dropped)

        kept = self.steps[: dropped - 1] + self.steps[dropped:]
        steps = tuple(Step(step.name, tuple(map(renumbered, step.sources))) for step in kept)
        return replace(self, steps=steps, also_returned=frozenset(map(renumbered, self.also_returned)) - {0})

    def source(self, title: str) -> str:
        """A model file that needs only torch and numpy."""
        shapes, lines = self.shapes(), []
        weights: list[str] = []
        assert shapes is not None
        for value, step in enumerate(self.steps, 1):
            if step.name in JOINS:
                lines.append(f"v{value} = " + JOINS[step.name].format(*(f"v{source}" for source in step.sources)))
                continue
            layer, names = LAYERS[step.name], {"x": f"v{step.sources[0]}"}
            for letter, operand in zip("abcd", layer.weights(shapes[step.sources[0]]), strict=False):
                # Enough draws to find the operand's range, whatever its size.
                drawn = np.asarray([operand.draw(np.random.default_rng(n), operand.sizes()) for n in range(8)])
                low, high = np.quantile(drawn, (0.05, 0.95))
                names[letter] = f"self.{letter}{value}"
                made = f"data({len(weights) + 2}, {operand.sizes()}, {low:.2g}, {high:.2g})"
                held = f"Buffer({made})" if operand.role == "statistic" else f"Parameter({made}, requires_grad=False)"
                weights.append(f"{names[letter]} = torch.nn.{held}")
            lines.append(f"v{value} = " + re.sub(r"\b[xabcd]\b", lambda name, to=names: to[name[0]], layer.source))  # type: ignore[misc]
        used = {source for step in self.steps for source in step.sources} - self.also_returned
        return _TEMPLATE.format(
            title=title,
            weights="".join(f"        {line}\n" for line in weights),
            steps="".join(f"        {line}\n" for line in lines),
            outputs=", ".join(f"v{value}" for value in range(1, len(shapes)) if value not in used),
            shape=self.shape,
            layout=".contiguous(memory_format=torch.channels_last)" if self.channels_last else "",
        )


def random_graph(rng: random.Random, layers: Sequence[str]) -> Graph:
    rank = rng.choice((2, 3, 4, 4, 4, 4))
    shape = (rng.choice((1, 2, 3)), *(rng.choice((1, 2, 3, 4, 4, 5, 6, 8, 9)) for _ in range(rank - 1)))
    graph, length = Graph(shape, channels_last=rank == 4 and rng.random() < 0.2), rng.randint(2, 7)
    for _ in range(20 * length):
        newest = len(graph.steps)
        first = newest if rng.random() < 0.75 else rng.randint(0, newest)
        joins = rng.random() < 0.2
        step = (
            Step(rng.choice(list(JOINS)), (first, rng.randint(0, newest)))
            if joins
            else Step(rng.choice(layers), (first,))
        )
        if (longer := replace(graph, steps=(*graph.steps, step))).shapes():
            graph = longer
        if len(graph.steps) == length:
            break
    return replace(graph, also_returned=frozenset(value for value in range(1, length) if rng.random() < 0.15))
