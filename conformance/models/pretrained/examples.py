"""Which inputs a model takes, by the parameters of its forward(), and examples of them."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.data.arrays import row_shapes
from edge_cts.conformance.models.pretrained.audio import audio_examples
from edge_cts.conformance.models.pretrained.checkpoint import Checkpoint
from edge_cts.conformance.models.pretrained.images import Images
from edge_cts.conformance.models.pretrained.text import Inputs, Text, decoder_tokens, fitting_length

_TOKENS, _TOKENS_OF_A_LINE, _DECODER_TOKENS = 32, 128, 8
_SOUND = {"input_values", "input_features"}
_PICTURES = {"pixel_values", "pixel_values_videos", "flattened_patches"}
# What a user gives a model. Its other parameters are labels, options, caches, and what it can work out itself.
_CONTENT = re.compile(
    r"input_(ids|values|features|points|boxes)|pixel_values\w*|audio_input\w*|bbox|image|visual_(embeds|feats)|entity_ids"
)


@dataclass(frozen=True)
class Examples:
    calls: list[Inputs]
    of_image: Callable[[Any], Inputs] | None = None  # each gives those of the inputs that come of one item of data
    of_line: Callable[[str], Inputs] | None = None


def candidates(model: Any, checkpoint: Checkpoint, data: str | None, rng: np.random.Generator) -> Iterator[Examples]:
    """With every kind of input that it takes, and then with its main one alone. `data` decides their sizes."""
    is_arrays = data is not None and Path(data).suffix.lower() == ".npz" and Path(data).is_file()
    shapes = {name: shape for name, shape in row_shapes(Path(str(data))).items() if shape} if is_arrays else {}
    takes = list(inspect.signature(model.forward).parameters)
    main = model.main_input_name if isinstance(model.main_input_name, str) else model.main_input_name[0]
    kinds: dict[str, Examples] = {}
    if _SOUND & {*takes} and (main in _SOUND or "pixel_values" not in takes):
        shape = next((shapes[name] for name in _SOUND if name in shapes), None)
        kinds["sound"] = Examples(audio_examples(model, checkpoint.feature_extractor, takes, shape, rng))
    if "pixel_values" in takes or main in _PICTURES:
        images = Images(model, checkpoint.image_processor, takes, shapes.get("pixel_values"))
        kinds["image"] = Examples(images.examples(rng), of_image=images.of_image if images.reads_images else None)
    # Last, since the attention mask is then that of the text.
    if "input_ids" in takes:
        length = fitting_length(model, checkpoint.tokenizer, _TOKENS_OF_A_LINE if data else _TOKENS)
        text = Text(model, checkpoint.tokenizer, takes, shapes.get("input_ids", [length])[-1])
        kinds["text"] = Examples(text.examples(rng), of_line=text.of_line if text.reads_lines else None)
    if not kinds:
        raise UsageError(f"cannot make up its input, {main}; write a Python model file with build()")
    decoder = []
    # An encoder-decoder that classifies or finds answers makes them of its own input.
    if "decoder_input_ids" in takes and not type(model).__name__.endswith(("Classification", "QuestionAnswering")):
        length = shapes.get("decoder_input_ids", [_DECODER_TOKENS])[-1]
        tokens = [decoder_tokens(model, checkpoint.tokenizer, length, rng) for _ in range(2)]
        decoder.append(Examples([{"decoder_input_ids": each} for each in tokens]))
    yield _joined([*kinds.values(), *decoder], takes)
    if len(kinds) > 1:
        yield from (_joined([each, *decoder], takes) for each in kinds.values() if main in each.calls[0])


def not_given(model: Any, given: Collection[str]) -> list[str]:
    return [
        name for name in inspect.signature(model.forward).parameters if _CONTENT.fullmatch(name) and name not in given
    ]


def _joined(parts: Sequence[Examples], order: Sequence[str]) -> Examples:
    merged = (
        {name: x for each in inputs for name, x in each.items()}
        for inputs in zip(*(p.calls for p in parts), strict=True)
    )
    joined = Examples([{name: inputs[name] for name in order if name in inputs} for inputs in merged])
    for part in parts:
        joined = replace(joined, of_image=part.of_image or joined.of_image, of_line=part.of_line or joined.of_line)
    return joined
