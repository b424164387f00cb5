"""`edge-cts reduce`: from a failing model to a few lines that fail in the same way."""
