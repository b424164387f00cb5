"""What a model is for: the data that it is evaluated on, and the loss that its user accepts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    max_loss: float | None = None
