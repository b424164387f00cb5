"""Whole pretrained models. They are downloaded on first use, so only the full level has them."""

import dataclasses
from collections.abc import Iterator

from edge_cts.conformance.case import Case
from edge_cts.conformance.models.files import model_case

MODELS = {
    "resnet-50": "microsoft/resnet-50",
    "dinov2-small": "facebook/dinov2-small",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "whisper-tiny": "openai/whisper-tiny",
}


def cases() -> Iterator[Case]:
    for name, repository in MODELS.items():
        yield dataclasses.replace(model_case(f"hf:{repository}"), id=f"model/{name}", level="full", core=False)
