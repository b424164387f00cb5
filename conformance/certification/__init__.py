"""The certification run: the cases of the profiles, each alone and afresh."""
