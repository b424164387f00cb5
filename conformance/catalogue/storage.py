"""Weights that are not plain parameters.

Some do not own their memory, as after splitting a fused projection or loading a flat checkpoint. Others are not in the
state dict, so that export keeps them among its constants.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.operands import W, X, case

Store = Callable[[Tensor], Tensor]

# Each gives the same values, beside others that a backend must not read.
_STORES: dict[str, Store] = {
    "first_half": lambda w: torch.stack([w, 1 - w])[0],
    "second_half": lambda w: torch.stack([1 - w, w])[1],
    "interleaved": lambda w: torch.stack([1 - w, w], -1)[..., 1],
    "transposed": lambda w: w.transpose(0, -1).contiguous().transpose(0, -1),
}
_LAYERS: dict[str, tuple[Any, ...]] = {
    "linear": (F.linear, X(3, 4), W(5, 4), W(5)),
    "conv": (F.conv2d, X(2, 4, 5, 6), W(3, 4, 2, 3), W(3)),
    "mul": (torch.mul, X(3, 4), W(3, 4)),
    "embedding": (F.embedding, X(5).integers(0, 7), W(7, 4)),
}
_STATISTICS = W(4), W(4).uniform(0.5, 2), W(4), W(4)
# Backends replace the weights of these, and must look for them where export has put them.
_REWRITTEN: dict[str, tuple[Any, ...]] = {
    "conv1d": (F.conv1d, X(2, 4, 7), W(3, 4, 2), W(3)),
    "conv+batch_norm": (lambda x, w, s: F.batch_norm(F.conv2d(x, w), *s), X(2, 3, 5, 6), W(4, 3, 2, 3), _STATISTICS),
}


def _build(plain: Case, store: Store, role: str, rng: np.random.Generator) -> Model:
    model = plain.build(rng)
    for name, weight in list(model.module.named_parameters()):
        delattr(model.module, name)
        if role == "attribute":
            setattr(model.module, name, store(weight))
        elif role in ("buffer", "unsaved_buffer"):
            model.module.register_buffer(name, store(weight), persistent=role == "buffer")
        else:
            model.module.register_parameter(name, torch.nn.Parameter(store(weight), requires_grad=False))
    return model


def cases() -> Iterator[Case]:
    for layer, (function, *operands) in _LAYERS.items():
        # Copying a module gives each parameter memory of its own, and leaves a buffer where it was.
        for (name, store), role in itertools.product(_STORES.items(), ("parameter", "buffer")):
            plain = case(f"stored/{layer}-{role}-{name}", function, *operands, tags=["alone"])
            yield dataclasses.replace(plain, build=partial(_build, plain, store, role), core=layer == "linear")
    for (layer, (function, *operands)), role in itertools.product(_REWRITTEN.items(), ("attribute", "unsaved_buffer")):
        plain = case(f"held/{layer}-{role}", function, *operands, tags=["alone"])
        yield dataclasses.replace(plain, build=partial(_build, plain, Tensor.detach, role), core=layer == "conv1d")
