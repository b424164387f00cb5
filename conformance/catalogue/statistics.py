"""A batch norm's running statistics, held as real models hold them: in buffers that inference does not update."""

from dataclasses import replace

from edge_cts.conformance.operands import Operand


def running(operand: Operand) -> Operand:
    """The role "buffer" would also make the case stateful."""
    return replace(operand, role="statistic")
