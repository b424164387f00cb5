"""The options of each command. What needs torch is imported late, so that the others start without it."""
