"""A row of the partitioner's checks: a case, how it is quantized and partitioned, and what is expected of that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from edge_cts.conformance.case import Case, Level
from edge_cts.conformance.harness.checks.rules import Row
from edge_cts.conformance.operands import X, case
from edge_cts.reference.xnnpack_partitioner import RULES
from edge_cts.reference.xnnpack_partitioner.constraints import Constraint

_OPS = {op.split(".")[1].strip("_"): op for op in RULES}


@dataclass(frozen=True)
class Scheme:
    """A way to quantize every operator, for the patterns that XNNPACK's own quantizer never makes."""

    inputs: Literal["static", "dynamic"] | None = "static"
    output: Literal["own", "shared"] | None = "own"  # shared: the scale of the first input
    weight_axis: int | None = 0  # None: one scale for the whole tensor
    by_torchao: bool = False  # as its `quantize_` leaves a lone linear

    @property
    def precision(self) -> str:
        return "int8-dynamic" if self.inputs == "dynamic" else "int8"


@dataclass(frozen=True)
class PartitionCase:
    case: Case
    scheme: Scheme | None  # None: the adapter's quantizer
    options: Mapping[str, Any]  # of the reference's `partition`
    subject: str  # the operator that must be claimed, or else refused
    refusal: str | None
    partitions: int | None  # how many there must be


def row(
    name: str,
    function: Callable[..., Any],
    *args: Any,
    refused: Constraint | str | None = None,
    partitions: int | None = None,
    at: str | Scheme = "fp32",
    level: Level = "standard",
    **options: Any,
) -> Row:
    """`name` starts with the subject. `function` and `args` are as for `operands.case`."""
    id, op = f"passes/partitioner/{name}", name.partition("/")[0]

    def with_witness(witness: Any, *args: Any) -> Any:
        """Beside a node to refuse stands one to claim, so that a partitioner that claims nothing earns no pass."""
        return function(*args), witness.cos() if op == "neg" else witness.neg()

    call = (with_witness, X(4)) if refused else (function,)
    scheme, precision = (at, at.precision) if isinstance(at, Scheme) else (None, at)
    subject = _OPS.get(op, f"aten.{op}.default")
    refusal = refused.reason if isinstance(refused, Constraint) else refused
    expected = PartitionCase(case(id, *call, *args, tags=["model"]), scheme, options, subject, refusal, partitions)
    return Row(id, "xnnpack", expected, level, precision, "host")
