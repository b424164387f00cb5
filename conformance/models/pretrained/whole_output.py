"""A transformers model as a module that takes and gives plain tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.operands import with_arity


class WholeOutput(torch.nn.Module):
    """Gives every tensor of the model's output once, and the logits first."""

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        for module in model.modules():
            if hasattr(config := getattr(module, "config", None), "use_cache"):
                config.use_cache = False  # type: ignore[union-attr]
        self.model, self.names, self.training = model, tuple(names), False

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        output = self.model(**dict(zip(self.names, inputs, strict=True)))
        logits = output.get("logits") if isinstance(output, Mapping) else None
        tensors: list[Tensor] = []
        for leaf in tree_leaves([logits, output]):
            if isinstance(leaf, Tensor) and not any(leaf is each for each in tensors):
                tensors.append(leaf)
        return tuple(tensors)


def whole_output(model: Any, names: Sequence[str]) -> WholeOutput:
    """Its forward() shows those names, by which an .npz is matched."""
    module: WholeOutput = with_arity(WholeOutput, len(names), tuple(names))(model, names)
    return module
