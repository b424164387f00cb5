"""Watches ExecuTorch's real passes at work, and gives their graphs as ATen graphs that hide nothing in metadata."""
