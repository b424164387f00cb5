"""Tells a wrong lowering from a wrong kernel, by interpreting the graphs that the delegates were really given.

It lowers with the adapter, so it belongs in a child process.
"""

from dataclasses import dataclass
from enum import StrEnum

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.builders import Builder
from edge_cts.conformance.case import Case

__all__ = ["Agreement", "LoweringFinding", "interpret_delegates"]

# Ops that a lowering puts around the one that does the work.
_GLUE = {
    "Cast",
    "Convert",
    "Copy",
    "Dequantize",
    "Quantize",
    "Reshape",
    "StaticReshape",
    "StaticTranspose",
    "Transpose",
}


class Agreement(StrEnum):
    AGREES = "agrees"  # interpreted, the program is within the case's bounds: a real failure lies after the lowering
    DIFFERS = "differs"  # it is outside them, or its graph breaks a rule of the library
    RAISED = "raised"  # a builder raised
    UNDETERMINED = "undetermined"


@dataclass(frozen=True)
class LoweringFinding:
    status: Agreement
    detail: str = ""
    # Whose ops first go wrong. None if each builder is true to the graph that it was given, which was wrong already.
    builder: Builder | None = None
    op_types: tuple[str, ...] = ()  # that were emitted, in order of first use

    @property
    def kernels(self) -> tuple[str, ...]:
        """The op types that may be at fault if only the real run differs. Reduce the model to leave just one."""
        return tuple(op for op in self.op_types if op not in _GLUE) or self.op_types


def interpret_delegates(case: Case, backend: Backend, precision: str, seed: int) -> LoweringFinding:
    """Lower the case, run it with each delegate interpreted, and judge the results by the case's own bounds."""
    # Late, since it imports executorch, and the controller reads findings.
    from edge_cts.conformance.diagnosis.interpretation import interpret_together

    return interpret_together([case], backend, precision, seed)[0]
