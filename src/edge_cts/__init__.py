"""A conformance and benchmark suite for PyTorch's edge backends."""
