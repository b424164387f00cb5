"""A model as a list of steps, which can be shrunk, grown and printed as a model file."""
