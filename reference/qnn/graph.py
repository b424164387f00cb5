"""Import these from emitted.graph."""

from edge_cts.reference.emitted.graph import Array, Shape

__all__ = ["Array", "Shape"]
