"""XNNPACK's graph as ExecuTorch serializes it: its data types, its nodes, and how a reference lowering spells them."""

from edge_cts.reference.xnnpack.datatypes import DataType
from edge_cts.reference.xnnpack.nodes import LIBRARY, NODES

__all__ = ["LIBRARY", "NODES", "DataType", "interpret"]

interpret = LIBRARY.interpret
