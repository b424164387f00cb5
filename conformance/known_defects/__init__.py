"""The defects that are known, and the reader of such files."""
