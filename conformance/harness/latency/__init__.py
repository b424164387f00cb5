"""Measures latency, for the latency tests, `check` and `bench` alike."""
