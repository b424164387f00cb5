"""The table of QNN's ops. Their rules are in op_rules/."""

from edge_cts.reference.qnn.op_rules import elementwise, indexing, layers, movement, statistics
from edge_cts.reference.qnn.op_rules.indexing import REDUCE_ADD
from edge_cts.reference.qnn.op_rules.rule import Rule

__all__ = ["OPS", "REDUCE_ADD", "Rule"]

OPS: dict[str, Rule] = elementwise.OPS | indexing.OPS | layers.OPS | movement.OPS | statistics.OPS
