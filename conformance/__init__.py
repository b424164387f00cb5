"""The suite: cases, the harness and the pytest plugin."""
