"""The work of `edge-cts certify`: the cases of the profiles, each alone and afresh."""
