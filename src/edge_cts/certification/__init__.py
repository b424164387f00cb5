"""The work of `edge-cts certify` and `verify`. Only what runs cases needs torch."""
