"""One record says what happened to one case on one backend, precision and target."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal["execution", "pass", "lowering", "latency"]
Blame = Literal["backend", "quantizer", "fallback", "unknown"]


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


class Record(BaseModel):
    """A line of results.jsonl. docs/results.md describes each field."""

    model_config = ConfigDict(extra="allow")

    id: str
    kind: Kind
    backend: str
    precision: str | None = None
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

    @property
    def variant(self) -> str:
        """What ran the case, such as `xnnpack fp32 host`."""
        return " ".join(filter(None, (self.backend, self.precision, self.target, self.implementation)))

    @property
    def headline(self) -> str:
        return self.detail.partition("\n")[0]

    @property
    def explanation(self) -> str:
        blame = f" (blame: {self.blame})" if self.blame else ""
        repeat = f"\nRepeat with: {self.command}" if self.command else ""
        return f"{self.verdict}{blame}: {self.detail}{repeat}"
