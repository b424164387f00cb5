"""Scores a program's real outputs on the user's data, beside the float model."""
