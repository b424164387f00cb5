"""A language model as it is deployed: with a static cache, it reads a prompt and then one token in each call."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.models import prose
from edge_cts.conformance.models.data.attaching import Preprocessing, with_data
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.task import Metric, Sample, Task

CACHE_LENGTH = 128  # the default of ExecuTorch's own export of language models
DECODE_STEPS = 16
_LONGEST_PROMPT = 64
_SAME_LOGITS = 1e-3  # of the largest


class NoStaticCache(Exception):
    """A decoder that cannot be run with a static cache of keys and values. It says why."""


def is_decoder(config: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    causal = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    return not config.is_encoder_decoder and causal in (config.architectures or ())


def load_decoder(model: Any, tokenizer: Any, given: Given) -> Model:
    """`model` is a causal language model of transformers, in float32."""
    from edge_cts.conformance.models.cached_decoder import CachedDecoder

    config = model.eval().config.get_text_config()
    # Within its window, a sliding layer is like any other.
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "sliding_window"))
    length = min([CACHE_LENGTH, *(limit for limit in limits if limit and limit > 0)])
    if length < DECODE_STEPS + 2:
        raise NoStaticCache(f"it attends to {length} tokens, too few for a prompt and {DECODE_STEPS} steps")
    prompt = tokenizer(prose.PROMPT)["input_ids"][: min(_LONGEST_PROMPT, length - DECODE_STEPS)]
    if len(prompt) < 2 or max(prompt) >= config.vocab_size:
        raise UsageError("its tokenizer is missing, or is that of another model")
    try:
        module = CachedDecoder(model, length).eval()
        calls = _generation(module, prompt)
    except (ValueError, TypeError, RuntimeError, IndexError, AttributeError) as error:
        raise NoStaticCache(first_line(error)) from error
    tokens = torch.export.Dim("tokens", min=1, max=length)
    windows = partial(_windows, tokenizer, prompt[:1] if prompt[0] == tokenizer.bos_token_id else [], length)
    task = Task(partial(windows, [prose.HELD_OUT]), "the suite's own prose", Metric.PERPLEXITY, overwrites_state=True)
    built = Model(module, calls, ({1: tokens}, {0: tokens}), task=task, prompt_tokens=len(prompt))
    return with_data(built, given, "the decoder", Preprocessing(running_text=windows, metric=Metric.PERPLEXITY))


def _windows(tokenizer: Any, start: list[int], length: int, lines: Iterable[str]) -> Iterator[Sample]:
    """Each fills the cache in one call, after the tokens of `start`. Every token but the first is predicted once."""
    tokens = (token for line in lines for token in tokenizer(line, add_special_tokens=False, verbose=False).input_ids)
    last = list(islice(tokens, 1))
    while following := list(islice(tokens, length - len(start))):
        yield Sample([_call([*start, *last, *following[:-1]])], torch.tensor(following))
        last = following[-1:]


def _call(tokens: list[int], start: int = 0) -> tuple[Tensor, Tensor]:
    return torch.tensor([tokens]), torch.arange(start, start + len(tokens))


@torch.no_grad()
def _generation(module: Any, prompt: list[int]) -> list[tuple[Tensor, Tensor]]:
    """The calls in which the float model continues the prompt with its likeliest tokens. The cache is left empty."""
    calls = [_call(prompt)]
    logits = [module(*calls[0])]
    for step in range(DECODE_STEPS):
        calls.append(_call([int(logits[-1][0, -1].argmax())], len(prompt) + step))
        logits.append(module(*calls[-1]))
    for buffer in module.caches.buffers():
        buffer.zero_()
    # Or else the verdict would be of some other model than the user's.
    uncached = module.model(input_ids=torch.cat([tokens for tokens, _ in calls], 1), use_cache=False).logits
    if not (torch.cat(logits, 1) - uncached).abs().max() <= _SAME_LOGITS * uncached.abs().max():
        raise ValueError("it gives other logits with a static cache than without")
    return calls
