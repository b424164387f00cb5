"""One record says what happened to one case on one backend, precision and target."""

import math
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, field_validator

from edge_cts.reference.precision import PRECISIONS, Precision

Kind = Literal["execution", "pass", "lowering", "latency"]
Blame = Literal["backend", "quantizer", "fallback", "unknown"]

ARRIVED_QUANTIZED = "arrived-quantized"  # the tag of a model that its owner quantized
BASELINE = "baseline"  # the tag of what `bench` measured only to compare with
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


class Record(BaseModel):
    """A line of results.jsonl. docs/results.md describes each field."""

    model_config = ConfigDict(extra="allow")

    id: str
    kind: Kind
    backend: str
    precision: str | None = None
    own_precision: Precision | None = None  # its row, if the adapter declared it
    target: str | None = None
    implementation: str | None = None
    backend_options: dict[str, str] = {}
    verdict: Verdict
    ops: list[str] = []
    delegated: float | None = None
    emulated: bool = False
    detail: str = ""
    blame: Blame | None = None
    culprit: str | None = None
    tags: list[str] = []
    metrics: dict[str, float] = {}
    command: str | None = None
    known_defect: str | None = None
    cached: bool = False  # the lowering came from the cache; the program was run anew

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
    def setup(self) -> Setup:
        options = tuple(sorted(self.backend_options.items()))
        names = self.backend, self.precision or "", self.target or "", self.implementation or ""
        return Setup(*names, options, ARRIVED_QUANTIZED in self.tags)

    @property
    def key(self) -> tuple[str, Kind, Setup, float | None]:
        """A run holds one record for each key. A benchmark has one for each number of threads."""
        # A model is the same case whether or not the run got far enough to see that it is quantized.
        setup = self.setup._replace(arrived_quantized=False) if ARRIVED_QUANTIZED in self.tags else self.setup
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
        return bool(self.precision_row and self.precision_row.quantized) or ARRIVED_QUANTIZED in self.tags

    @property
    def variant(self) -> str:
        """What ran the case, such as `xnnpack fp32 host`."""
        return str(self.setup._replace(options=()))

    @property
    def headline(self) -> str:
        return self.detail.partition("\n")[0]

    @property
    def explanation(self) -> str:
        blame = f" (blame: {self.blame})" if self.blame else ""
        repeat = f"\nRepeat with: {self.command}" if self.command else ""
        return f"{self.verdict}{blame}: {self.detail}{repeat}"
