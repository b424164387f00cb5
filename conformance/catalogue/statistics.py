"""A batch norm's running statistics, held as real models hold them: in buffers that inference does not update."""

from dataclasses import replace
from typing import Any

from edge_cts.conformance.operands import Operand

# A case keeps any operand but an input or a parameter in a buffer. The role "buffer" would also make it stateful.
STATISTIC: Any = "statistic"


def running(operand: Operand) -> Operand:
    return replace(operand, role=STATISTIC)
