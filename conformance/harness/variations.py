"""Lowers a case with one change to the real flow, so that the rest of the pipeline can judge what comes of it."""

import contextlib
from typing import Any
from unittest.mock import patch

from edge_cts.backends.base import Backend, Program
from edge_cts.conformance.harness.sources import Variation


def varied(backend: Backend, variation: Variation | None) -> contextlib.AbstractContextManager[Any]:
    """It is entered only once `lower` is called, so it sees the model's recipe, and its errors are a lowering's."""
    if variation is None:
        return contextlib.nullcontext()
    own = backend.lower

    def lower(module: Any, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str) -> Program:
        with variation(backend, precision):
            return own(module, inputs, dynamic_shapes, precision)

    return patch.object(backend, "lower", lower)
