"""Edits that make a sketch's graph smaller. Unless it says so, each leaves the remaining values as they were."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from edge_cts.conformance.models.sketches.sketch import Ref, Sketch, Source, Step, laid_out, layout_of, names_in


def cut(sketch: Sketch, removed: Collection[str], expose: bool = False) -> Sketch:
    """Remove operators. What the others read from them is given to the model, and what loses its readers is returned.

    With `expose`, all that the removed operators read from the others is returned.
    """
    gone = {name for step in sketch.operators if step.name in removed for name in sketch.results_of(step)}
    kept = [step for step in sketch.operators if step.name not in removed]
    outputs = [output for output in sketch.outputs if not gone.intersection(names_in(output))]
    used_before = {name for step in sketch.steps for name in step.reads}
    used_now = {*names_in(outputs), *(name for step in kept for name in step.reads)}
    if expose:
        used_now -= {name for each in removed for name in sketch.step[each].reads} - set(names_in(outputs))
    results = [name for step in kept for name in sketch.results_of(step)]
    outputs += [Ref(name) for name in results if name in used_before - used_now]

    needed = {*names_in(outputs), *(step.name for step in kept)}
    given: list[Step] = []
    for step in reversed(sketch.steps):
        if step.name in needed and step.name in gone and step.gives == "tensor":
            given.insert(0, step)
        elif step.name in needed:
            needed.update(step.reads)
    sources = _as_sources(sketch, given)
    steps = [
        _out_of_place(step) if step.name in used_before and sources.keys() & step.reads[:1] else step
        for step in _with_assertions(sketch, needed - sources.keys())
    ]
    renamed = _replaced(
        replace(sketch, steps=tuple(steps), outputs=tuple(outputs)),
        {name: Ref(source.name) for name, source in sources.items()},
    )
    return _without_unread_sources(replace(renamed, sources=(*sketch.sources, *sources.values())))


def bypass(sketch: Sketch, operands: Mapping[str, str]) -> Sketch:
    """Let the readers of each of these operators read one of its operands instead. The values change."""
    replacements: dict[str, Ref] = {}
    for name in filter(operands.__contains__, sketch.step):
        replacements[name] = replacements.get(operands[name], Ref(operands[name]))
    shortened = _replaced(sketch, replacements)
    return returning(shortened, shortened.outputs)


def returning(sketch: Sketch, outputs: Sequence[Any]) -> Sketch:
    """Only what these outputs need, and the updates in place that may reach them in this call or the next."""
    needed = sketch.ancestors([*names_in(outputs), *(step.name for step in sketch.operators if _updates(sketch, step))])
    return _without_unread_sources(replace(sketch, steps=_with_assertions(sketch, needed), outputs=tuple(outputs)))


def without_argument(sketch: Sketch, step: Step, position: int) -> Sketch:
    changed = replace(step, args=(*step.args[:position], None, *step.args[position + 1 :]))
    return returning(replace(sketch, steps=tuple(changed if s is step else s for s in sketch.steps)), sketch.outputs)


def one_call(sketch: Sketch, call: int) -> Sketch:
    sources = (replace(x, values=(x.values[call],)) if x.role == "input" else x for x in sketch.sources)
    return replace(sketch, sources=tuple(sources), calls=1)


def static(sketch: Sketch) -> Sketch:
    """The first call alone, with its sizes as constants."""
    first = one_call(sketch, 0)
    computed = sketch.descendants(step.name for step in sketch.operators if step.gives == "number")
    sizes = {step.name for step in sketch.steps if step.gives == "number"} - computed
    fixed = _replaced(first, {name: value for _, name, value in first.trace() if name in sizes})
    sources = tuple(replace(source, dynamic={}) for source in fixed.sources)
    steps = tuple(replace(step, dynamic={}) for step in fixed.steps)
    return returning(replace(fixed, sources=sources, steps=steps), fixed.outputs)


def drawn(sketch: Sketch, names: Collection[str]) -> Sketch:
    """Give these tensors random numbers from the range of their own, which takes one line each to write."""
    sources = (replace(x, spread=spread_of(x)) if x.name in names else x for x in sketch.sources)
    return replace(sketch, sources=tuple(sources))


def spread_of(source: Source) -> tuple[float, float] | None:
    values = torch.cat([value.flatten() for value in source.values])
    if not (values.is_floating_point() and values.numel() > 1 and values.isfinite().all()):
        return None
    low, high = float(values.min()), float(values.max())
    digits = 1 - math.floor(math.log10(high - low or abs(high) or 1))
    return round(low, digits), round(high, digits)


def _as_sources(sketch: Sketch, steps: Sequence[Step]) -> dict[str, Source]:
    """A value that no input decides becomes a weight: as an input it would take the backend down another path."""
    seen: dict[str, list[torch.Tensor]] = defaultdict(list)
    wanted = {step.name for step in steps}
    for _, name, value in sketch.trace() if steps else ():
        if name in wanted:
            seen[name].append(value.clone())
    varying = sketch.descendants(source.name for source in sketch.inputs)
    # A permutation can leave the strides of channels-last, though the backend was never handed that layout.
    laid = sketch.descendants(x.name for x in sketch.sources if layout_of(x.values[0]) != torch.contiguous_format)
    taken, sources = {source.name for source in sketch.sources}, {}
    for step in steps:
        layout = layout_of(seen[step.name][0]) if step.name in laid else torch.contiguous_format
        values = tuple(laid_out(value, layout) for value in seen[step.name])
        if step.name in varying or not all(torch.equal(values[0], value) for value in values):
            source = Source(_free_name("x", taken), "input", values, step.dynamic)
        else:
            source = Source(_free_name("c", taken), "constant", values[:1])
        sources[step.name] = source
        taken.add(source.name)
    return sources


def _free_name(prefix: str, taken: Collection[str]) -> str:
    return next(name for number in range(len(taken) + 1) if (name := f"{prefix}{number}") not in taken)


def _out_of_place(step: Step) -> Step:
    """An update of what was an intermediate result must not become an update of an input."""
    if not step.mutates:
        return step
    space, name, overload = step.target.rsplit(".", 2)
    plain = getattr(torch.ops.aten, name.removesuffix("_"), None)
    exists = space == "aten" and hasattr(plain, overload)
    return replace(step, target=f"aten.{name.removesuffix('_')}.{overload}") if exists else step


def _updates(sketch: Sketch, step: Step) -> bool:
    """Whether it writes to a source, or through a view. Otherwise only its readers see the change."""
    if not step.mutates:
        return False
    written = sketch.step.get(step.reads[0])
    while written is not None and written.mutates:
        written = sketch.step.get(written.reads[0])
    schema = getattr(written and written.function, "_schema", None)
    return schema is None or any(result.alias_info for result in schema.returns)


def _with_assertions(sketch: Sketch, needed: set[str]) -> tuple[Step, ...]:
    """The needed steps, and the assertions about their numbers, without which export may refuse them."""
    possible = set(needed)
    for step in sketch.steps:
        numbers = [name for name in step.reads if name in sketch.step and sketch.step[name].gives == "number"]
        if not step.is_operator and step.reads and numbers == step.reads and possible.issuperset(numbers):
            possible.add(step.name)
    assertions = [step.name for step in sketch.steps if step.name in possible - needed and step.gives == "nothing"]
    wanted = needed | (sketch.ancestors(assertions) & possible)
    return tuple(step for step in sketch.steps if step.name in wanted)


def _replaced(sketch: Sketch, replacements: Mapping[str, Any]) -> Sketch:
    def replacement(ref: Ref) -> Any:
        return replacements.get(ref.name, ref)

    steps: Iterable[Step] = (step.rewired(replacement) for step in sketch.steps if step.name not in replacements)
    return replace(sketch, steps=tuple(steps), outputs=tree_map_only(Ref, replacement, sketch.outputs))


def _without_unread_sources(sketch: Sketch) -> Sketch:
    read = {*names_in(sketch.outputs), *(name for step in sketch.steps for name in step.reads)}
    return replace(sketch, sources=tuple(source for source in sketch.sources if source.name in read))
