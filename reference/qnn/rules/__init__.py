"""The lowerings that need QNN's own ops. They go before the shared rules.

The HTP has no 64-bit arithmetic. So int64 is taken only where it is known to fit into int32: as an index, or as a
position or a count that the graph itself has computed.
"""

from edge_cts.reference.lowerings.site import Lowering
from edge_cts.reference.qnn.rules import (
    arithmetic,
    indexing,
    logic,
    movement,
    normalization,
    reductions,
    sampling,
    signals,
    windows,
)

RULES: dict[str, Lowering] = {  # by an operator's short name
    name: rule
    for module in (arithmetic, indexing, logic, movement, normalization, reductions, sampling, signals, windows)
    for rule, names in module.RULES.items()
    for name in names.split()
}
