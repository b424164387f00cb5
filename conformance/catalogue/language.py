"""The parts of a decoder at real sizes. They are for the language-model profile, and too slow for a standard run."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.blocks import gated_feed_forward, rms_norm
from edge_cts.conformance.operands import Dynamic, Operand, State, W, X, case

_VOCABULARY = 50257
_HEAD, _QUERIES, _KEYS, _SLOTS = 16, 4, 2, 48  # of the small decoder


def _table(wave: np.ufunc, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    """Llama's. It is rounded, since the last bits differ between machines, and a profile holds a digest of them."""
    positions, width = shape
    return np.tile(wave(np.arange(positions)[:, None] * 10000.0 ** (-np.arange(0, width, 2) / width)), 2).round(3)


def _tables(positions: int, width: int) -> list[Operand]:
    return [replace(W(positions, width), draw=partial(_table, wave)) for wave in (np.cos, np.sin)]


def _rotated(x: Tensor, positions: Tensor, tables: list[Tensor]) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * tables[0][positions] + torch.cat([-second, first], -1) * tables[1][positions]


def _grouped_attention(q: Tensor, k: Tensor, v: Tensor, positions: Tensor) -> Any:
    """Each query sees the keys up to its own position."""
    k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    return scores.masked_fill(torch.arange(k.shape[2]) > positions[:, None], -torch.inf).softmax(-1) @ v


def _self_attention(x: Tensor, start: Tensor, weights: list[Tensor], tables: list[Tensor], cache: list[Tensor]) -> Any:
    positions = start + torch.arange(x.shape[1])
    q, k, v = (F.linear(x, weight).unflatten(-1, (-1, _HEAD)).transpose(1, 2) for weight in weights[:3])
    cache[0][:, :, positions] = _rotated(k, positions, tables)
    cache[1][:, :, positions] = v
    attended = _grouped_attention(_rotated(q, positions, tables), cache[0], cache[1], positions)
    return F.linear(attended.transpose(1, 2).flatten(2), weights[3])


def _layer(x: Tensor, start: Tensor, norms: list[Tensor], attention: list[Any], gated: list[Tensor]) -> Any:
    x = x + _self_attention(rms_norm(x, norms[0]), start, *attention)
    return x + gated_feed_forward(rms_norm(x, norms[1]), *gated)


def _tied(tokens: Tensor, table: Tensor) -> Tensor:
    return F.linear(F.embedding(tokens, table)[:, -1], table)


def cases() -> Iterator[Case]:
    width, length = _HEAD * _QUERIES, Dynamic("length", (5, 30, 2, 9))
    weights = [W(_HEAD * heads, width) for heads in (_QUERIES, _KEYS, _KEYS, _QUERIES)]
    attention = [weights, _tables(_SLOTS, _HEAD), [State(1, _KEYS, _SLOTS, _HEAD)] * 2]
    rest = [W(width).normal(1, 0.1)] * 2, attention, [W(160, width), W(160, width), W(width, 160)]
    tokens = X(1, 12).among(0, 255, 256, 2049, 32767, 32768, 40001, _VOCABULARY - 1).of(torch.int64)
    cached, last = X(1, 2, 300, 128), X(3).among(297, 298, 299).of(torch.int64)
    parts: dict[str, tuple[Any, ...]] = {
        "embedding": ("embedding", F.embedding, tokens, W(_VOCABULARY, 32)),
        "logits": ("linear", F.linear, X(1, 1, 32), W(_VOCABULARY, 32)),
        "projection-one_token": ("linear", F.linear, X(1, 1, 2048), W(256, 2048)),
        "projection-prompt": ("linear", F.linear, X(1, length, 896), W(128, 896), W(128)),
        "gated": ("linear", gated_feed_forward, X(1, 2, 576), W(512, 576), W(512, 576), W(576, 512)),
        "rms_norm": ("mul", rms_norm, X(1, 3, 4096).normal(0, 30), W(4096).normal(1, 0.1)),
        "rotary": ("mul add", _rotated, X(1, 4, 6, 128), X(6).integers(0, 4096), _tables(4096, 128)),
        "grouped_attention": ("matmul", _grouped_attention, X(1, 8, 3, 128), cached, cached, last),
        "decoding": ("linear", _self_attention, X(1, 1, width), X(1).in_turn(*range(40)), *attention),
        "prompt_in_parts": ("linear", _self_attention, X(1, length, width), X(1).in_turn(0, 5, 35, 37), *attention),
        "layer": ("linear", _layer, X(1, 1, width), X(1).in_turn(*range(6)), *rest),
    }
    for name, (subject, function, *operands) in parts.items():
        tags = ["alone"] if subject == "linear" else ["alone", "unquantized"]
        yield case(f"language/{name}", function, *operands, subject=subject, tags=tags, level="full")
    tied = case("language/tied", _tied, tokens, W(_VOCABULARY, 32), subject="linear", level="full", calls=2)
    yield replace(tied, tags=tied.tags - {"unquantized"})  # It has no float input, yet its table can be quantized.
