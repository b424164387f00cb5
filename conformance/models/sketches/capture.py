from edge_cts.conformance.diagnosis.capture import capture

__all__ = ["capture"]
