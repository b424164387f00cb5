"""A model from Hugging Face. transformers is optional, so nothing imports it before one is read."""

import importlib.util
from dataclasses import replace

import numpy as np

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.data.attaching import with_data
from edge_cts.conformance.models.given import Given


def load_pretrained(name: str, given: Given, rng: np.random.Generator) -> Model:
    if importlib.util.find_spec("transformers") is None:
        raise UsageError(f"hf:{name} needs transformers: pip install 'edge-cts[models]'")
    from edge_cts.conformance.models.pretrained.reading import read_checkpoint

    try:
        read = read_checkpoint(name, given, rng)
    except UsageError as error:
        raise UsageError(f"hf:{name}: {error}") from error
    if read.preprocessing is None:
        return read.model
    model = with_data(read.model, given, f"hf:{name}", read.preprocessing)
    return replace(model, task=replace(model.task, mask=read.mask)) if model.task else model
