"""Runs backend code in child processes, and turns what happens there into records."""
