"""QNN's data types and ops, how a reference lowering spells them, and the reference lowering of `index_put`."""

from collections.abc import Sequence

from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable, Refused
from edge_cts.reference.emitted.graph import Array, Graph
from edge_cts.reference.emitted.values import Stored
from edge_cts.reference.qnn.builder import Builder
from edge_cts.reference.qnn.datatypes import DataType
from edge_cts.reference.qnn.index_put_graphs import lower_index_put
from edge_cts.reference.qnn.op_rules import HALF_LIBRARY, LIBRARY

__all__ = [
    "HALF_LIBRARY",
    "LIBRARY",
    "Builder",
    "DataType",
    "Graph",
    "InvalidGraph",
    "NotInterpretable",
    "Refused",
    "interpret",
    "lower_index_put",
]


def interpret(graph: Graph, inputs: Sequence[Array], stored: Stored | None = None, half: bool = False) -> list[Array]:
    """As `Library.interpret`. With `half`, a FLOAT_32 result is rounded to float16, as on the HTP."""
    return (HALF_LIBRARY if half else LIBRARY).interpret(graph, inputs, stored)
