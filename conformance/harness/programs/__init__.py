"""A user's own program, which stands in for the result of `Backend.lower`."""
