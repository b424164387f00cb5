"""Reads the models that users give, and rewrites them as sketches."""
