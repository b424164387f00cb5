"""A case for one pass: a model that should make it fire, or one that lies just outside what it is for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import Operand, W, case

# How the model reaches the pass. Some passes are for graphs that today's usual flow no longer makes.
#   usual    the adapter's own lowering
#   whole    to_edge, which decomposes everything, and then the whole graph is given to XNNPACK
#   alone    the pass by itself
Flow = Literal["usual", "whole", "alone"]


@dataclass(frozen=True)
class PassCase:
    pipeline: str  # edge, xnnpack or qnn
    name: str  # of the pass
    fires: bool
    case: Case
    precisions: tuple[str, ...]
    flow: Flow
    since: str = "0"  # the first version of ExecuTorch that has the pass

    def backend(self, precision: str) -> str:
        """The edge passes run under every adapter. The portable one is the cheapest, but cannot quantize."""
        if self.pipeline != "edge":
            return self.pipeline
        return "portable" if precision in ("fp32", "fp16") else "xnnpack"


@dataclass(frozen=True)
class Pass:
    """Writes the cases of one pass, each as `operands.case` takes it. `at` is precisions, with spaces between."""

    pipeline: str
    name: str
    at: str
    since: str = "0"

    def fires(self, label: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> PassCase:
        return self._case(True, label, function, args, **kwargs)

    def outside(self, label: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> PassCase:
        return self._case(False, label, function, args, **kwargs)

    def _case(
        self, fires: bool, label: str, function: Any, args: Any, /, at: str = "", flow: Flow = "usual", **kwargs: Any
    ) -> PassCase:
        id = f"passes/{self.pipeline}/{self.name}/{'fires' if fires else 'outside'}/{label}"
        model, precisions = case(id, function, *args, **kwargs), tuple((at or self.at).split())
        return PassCase(self.pipeline, self.name, fires, model, precisions, flow, self.since)


def norm_statistics(channels: int = 4) -> list[Operand]:
    """A batch norm's mean, variance, weight and bias."""
    return [W(channels), W(channels).uniform(0.5, 2), W(channels), W(channels)]
