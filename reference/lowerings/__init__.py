"""Reference lowerings from ATen to XNNPACK's nodes and QNN's ops: what a builder should have emitted.

A rule is written once, against `OpSet`, and each library says how it spells those few operations.
"""

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.lowerings.program import OP_SETS, lower, rule_for

__all__ = ["OP_SETS", "Refused", "lower", "rule_for"]
