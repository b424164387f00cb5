"""More calls for a user's model, so that a program which ignores its inputs or their sizes cannot pass."""
