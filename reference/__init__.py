"""What is correct: the oracle, error bounds, and reference passes and lowerings."""
