"""A model's inputs of text: prose through its own tokenizer, or else random tokens."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edge_cts.conformance.models import prose

Inputs = dict[str, Tensor]

FILLED = 0.75, 0.5  # how much of each example is no padding
_DISTINCT = 12  # tokens, with fewer of which a tokenizer does not read prose: it may be one of proteins
_PASSAGE = 128  # words
_CHOICES = 2
_PAGE = 1000  # the coordinates of a word's box are below this


class Text:
    """`takes` holds the parameters of the model's forward()."""

    def __init__(self, model: Any, tokenizer: Any, takes: Collection[str], length: int) -> None:
        self._tokenizer, self._takes = tokenizer, takes
        self._config = _text_config(model.config)
        self._choices = type(model).__name__.endswith("MultipleChoice")
        self._asks = type(model).__name__.endswith("QuestionAnswering")
        self._length = length

    def examples(self, rng: np.random.Generator) -> list[Inputs]:
        def example(filled: float) -> Inputs:
            count = max(round(self._length * filled), 2)
            rows = [self._example(count, rng) for _ in range(_CHOICES if self._choices else 1)]
            return {name: torch.stack([row[name] for row in rows], 1) for name in rows[0]} if self._choices else rows[0]

        return [example(filled) for filled in (FILLED if "attention_mask" in self._takes else (1, 1))]

    @property
    def reads_lines(self) -> bool:
        return self._tokenizer is not None and not self._choices and "bbox" not in self._takes

    def of_line(self, line: str) -> Inputs:
        """A tab divides a pair, such as a question and its context."""
        return self._padded(self._tokenizer(*line.split("\t", 1), truncation=True, max_length=self._length))

    def _example(self, count: int, rng: np.random.Generator) -> Inputs:
        # A tokenizer of pages takes words with their boxes.
        if "bbox" not in self._takes and reads_prose(self._tokenizer):
            paired = self._asks or "token_type_ids" in self._tokenizer.model_input_names
            passages = [_passage(rng) for _ in range(1 + paired)]
            return self._padded(self._tokenizer(*passages, truncation=True, max_length=count))
        tokens = _random_tokens(self._config, count, rng)
        ends = _token(self._config, "bos"), _token(self._config, "eos")
        for at, end in zip((0, -1), ends, strict=True):
            tokens[at] = tokens[at] if end is None else end
        inputs = self._padded({"input_ids": tokens, "token_type_ids": [int(2 * at >= count) for at in range(count)]})
        if "bbox" in self._takes:
            corners = np.sort(rng.integers(0, _PAGE, (1, self._length, 2, 2)), axis=2)
            inputs["bbox"] = torch.from_numpy(corners).flatten(2)
        return inputs

    def _padded(self, encoded: Any) -> Inputs:
        tokens = encoded["input_ids"]
        pads = getattr(self._tokenizer, "pad_token_id", None), _token(self._config, "pad")
        rows = {"input_ids": (tokens, next((each for each in pads if each is not None), 0))}
        rows["attention_mask"] = [1] * len(tokens), 0
        types = getattr(self._config, "type_vocab_size", None)
        if isinstance(types, int) and types > 1 and "token_type_ids" in encoded:
            rows["token_type_ids"] = encoded["token_type_ids"], 0

        def padded(row: list[int], filler: int) -> Tensor:
            padding = [filler] * (self._length - len(row))
            on_left = getattr(self._tokenizer, "padding_side", "right") == "left"
            return torch.tensor([[*padding, *row] if on_left else [*row, *padding]])

        return {name: padded(*row) for name, row in rows.items() if name in self._takes}


def fitting_length(model: Any, tokenizer: Any, wanted: int) -> int:
    positions = getattr(_text_config(model.config), "max_position_embeddings", None) or 0
    limits = positions - 2, getattr(tokenizer, "model_max_length", 0)  # Some count their positions from 2.
    return min([wanted, *(limit for limit in limits if limit > 0)])


def decoder_tokens(model: Any, tokenizer: Any, length: int, rng: np.random.Generator) -> Tensor:
    """What the decoder of an encoder-decoder has written so far."""
    config = model.config.get_text_config(decoder=True)
    starts = _token(model.config, "decoder_start"), *(_token(config, name) for name in ("decoder_start", "bos", "pad"))
    if reads_prose(tokenizer):
        tokens = tokenizer(_passage(rng), add_special_tokens=False)["input_ids"]
    else:
        tokens = _random_tokens(config, length, rng)
    return torch.tensor([[next((each for each in starts if each is not None), 0), *tokens][:length]])


def reads_prose(tokenizer: Any) -> bool:
    if tokenizer is None:
        return False
    return len(set(tokenizer.convert_tokens_to_ids(tokenizer.tokenize(prose.PROMPT)))) >= _DISTINCT


def _text_config(config: Any) -> Any:
    return getattr(config, "encoder", None) if config.model_type == "encoder-decoder" else config.get_text_config()


def _passage(rng: np.random.Generator) -> str:
    words = prose.HELD_OUT.split()
    starts = [at + 1 for at, word in enumerate(words[:-_PASSAGE]) if word.endswith(".")]
    return " ".join(words[rng.choice(starts) :][:_PASSAGE])


def _token(config: Any, role: str) -> int | None:
    stated = getattr(config, f"{role}_token_id", None)
    token = stated[0] if isinstance(stated, list) and stated else stated
    return token if isinstance(token, int) and 0 <= token < getattr(config, "vocab_size", token + 1) else None


def _random_tokens(config: Any, count: int, rng: np.random.Generator) -> list[int]:
    special = [token for role in ("bos", "eos", "pad", "sep", "image") if (token := _token(config, role)) is not None]
    tokens: list[int] = rng.choice(np.setdiff1d(np.arange(config.vocab_size), special), count).tolist()
    return tokens
