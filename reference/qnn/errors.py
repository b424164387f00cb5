"""The errors, under the names that they have for QNN."""

from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable, Refused

__all__ = ["InvalidGraph", "NotInterpretable", "Refused"]
