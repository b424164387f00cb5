"""Whole pretrained models. They are downloaded on first use, so only the full level has them."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.models.files import model_case
from edge_cts.conformance.models.pretrained.whole_output import WholeOutput, whole_output

MODELS = {
    "resnet-50": "microsoft/resnet-50",
    "dinov2-small": "facebook/dinov2-small",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "whisper-tiny": "openai/whisper-tiny",
}


def pretrained_case(name: str, id: str) -> Case:
    """Without an attention mask: a quantizer may fail on how transformers widens one, before any kernel runs."""
    case = model_case(f"hf:{MODELS[name]}")

    def build(rng: np.random.Generator) -> Model:
        model = case.build(rng)
        if not isinstance(module := model.module, WholeOutput):
            return model
        kept = [at for at, each in enumerate(module.names) if each != "attention_mask"]
        inputs = [tuple(call[at] for at in kept) for call in model.inputs]
        module = whole_output(module.model, [module.names[at] for at in kept])
        return dataclasses.replace(model, module=module, inputs=inputs, left_out="")

    return dataclasses.replace(case, id=id, build=build, level="full")


def cases() -> Iterator[Case]:
    for name in MODELS:
        yield dataclasses.replace(pretrained_case(name, f"model/{name}"), core=False)
