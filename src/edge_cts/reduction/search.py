"""Proposes ever smaller sketches, and keeps those that still fail: the graph first, then its data, then its shapes.

The graph is shrunk as in delta debugging. Halves are removed first, then quarters, down to single operators.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from edge_cts.conformance.models.sketches import edits, shapes
from edge_cts.conformance.models.sketches.sketch import Ref, Sketch, Step

T = TypeVar("T")


@dataclass(frozen=True)
class Move:
    kind: str
    about: frozenset[Hashable]  # what it takes away
    apply: Callable[[], Sketch | None]


Moves = Callable[[Sketch], Iterator[Move]]
StillFails = Callable[[Sketch], bool]


def shrink(sketch: Sketch, still_fails: StillFails) -> Iterator[Sketch]:
    """Each improvement as it is found. At the end, no single operator can be cut out or bypassed."""
    while True:
        for moves in (_graph_moves, _argument_moves, _data_moves, _shape_moves):
            for sketch in _improvements(sketch, moves, still_fails):  # noqa: B020
                yield sketch
        # A move that was refused may do now that the rest has changed.
        settled = sketch
        for sketch in shrink_graph(settled, still_fails):
            yield sketch
        if sketch is settled:
            return


def shrink_graph(sketch: Sketch, still_fails: StillFails) -> Iterator[Sketch]:
    """The first part of `shrink`, which leaves data and shapes as they are."""
    return _improvements(sketch, _graph_moves, still_fails)


def _improvements(sketch: Sketch, moves: Moves, still_fails: StillFails) -> Iterator[Sketch]:
    refused: list[Move] = []
    pending = moves(sketch)
    while move := next(pending, None):
        # If taking something away loses the failure, taking more will hardly bring it back.
        if any(each.kind == move.kind and each.about <= move.about for each in refused):
            continue
        candidate = move.apply()
        if candidate is None or not (candidate.size < sketch.size and candidate.outputs and candidate.shapes):
            continue
        if still_fails(candidate):
            sketch, pending = candidate, moves(candidate)
            yield sketch
        else:
            refused.append(move)


def _graph_moves(sketch: Sketch) -> Iterator[Move]:
    # Of three overlapping halves, one holds any defect that spans less than a quarter of the graph.
    order = [step.name for step in sketch.operators]
    half, quarter = (len(order) + 1) // 2, len(order) // 4
    for outside in (order[half:], order[:half], order[:quarter] + order[quarter + half :]):
        yield Move("cut", frozenset(outside), partial(edits.cut, sketch, frozenset(outside)))
    for chunks in _ever_finer(sketch.operators):
        # The end first: cutting it leaves the rest exactly as it was.
        named = [frozenset(step.name for step in chunk) for chunk in reversed(chunks)]
        yield from (Move("cut", names, partial(edits.cut, sketch, names)) for names in named)
        for chunk in reversed(chunks):
            operands = {step.name: alike[0] for step in chunk if (alike := _operands(sketch, step, alike=True))}
            if operands:
                yield Move("bypass", frozenset(operands.items()), partial(edits.bypass, sketch, operands))
    for step in reversed(sketch.operators):
        yield Move("expose", frozenset([step.name]), partial(edits.cut, sketch, [step.name], expose=True))
        for operand in _operands(sketch, step, alike=False):
            yield Move("bypass", frozenset([(step.name, operand)]), partial(edits.bypass, sketch, {step.name: operand}))
    for chunks_of_outputs in _ever_finer(range(len(sketch.outputs))):
        for positions in chunks_of_outputs:
            rest = [output for at, output in enumerate(sketch.outputs) if at not in positions]
            dropped = frozenset(repr(sketch.outputs[at]) for at in positions)
            yield Move("outputs", dropped, partial(edits.returning, sketch, rest))


def _argument_moves(sketch: Sketch) -> Iterator[Move]:
    yield Move("tidy", frozenset(), partial(edits.returning, sketch, sketch.outputs))
    if any(source.dynamic for source in sketch.sources):
        yield Move("static", frozenset(), partial(edits.static, sketch))
    for call in range(sketch.calls):
        yield Move("call", frozenset([call]), partial(edits.one_call, sketch, call))
    for step in sketch.operators:
        declared = getattr(getattr(step.function, "_schema", None), "arguments", ())
        for at, (argument, value) in enumerate(zip(declared, step.args, strict=False)):
            if isinstance(value, Ref) and str(argument.type) == "Optional[Tensor]":
                yield Move("optional", frozenset([(step.name, at)]), partial(edits.without_argument, sketch, step, at))


def _data_moves(sketch: Sketch) -> Iterator[Move]:
    names = [source.name for source in sketch.sources if source.spread is None and edits.spread_of(source)]
    levels: list[list[Sequence[str]]] = [[names], *_ever_finer(names)]
    for chunks in levels:
        yield from (Move("data", frozenset(chunk), partial(edits.drawn, sketch, chunk)) for chunk in chunks)


def _shape_moves(sketch: Sketch) -> Iterator[Move]:
    yield Move("all sizes", frozenset(), partial(shapes.all_resized, sketch, 2))
    exact = {source.name for source in sketch.sources if source.spread is None}
    for size, axes in shapes.groups_of_axes(sketch):
        for new in dict.fromkeys(each for each in (1, 2, size // 2) if each < size):
            # Where the values matter, those that do may be at either end.
            for from_end in (False, True) if any(name in exact for name, _ in axes) else (False,):
                yield Move(f"size {new} {from_end}", axes, partial(shapes.resized, sketch, axes, size, new, from_end))


def _ever_finer(items: Sequence[T]) -> Iterator[list[Sequence[T]]]:
    length = len(items)
    while length > 1:
        length = (length + 1) // 2
        yield [items[start : start + length] for start in range(0, len(items), length)]


def _operands(sketch: Sketch, step: Step, alike: bool) -> list[str]:
    """Those that could stand in for the step's result: no weights, of its dtype and, if `alike`, of its shape."""
    known = sketch.shapes or {}
    if step.name not in known:
        return []
    shape, dtype = known[step.name]
    weights = {source.name for source in sketch.sources if source.role != "input"}
    tensors = [name for name in step.reads if name in known and name not in weights]
    return [name for name in tensors if known[name][1] == dtype and (not alike or known[name][0] == shape)]
