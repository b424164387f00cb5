"""A pretrained model from Hugging Face, with seeded inputs of the kind that it takes."""

from typing import Any

import numpy as np
import torch

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.operands import Operand, X

_TOKENS = 32
_AUDIO_SAMPLES = 16000


def load_pretrained(name: str, given: Given, rng: np.random.Generator) -> Model:
    try:
        import transformers
    except ImportError as error:
        raise UsageError(f"hf:{name} needs transformers: pip install 'edge-cts[models]'") from error
    try:
        config = transformers.AutoConfig.from_pretrained(name)
        # With the head that it was published with, if that is one whose output is logits.
        published = (config.architectures or [""])[0]
        has_logits = published.endswith(("Classification", "LMHeadModel", "CausalLM", "CTC"))
        loader = getattr(transformers, published, transformers.AutoModel) if has_logits else transformers.AutoModel
        model = loader.from_pretrained(name, dtype=torch.float32)
    except Exception as error:
        raise UsageError(f"hf:{name}: cannot load it: {first_line(error)}") from error
    if config.is_encoder_decoder:
        model = model.get_encoder()
    operand = _input(name, model.main_input_name, config)
    return Model(_FirstOutput(model).eval(), [(operand.tensor(rng),) for _ in range(2)])


def _input(name: str, kind: str, config: Any) -> Operand:
    match kind:
        case "input_ids":
            return X(1, min(_TOKENS, getattr(config, "max_position_embeddings", _TOKENS))).integers(
                0, config.vocab_size
            )
        case "pixel_values":
            size = getattr(config, "image_size", 224)
            height, width = (size, size) if isinstance(size, int) else size
            return X(1, getattr(config, "num_channels", 3), height, width)
        case "input_values":
            return X(1, _AUDIO_SAMPLES)
        case "input_features" if hasattr(config, "num_mel_bins"):
            return X(1, config.num_mel_bins, 2 * config.max_source_positions)
    raise UsageError(f"hf:{name}: cannot make up its input, {kind}; write a Python model file with build()")


class _FirstOutput(torch.nn.Module):
    """The logits or the last hidden state."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        model.config.use_cache = False
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.model(x)[0]
        return output
