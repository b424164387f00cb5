"""Manifests, profiles, outcomes and the certificate file. None of it needs torch, so that a reviewer needs none."""
