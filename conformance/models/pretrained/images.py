"""A model's inputs of images: noise, in the shapes that its own processor gives."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from edge_cts.conformance.models.pretrained.text import FILLED, Inputs
from edge_cts.conformance.operands import X

_SIDE = 224  # for a model that takes any size
_WIDE, _TALL = (96, 64), (64, 96)


class Images:
    """`takes` holds the parameters of the model's forward(). `shape` is that of one item of the user's data."""

    def __init__(self, model: Any, processor: Any, takes: Collection[str], shape: Sequence[int] | None) -> None:
        self._processor, self._takes, self._shape = processor, takes, shape
        parts = (getattr(model.config, name, None) for name in ("vision_config", "encoder"))
        self._config = next(filter(None, parts), model.config)
        self._name = "pixel_values" if "pixel_values" in takes else model.main_input_name
        self._frames = getattr(self._config, "num_frames", None) or getattr(self._config, "frames_per_clip", None)
        self._any_size = self.reads_images and _shapes(self._blank(_WIDE)) != _shapes(self._blank(_TALL))

    @property
    def reads_images(self) -> bool:
        return self._processor is not None and not self._frames

    def examples(self, rng: np.random.Generator) -> list[Inputs]:
        processed = self.of_image(Image.new("RGB", _WIDE)) if self.reads_images else {}
        shape = self._shape or (processed[self._name].shape[1:] if processed else self._stated_shape())

        def example(filled: float) -> Inputs:
            inputs = processed | {self._name: X(1, *shape).tensor(rng)}
            if "pixel_mask" in self._takes and len(shape) == 3:
                inputs["pixel_mask"] = (torch.arange(shape[2]) < filled * shape[2]).repeat(1, shape[1], 1).long()
                inputs[self._name] *= inputs["pixel_mask"]
            if "input_points" in self._takes:
                inputs["input_points"] = torch.from_numpy(rng.uniform(0, min(shape[1:]), (1, 1, 1, 2))).float()
            return inputs

        return [example(filled) for filled in FILLED]

    def of_image(self, image: Image.Image) -> Inputs:
        if self._any_size:
            inputs = self._processed(image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), do_resize=False)
        else:
            inputs = self._processed(image)
        if "pixel_mask" in self._takes and "pixel_mask" not in inputs:
            inputs["pixel_mask"] = torch.ones_like(inputs[self._name][:, 0], dtype=torch.int64)
        return inputs

    def _blank(self, size: tuple[int, int]) -> Inputs:
        return self._processed(Image.new("RGB", size))

    def _processed(self, image: Image.Image, **options: Any) -> Inputs:
        image = image.convert("L") if getattr(self._config, "num_channels", 3) == 1 else image
        given = self._processor(image, return_tensors="pt", **options)
        return {name: x.contiguous() for name, x in given.items() if name in self._takes and torch.is_tensor(x)}

    def _stated_shape(self) -> tuple[int, ...]:
        size = getattr(self._config, "image_size", None) or _SIDE
        sides = (size, size) if isinstance(size, int) else size
        return *([self._frames] if self._frames else []), getattr(self._config, "num_channels", 3), *sides


def _shapes(inputs: Inputs) -> list[torch.Size]:
    return [each.shape for each in inputs.values()]
