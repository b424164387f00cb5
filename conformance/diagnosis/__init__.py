"""Finds the part of a backend that is at fault for a failure."""
