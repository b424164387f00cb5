"""The work of `edge-cts bench`."""
