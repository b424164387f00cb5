"""Checks of passes and lowerings, a package or module for each."""
