"""One record says what happened to one case on one backend, precision and target."""

import math
import operator
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from edge_cts.reference.judging.faults import FaultKind
from edge_cts.reference.precision import PRECISIONS, Precision
from edge_cts.reports.confirmations import Confirmation, LayerError, Remedy, Resemblance
from edge_cts.reports.evaluations import Evaluation, Standing
from edge_cts.reports.failures import Ending, Failure, Stage
from edge_cts.reports.older_records import read_from_text
from edge_cts.reports.timings import Blocks, OperatorTime

Kind = Literal["execution", "pass", "lowering", "latency"]
Blame = Literal["backend", "quantizer", "fallback", "unknown"]

ARRIVED_QUANTIZED = "arrived-quantized"  # the tag of a model that its owner quantized
BASELINE = "baseline"  # the tag of what `bench` measured only to compare with
BY_ACCURACY = "by-accuracy"  # the tag of a quantized program that had only the float model to be held against
ONLY_IN_PACK = "only-in-pack"  # the tag of a failure that needs other cases in the same program


class Verdict(StrEnum):
    PASS = "pass"
    DECLINED = "declined"
    WRONG_RESULT = "wrong-result"
    LOWERING_ERROR = "lowering-error"
    LOAD_ERROR = "load-error"
    RUN_ERROR = "run-error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    INVALID = "invalid"

    @property
    def failed(self) -> bool:
        return self not in (Verdict.PASS, Verdict.DECLINED, Verdict.INVALID)

    def plain_failure(self, detail: str) -> Failure:
        """For a failure of which no more is known than its verdict."""
        stage, kind = _FAILURES[self]
        return Failure(stage=stage, kind=kind, message=detail.partition("\n")[0])


_FAILURES: dict[Verdict, tuple[Stage, FaultKind | Ending]] = {
    Verdict.WRONG_RESULT: (Stage.JUDGE, FaultKind.VALUES),
    Verdict.LOWERING_ERROR: (Stage.LOWER, Ending.RAISED),
    Verdict.LOAD_ERROR: (Stage.LOAD, Ending.RAISED),
    Verdict.RUN_ERROR: (Stage.RUN, Ending.RAISED),
    Verdict.CRASH: (Stage.RUN, Ending.DIED),
    Verdict.TIMEOUT: (Stage.RUN, Ending.TIMED_OUT),
}


class Setup(NamedTuple):
    """All that ran a case."""

    backend: str
    precision: str
    target: str
    implementation: str
    options: tuple[tuple[str, str], ...]
    arrived_quantized: bool = False

    def __str__(self) -> str:
        precision = self.precision + " (arrived quantized)" * self.arrived_quantized
        words = self.backend, precision, self.target, self.implementation, *map("=".join, self.options)
        return " ".join(filter(None, words))


def _optional(empty: Any) -> Any:
    """A field that few records have. It is left out of the others' JSON."""
    return Field(default=empty, exclude_if=operator.not_)


class Record(BaseModel):
    """A line of results.jsonl. docs/lookup/results.md describes each field."""

    model_config = ConfigDict(extra="allow")

    id: str
    kind: Kind
    backend: str
    precision: str | None = None
    own_precision: Precision | None = _optional(None)  # its row, if the adapter declared it
    target: str | None = None
    implementation: str | None = None
    backend_options: dict[str, str] = {}
    verdict: Verdict
    ops: list[str] = []
    delegated: float | None = None
    emulated: bool = False
    detail: str = ""
    failure: Failure | None = _optional(None)  # set if, and only if, the verdict is one
    blame: Blame | None = None
    culprit: str | None = None
    confirmation: Confirmation | None = _optional(None)  # of a pass, a builder or the partitioner as the culprit
    remedies: list[Remedy] = _optional([])
    resembles: list[Resemblance] = _optional([])
    layers: list[LayerError] = _optional([])  # those that a diagnosis measured
    tags: list[str] = []
    metrics: dict[str, float] = {}
    command: str | None = None
    known_defect: str | None = None
    cached: bool = False  # the lowering came from the cache; the program was run anew
    worker: str = _optional("")  # xdist's, if it is on another machine
    flow: str = _optional("")  # how the program was made, if not by the adapter's own recipe
    left_out: str = _optional("")  # what of the user's model the verdict is not about
    beyond_limits: list[str] = _optional([])  # the declared limits for which it was declined without a lowering
    lifted_limits: list[str] = _optional([])  # those that its backend declares, if the run did not heed them
    evaluation: Evaluation | None = _optional(None)  # on the user's data
    # Of a timed record.
    notes: list[str] = _optional([])  # why a figure is missing, and how it was pinned
    noise: str = _optional("")  # why its times should not be relied on
    cores: str = _optional("")  # such as "4-7", if it could not run on every core
    blocks: Blocks | None = _optional(None)
    profile: list[OperatorTime] = _optional([])
    stats: dict[str, dict[str, Any]] = _optional({})  # pytest-benchmark's, by who was timed

    @model_validator(mode="after")
    def _with_its_failure(self) -> Self:
        if self.verdict.failed and self.failure is None:
            self.failure = read_from_text(self.verdict.plain_failure(self.detail), self.detail)
        return self

    @field_validator("metrics", mode="before")
    @classmethod
    def _finite_only(cls, metrics: Any) -> Any:
        """JSON has no NaN or infinity: they would be written as null."""
        if not isinstance(metrics, dict):
            return metrics
        return {
            name: value
            for name, value in metrics.items()
            if (math.isfinite(value) if isinstance(value, float) else value is not None)
        }

    @property
    def of_model(self) -> bool:
        return "model" in self.tags

    @property
    def arrived_quantized(self) -> bool:
        return ARRIVED_QUANTIZED in self.tags

    @property
    def by_accuracy(self) -> bool:
        return BY_ACCURACY in self.tags

    @property
    def meets_requirement(self) -> bool:
        return self.evaluation is not None and self.evaluation.standing is Standing.MET

    @property
    def is_baseline(self) -> bool:
        return BASELINE in self.tags

    @property
    def only_in_pack(self) -> bool:
        return ONLY_IN_PACK in self.tags

    @property
    def threads(self) -> int:
        return int(self.metrics.get("threads", 1))

    @property
    def noisy(self) -> bool:
        return bool(self.metrics.get("noisy"))

    @property
    def setup(self) -> Setup:
        options = tuple(sorted(self.backend_options.items()))
        names = self.backend, self.precision or "", self.target or "", self.implementation or ""
        return Setup(*names, options, self.arrived_quantized)

    @property
    def key(self) -> tuple[str, Kind, Setup, float | None]:
        """A run holds one record for each key. A benchmark has one for each number of threads."""
        # A model is the same case whether or not the run got far enough to see that it is quantized.
        setup = self.setup._replace(arrived_quantized=False) if self.arrived_quantized else self.setup
        return self.id, self.kind, setup, self.metrics.get("threads") if self.kind == "latency" else None

    @property
    def is_check(self) -> bool:
        """Of a pass or a lowering, and not of a program's outputs."""
        return self.kind in ("pass", "lowering")

    @property
    def precision_row(self) -> Precision | None:
        return PRECISIONS.get(self.precision or "", self.own_precision)

    @property
    def is_quantized(self) -> bool:
        return bool(self.precision_row and self.precision_row.quantized) or self.arrived_quantized or self.by_accuracy

    @property
    def variant(self) -> str:
        """What ran the case, as in `BACKEND fp32 host`."""
        return str(self.setup._replace(options=()))

    @property
    def headline(self) -> str:
        return self.detail.partition("\n")[0]

    @property
    def culprit_text(self) -> str:
        """With whether it is confirmed, if it is of a kind that can be."""
        return f"{self.culprit}, {self.confirmation.standing}" if self.confirmation else self.culprit or ""

    @property
    def explanation(self) -> str:
        blame = f" (blame: {self.blame})" if self.blame else ""
        repeat = f"\nRepeat with: {self.command}" if self.command else ""
        return f"{self.verdict}{blame}: {self.detail}{repeat}"
