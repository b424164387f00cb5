"""A model's inputs of sound: a second of noise, through its own feature extractor."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.pretrained.text import FILLED, Inputs
from edge_cts.conformance.operands import X

_SAMPLES = 16000
_LOUDNESS = 0.1


def audio_examples(
    model: Any, extractor: Any, takes: Collection[str], shape: Sequence[int] | None, rng: np.random.Generator
) -> list[Inputs]:
    """`takes` holds the parameters of the model's forward(). `shape` is that of one item of the user's data."""
    if extractor is None:
        name = "input_features" if "input_features" in takes else "input_values"
        return [{name: X(1, *(shape or _stated_shape(model.config, name))).tensor(rng)} for _ in FILLED]
    rate = extractor.sampling_rate
    samples = shape[0] if shape and len(shape) == 1 else rate
    # In one batch with a longer one, each example is padded as the model was trained to expect.
    sounds = [rng.normal(0, _LOUDNESS, round(samples * filled)).astype(np.float32) for filled in (1, *FILLED)]
    padding = inspect.signature(extractor).parameters.get("padding")
    options = {"padding": True} if padding and padding.default is False else {}
    batch = extractor(sounds, sampling_rate=rate, return_tensors="pt", **options)
    tensors = {name: x for name, x in batch.items() if name in takes and torch.is_tensor(x)}
    return [{name: x[row : row + 1].contiguous().clone() for name, x in tensors.items()} for row in (1, 2)]


def _stated_shape(config: Any, name: str) -> tuple[int, ...]:
    if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        return config.num_mel_bins, 2 * config.max_source_positions
    if name == "input_values" and not hasattr(config, "num_mel_bins"):
        return (_SAMPLES,)
    raise UsageError(f"it has no preprocessor_config.json, which would say how sound becomes its {name}")
