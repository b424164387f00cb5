"""A user's data, as calibration inputs and as the samples of a task."""
