"""Targets: machines other than this Python process that run a lowered program. Nothing here imports executorch."""
