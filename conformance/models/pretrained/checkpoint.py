"""The files of a Hugging Face model, at one revision. No code is ever taken from them."""

import contextlib
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.models.pretrained.backbones import use_own_resnet

_NO_WEIGHT = re.compile(r"(num_batches_tracked|position_ids|inv_freq|masked_bias|attn\.bias)$")
_NAMED = 3


@dataclass(frozen=True)
class Loaded:
    model: Any
    missing: list[str]  # weights that the files lack, and that transformers has made up
    left_out: list[str]


class Checkpoint:
    """`name` is a folder, NAME or NAME@REVISION. Its errors do not repeat that."""

    def __init__(self, name: str, reads_data: bool) -> None:
        self._reads_data = reads_data
        self._where, self._revision = _split(name)
        transformers.logging.disable_progress_bar()  # It would be quoted in a failure's record.

    @cached_property
    def config(self) -> Any:
        with _loading("it"):
            stated, _ = transformers.PreTrainedConfig.get_config_dict(self._where, revision=self._revision)
        if not stated:
            raise UsageError("it has no config.json, so it is no model of transformers")
        if stated.get("auto_map") and not _class_named(stated.get("architectures")):
            raise UsageError("it needs code of its own, which hf: never runs; write a Python model file with build()")
        config = self._load(transformers.AutoConfig, "it")
        # Any other is for a GPU, or is code from the Hub.
        if config._attn_implementation not in (None, "eager", "sdpa"):
            config._attn_implementation = None
        return config

    def model(self) -> Loaded:
        """In float32, as the class that it was published as."""
        published = _class_named(self.config.architectures)
        loader = published or transformers.AutoModel
        renamed = use_own_resnet(self.config)
        model, found = self._weights(loader, key_mapping=renamed)
        optional = "add_pooling_layer" in inspect.signature(type(model)).parameters
        if optional and any(key.startswith("pooler.") for key in found["missing_keys"]):
            model, found = self._weights(loader, key_mapping=renamed, add_pooling_layer=False)  # It was saved so.
        if misfits := [key for key, *_ in found["mismatched_keys"]]:
            raise UsageError(f"its config.json does not fit the shapes of its weights {listed(misfits)}")
        left_out = self._later_modules()
        if unused := [key for key in found["unexpected_keys"] if not _NO_WEIGHT.search(key)]:
            owners = (".".join(key.split(".")[:-1][:2]) or key for key in unused)
            left_out.append(f"the weights {listed(owners)}, which {type(model).__name__} does not use")
        if self.config.architectures and not published:
            left_out.append(f"what {self.config.architectures[0]} adds to {type(model).__name__}")
        return Loaded(model.eval(), sorted(found["missing_keys"]), left_out)

    @cached_property
    def tokenizer(self) -> Any:
        """None if it has none, for which transformers makes up one without words."""
        if not self._has("tokenizer_config.json", "tokenizer.json", "vocab.txt", "vocab.json", "spiece.model"):
            return None
        return self._load(transformers.AutoTokenizer, "its tokenizer")

    @cached_property
    def image_processor(self) -> Any:
        try:
            return self._load(AutoImageProcessor, "its image processor") if self._has_processor else None
        except UsageError:
            if self._reads_data:
                raise
            return None  # Some need torchvision, and noise needs only the size that the config states.

    @cached_property
    def feature_extractor(self) -> Any:
        return self._load(transformers.AutoFeatureExtractor, "its feature extractor") if self._has_processor else None

    @property
    def _has_processor(self) -> bool:
        return self._has("preprocessor_config.json", "processor_config.json")

    def _weights(self, loader: Any, **options: Any) -> Any:
        # With the report, a weight that is missing or does not fit can be named.
        options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}
        return self._load(loader, "it", config=self.config, dtype=torch.float32, use_kernels=False, **options)

    def _later_modules(self) -> list[str]:
        """Those that sentence-transformers runs after the model."""
        if not (path := self._file("modules.json")):
            return []
        with _loading("its modules.json"):
            names = [each["type"].rpartition(".")[2] for each in json.loads(Path(path).read_bytes())[1:]]
        return [f"sentence-transformers' {' and '.join(names)}"] if names else []

    def _load(self, loader: Any, what: str, **options: Any) -> Any:
        with _loading(what):
            return loader.from_pretrained(self._where, revision=self._revision, trust_remote_code=False, **options)

    def _has(self, *names: str) -> bool:
        return any(map(self._file, names))

    def _file(self, name: str) -> str | None:
        with _loading(f"its {name}"):
            path: str | None = transformers.utils.cached_file(
                self._where, name, revision=self._revision, _raise_exceptions_for_missing_entries=False
            )
        return path


def listed(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    return ", ".join(distinct[:_NAMED]) + (f" and {len(distinct) - _NAMED} more" if distinct[_NAMED:] else "")


def _split(name: str) -> tuple[str, str | None]:
    if name and (folder := Path(name).expanduser()).is_dir():
        return str(folder), None
    where, pinned, revision = name.partition("@")
    if pinned and where and Path(name.rpartition("@")[0]).expanduser().is_dir():
        raise UsageError("a folder has no revisions")
    if name.startswith((".", "/", "~")) or Path(name).is_file():
        raise UsageError("no such folder")
    if not where or (pinned and not revision):
        raise UsageError("it must be hf:NAME, hf:NAME@REVISION or hf:FOLDER")
    return where, revision or None


def _class_named(architectures: list[str] | None) -> Any:
    return getattr(transformers, architectures[0], None) if architectures else None


@contextlib.contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, ImportError) and (needed := re.search(r"requires the (\w+) library", str(error))):
            raise UsageError(f"{what} needs the package {needed[1]}, which is not installed") from error
        raise UsageError(f"cannot load {what}: {first_line(error)}") from error
