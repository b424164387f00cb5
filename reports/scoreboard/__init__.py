"""Backends and their releases side by side."""
