"""How many faults of a single layer are caught in real models, and whether an honest backend is ever blamed.

python benchmarks/layer_faults.py [MODEL:PRECISION ...] [--faults N] [--seed N]

The faults and the honest backends are those of tests/support. They run on an interpreter, so that one lowering
serves all of them. A fault that changes no value, such as a dropped bias where there is none, is drawn again.
"""

import argparse
import dataclasses
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from edge_cts.backends.base import Backend
from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.harness import in_pieces, pipeline
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.calling import call_program
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Expectation, Results

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from honest import HONEST, OtherSums
from planted_layers import FAULTS, Planted

RUNS = ["resnet-50:fp16", "resnet-50:int8", "minilm:fp16", "minilm:int8", "distilgpt2:fp16", "distilgpt2:int8-dynamic"]


def quantizable(case: Case) -> Case:
    """XNNPACK's quantizer leaves GPT-2's own kind of layer in float."""

    def build(rng: np.random.Generator) -> Model:
        model = case.build(rng)
        for path, layer in list(model.module.named_modules()):
            if isinstance(layer, Conv1D):
                linear = torch.nn.Linear(*layer.weight.shape)
                linear.weight.data, linear.bias = layer.weight.t().contiguous(), layer.bias
                model.module.set_submodule(path, linear)
        return model

    return dataclasses.replace(case, build=build)


def lowered(case: Case, backend: Backend, precision: str) -> list[Lowered]:
    return [pipeline.lower([each], backend, precision, 0) for each in (case, dataclasses.replace(case, in_pieces=True))]


def outcome_of(programs: list[Lowered], backend: Backend) -> Outcome:
    def attempt(program: Lowered) -> Attempt:
        results = pipeline.execute(program, backend)
        return Attempt(pipeline.conclude(program, program.parts[0], results), program, results)

    whole = attempt(programs[0])
    return (in_pieces.combined(whole, attempt(programs[1])) if in_pieces.is_due(whole) else whole).outcome


def is_caught(program: Lowered, sound: Results, results: Results) -> bool | None:
    """None if nothing changed. What is as in the sound run has passed already, and is not judged again."""
    calls = program.parts[0].expectation.calls
    changed = [at for at in range(len(calls[0])) if not np.array_equal(sound[0][at].array, results[0][at].array)]
    share = Expectation([[call[at] for at in changed] for call in calls], [])
    return bool(judge(share, [[call[at] for at in changed] for call in results]).faults) if changed else None


def trials(programs: list[Lowered], seed: int) -> Iterator[tuple[str, bool, str]]:
    """Each fault with its layer, whether the whole model alone shows it, and the verdict."""
    backend, rng = Planted(), np.random.default_rng(seed)
    loaded = [(program, backend.load(program.program)) for program in programs]
    sound = [call_program(run, program.calls) for program, run in loaded]
    for fault in itertools.cycle(FAULTS):
        for layer in rng.permutation(backend.layers)[:4]:
            backend.fault, backend.layer, backend.seed = fault, layer, rng.integers(2**31)
            results = (call_program(run, program.calls) for program, run in loaded[::-1])
            if (by_pieces := is_caught(programs[1], sound[1], next(results))) is not None:
                by_whole = is_caught(programs[0], sound[0], next(results))
                verdict = "caught" if by_whole or by_pieces else outcome_of(programs, backend).verdict
                yield f"{fault.__name__} in {backend.hit}, layer {layer}", bool(by_whole), verdict
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS)
    parser.add_argument("--faults", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for run in options.runs:
        model, precision = run.split(":")
        case = quantizable(cases_in(CATALOGUE)[f"model/{model}"])
        # The faults meet the widest bounds that a backend can ask for.
        widest = lowered(case, OtherSums(), precision)
        strict = lowered(case, Planted(), precision) if precision == "fp16" else widest
        for adapter in (Planted, *HONEST):
            outcome = outcome_of(widest if adapter is OtherSums else strict, adapter())
            blame = f", blame {outcome.blame or 'backend'}" if outcome.verdict.failed else ""
            used = outcome.metrics["bound_used"]
            print(f"{run} {adapter.__name__}: {outcome.verdict}{blame}, {used:.2f} of the limits. {outcome.detail}")
        del strict
        counts: Counter[str] = Counter()
        for fault, by_whole, verdict in itertools.islice(trials(widest, options.seed), options.faults):
            counts.update(planted=1, whole=by_whole, caught=verdict == "caught")
            if verdict != "caught":
                print(f"{run} not caught: {fault} gives {verdict}")
        print(f"{run}: {counts['caught']} of {counts['planted']} caught, {counts['whole']} without pieces", flush=True)


if __name__ == "__main__":
    main()
