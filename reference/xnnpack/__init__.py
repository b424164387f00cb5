"""XNNPACK's graph as ExecuTorch serializes it, and an interpreter for it."""

from edge_cts.reference.xnnpack.datatypes import DataType
from edge_cts.reference.xnnpack.interpreter import interpret
from edge_cts.reference.xnnpack.nodes import NODES

__all__ = ["NODES", "DataType", "interpret"]
