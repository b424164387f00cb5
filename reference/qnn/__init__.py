"""A typed QNN graph, a strict interpreter for it, and the reference lowering of `index_put`."""

from edge_cts.reference.qnn.builder import Builder
from edge_cts.reference.qnn.errors import InvalidGraph, NotInterpretable, Refused
from edge_cts.reference.qnn.graph import DataType, Encoding, Graph, Op, OtherEncoding, Tensor
from edge_cts.reference.qnn.interpreter import interpret
from edge_cts.reference.qnn.lowering import lower_index_put

__all__ = [
    "Builder",
    "DataType",
    "Encoding",
    "Graph",
    "InvalidGraph",
    "NotInterpretable",
    "Op",
    "OtherEncoding",
    "Refused",
    "Tensor",
    "interpret",
    "lower_index_put",
]
