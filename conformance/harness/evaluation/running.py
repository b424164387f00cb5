"""The controller's side: it carries batches from the examiner to the program, and the outputs back."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch

from edge_cts.conformance.errors import SuiteError
from edge_cts.conformance.harness import verdicts
from edge_cts.conformance.harness.evaluation.examiner import Examiner, ask, begin
from edge_cts.conformance.harness.isolation import JUDGING_PATIENCE, Executor, ForkServer, InProcess, Limits
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.reference.judging.expected import Results
from edge_cts.reports.evaluations import Evaluation
from edge_cts.reports.failures import Failure
from edge_cts.reports.records import Verdict

T = TypeVar("T")
_BATCH_BYTES = 64 * 2**20  # of inputs and outputs
_SHARE_OF_TIMEOUT = 0.1  # that a batch is meant to take
_GROWTH = 8


def evaluate(
    address: Address, lowered: Lowered, execute: Callable[[Lowered], Reply[Results]], settings: Settings
) -> Evaluation | Outcome:
    """An outcome, if the program fails on some sample."""
    limits, samples = settings.limits, 1
    with contextlib.closing(InProcess() if settings.in_process else ForkServer()) as executor:
        do = partial(_done, executor, dataclasses.replace(limits, seconds=limits.seconds * JUDGING_PATIENCE))
        do(partial(begin, address, settings.seed, lowered.parts[0].stateful))
        while calls := do(partial(ask, Examiner.next_calls, samples)):
            started = time.monotonic()
            running = execute(dataclasses.replace(lowered, calls=[_like(lowered.calls[0], call) for call in calls]))
            seconds = time.monotonic() - started
            if not running.ok:
                where = do(partial(ask, Examiner.rehearse))
                return verdicts.outcome_of_trouble(running, limits).with_note(after_headline=f" (on {where})")
            outputs = [call[: len(call) - len(calls[0])] for call in running.value]
            if fault := do(partial(ask, Examiner.score, outputs)):
                return Outcome(Verdict.WRONG_RESULT, str(fault), failure=Failure.of(fault))
            size = sum(value.array.nbytes for call in running.value for value in call)
            room = min(_GROWTH, _BATCH_BYTES / max(size, 1), _SHARE_OF_TIMEOUT * limits.seconds / seconds)
            samples = max(int(min(samples, len(calls)) * room), 1)
            del running, outputs
        evaluation: Evaluation = do(partial(ask, Examiner.evaluation))
        return evaluation


def _done(executor: Executor, limits: Limits, job: Callable[[], T]) -> T:
    reply = executor.call(job, limits, None)
    if trouble := reply.trouble:
        details = filter(None, (trouble.message, trouble.trace, verdicts.native_output(reply.log)))
        raise trouble.refusal or SuiteError("the suite failed while evaluating the model: " + "\n".join(details))
    return reply.value


def _like(example: list[Any], call: list[Any]) -> list[Any]:
    """The float model gets a sample as it is, and the program in its own precision."""
    return [x.to(own.dtype) if isinstance(x, torch.Tensor) else x for x, own in zip(call, example, strict=True)]
