"""Runs, queries and edits an ExportedProgram."""
