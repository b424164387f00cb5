"""How a wrong result grows from layer to layer, and the first operator whose result is out of its bound.

Intermediate results are made outputs, and judged like any others. Between the last that is right and the first that is
wrong, this is repeated until one operator is left. Such a tap can undo a fusion, and the defect with it. The model is
then cut off after one operator at a time, which leaves all before it as it was.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.models.sketches.edits import returning
from edge_cts.conformance.models.sketches.sketch import Ref, Sketch, Step, names_in
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Expectation

TAPS = 16


@dataclass(frozen=True)
class Layer:
    number: int  # among the model's operators, from 1
    step: Step
    wrong: bool
    relative_error: float | None  # None where it is not finite, or the result is no float
    bound_used: float | None

    @property
    def label(self) -> str:
        return f"{self.step.target} ({self.step.module or self.step.name})"


@dataclass(frozen=True)
class Growth:
    operators: int
    layers: list[Layer]  # those that were measured, in order
    first_wrong: Layer | None


def error_growth(trials: Trials, sketch: Sketch) -> Growth:
    """`sketch` gives a wrong result."""
    operators = [step for step in sketch.operators if step.gives in ("tensor", "tensors") and sketch.results_of(step)]
    needed = sketch.ancestors(names_in(sketch.outputs))
    suspects = [step for step in operators if step.name in needed]
    measured: dict[str, Layer] = {}
    first, taps = None, TAPS
    while suspects:
        tapped = [suspects[len(suspects) // 2]] if taps == 1 else _spread(suspects, taps)
        # What is known to be wrong comes along, to show that the taps have left the defect in place.
        known = names_in(sketch.outputs) if first is None else sketch.results_of(first.step)
        layers = _measure(trials, sketch, tapped, known if taps > 1 else [])
        if layers is None and taps > 1:
            taps = 1
            continue
        if layers is None:  # Cut off here, the model fails in some other way.
            suspects.remove(tapped[0])
            continue
        measured |= {layer.step.name: layer for layer in layers}
        first = next((layer for layer in layers if layer.wrong), first)
        before = needed if first is None else sketch.ancestors(first.step.reads)
        cleared = sketch.ancestors(layer.step.name for layer in layers if not layer.wrong and layer.step.name in before)
        suspects = [step for step in suspects if step.name in before - cleared and step.name not in measured]
    return Growth(len(sketch.operators), sorted(measured.values(), key=lambda layer: layer.number), first)


def _spread(steps: Sequence[Step], count: int) -> list[Step]:
    """Evenly, and ending with the last."""
    return list(dict.fromkeys(steps[(len(steps) * at - 1) // count] for at in range(1, count + 1)))


def _measure(trials: Trials, sketch: Sketch, tapped: Sequence[Step], known: Sequence[str]) -> list[Layer] | None:
    """None if the model does not run like this, or what was known to be wrong no longer is."""
    outputs = list(dict.fromkeys([*(name for step in tapped for name in sketch.results_of(step)), *known]))
    attempt = trials.attempt_sketch(returning(sketch, [*map(Ref, outputs)]))
    if attempt.lowered is None or attempt.results is None:
        return None
    expectation, results = attempt.lowered.parts[0].expectation, attempt.results

    def judged(names: Sequence[str]) -> tuple[bool, float | None, float | None]:
        positions = [outputs.index(name) for name in names]
        share = Expectation([[call[at] for at in positions] for call in expectation.calls], [])
        judgement = judge(share, [[call[at] for at in positions] for call in results])
        return bool(judgement.faults), judgement.metrics.get("relative_rms_error"), judgement.metrics.get("bound_used")

    if known and not judged(known)[0]:
        return None
    return [Layer(sketch.operators.index(step) + 1, step, *judged(sketch.results_of(step))) for step in tapped]
