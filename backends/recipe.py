"""How a user's model says that it is to be lowered, where that is not the adapter's own way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    strict: bool = False  # of torch.export
    # Gives the inputs of each call, one at a time. Without it, a quantizer is calibrated on the example inputs.
    calibration: Callable[[], Iterable[tuple[Any, ...]]] | None = None
