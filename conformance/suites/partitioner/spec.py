"""What a partitioner case is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from edge_cts.conformance import operands
from edge_cts.conformance.case import Case, Level
from edge_cts.reference.xnnpack_partitioner import RULES, Precision
from edge_cts.reference.xnnpack_partitioner.constraints import Constraint

PREFIX = "passes/partitioner/"
_OPS = {op.split(".")[1].strip("_"): op for op in RULES}


@dataclass(frozen=True)
class Options:
    precisions: tuple[Precision, ...] = ()
    per_op: bool = False
    force_fp32_dynamic_linear: bool = False


@dataclass(frozen=True)
class Scheme:
    """A way to quantize every operator, for the patterns that XNNPACK's own quantizer never makes."""

    inputs: Literal["static", "dynamic"] | None = "static"
    output: Literal["own", "shared"] | None = "own"  # shared: the scale of the first input
    weight_axis: int | None = 0  # None: one scale for the whole tensor


@dataclass(frozen=True)
class PartitionCase:
    """`name` starts with a row of the table. With a `refusal`, that row's node must be refused for that reason."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    refusal: str | None = None
    precision: str = "fp32"
    scheme: Scheme | Literal["torchao"] | None = None  # None: XNNPACK's quantizer. torchao's is for a lone linear
    options: Options = field(default_factory=Options)
    partitions: int | None = None  # how many there must be
    level: Level = "standard"

    @property
    def id(self) -> str:
        return PREFIX + self.name

    @property
    def subject(self) -> str:
        row = self.name.partition("/")[0]
        return _OPS.get(row, f"aten.{row}.default")

    def refused(self, why: Constraint | str) -> "PartitionCase":
        return replace(self, refusal=why if isinstance(why, str) else why.reason)

    def static(self, scheme: Scheme | None = None) -> "PartitionCase":
        return replace(self, precision="int8", scheme=scheme)

    def dynamic(self, scheme: Scheme | Literal["torchao"] | None = None) -> "PartitionCase":
        return replace(self, precision="int8-dynamic", scheme=scheme)

    def asking(self, *precisions: Precision, **flags: bool) -> "PartitionCase":
        return replace(self, options=Options(precisions, **flags))

    def into(self, partitions: int) -> "PartitionCase":
        return replace(self, partitions=partitions)

    def as_case(self) -> Case:
        """Beside a node to refuse stands one to claim, so that a partitioner that claims nothing earns no pass."""
        if self.refusal is None:
            return operands.case(self.id, self.function, *self.args, tags=["model"])
        return operands.case(self.id, self._with_witness, operands.X(4), *self.args, tags=["model"])

    def _with_witness(self, witness: Any, *args: Any) -> Any:
        return self.function(*args), witness.cos() if self.subject == _OPS["neg"] else witness.neg()


def on(name: str, function: Callable[..., Any], *args: Any) -> PartitionCase:
    return PartitionCase(name, function, args)
