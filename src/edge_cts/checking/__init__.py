"""The work of `edge-cts check`."""
