"""A transformers decoder with a static key-value cache as its state. Unlike theirs, it can be deep-copied."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer, StaticLayer


class CachedDecoder(torch.nn.Module):
    """Takes tokens of [1, n] and their positions of [n], as ExecuTorch's runner gives them. Gives each one's logits."""

    def __init__(self, model: Any, length: int) -> None:
        super().__init__()
        self.model, self.length = model, length
        # Fused attention is decomposed too, into twice the operators, several of which no delegate takes.
        model.set_attn_implementation("eager")
        traced = DynamicCache(config=model.config)
        with torch.no_grad():
            model(input_ids=torch.zeros(1, 1, dtype=torch.int64), cache=traced, use_cache=True)
        plain = (DynamicLayer, DynamicSlidingWindowLayer)
        if not traced.layers or any(type(layer) not in plain or layer.keys is None for layer in traced.layers):
            raise ValueError("its state is not the keys and values of each layer")
        self.caches = torch.nn.ModuleList(_LayerState(layer, length) for layer in traced.layers)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        # transformers' own mask adds numbers to integers, which a quantizer may turn into floats.
        hidden = torch.arange(self.length) > positions[:, None]
        dtype = self.model.dtype
        mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill(hidden, torch.finfo(dtype).min)
        logits: Tensor = self.model(
            input_ids=tokens,
            position_ids=positions[None],
            attention_mask=mask[None, None],
            cache=Cache(layers=[_Layer(state, positions) for state in self.caches]),
            use_cache=True,
        ).logits
        return logits


class _LayerState(torch.nn.Module):
    def __init__(self, traced: Any, length: int) -> None:
        super().__init__()
        for name, one in (("keys", traced.keys), ("values", traced.values)):
            self.register_buffer(name, one.new_zeros(*one.shape[:2], length, one.shape[3]))


class _Layer(StaticLayer):  # type: ignore[misc]
    """Lives for one call, and writes where that call's positions say."""

    def __init__(self, state: Any, positions: Tensor) -> None:
        super().__init__(state.keys.shape[2])
        self.keys, self.values, self.positions, self.is_initialized = state.keys, state.values, positions, True

    def get_seq_length(self) -> Tensor:
        return self.positions[0]

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        return self.keys.index_copy_(2, self.positions, keys), self.values.index_copy_(2, self.positions, values)
