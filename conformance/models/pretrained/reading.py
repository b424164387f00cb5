"""Makes a model of a checkpoint: a decoder as it is deployed, and any other with all its inputs and outputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.models.data.attaching import Preprocessing
from edge_cts.conformance.models.decoders import NoStaticCache, is_decoder, load_decoder
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.models.pretrained.checkpoint import Checkpoint, Loaded, listed
from edge_cts.conformance.models.pretrained.examples import Examples, candidates, not_given
from edge_cts.conformance.models.pretrained.text import Inputs, reads_prose
from edge_cts.conformance.models.pretrained.whole_output import WholeOutput, whole_output
from edge_cts.conformance.task import Call, Metric

_CHOOSING = "Classification", "ClassificationWithTeacher", "MaskedLM", "MultipleChoice", "CTC"


@dataclass(frozen=True)
class Read:
    model: Model
    preprocessing: Preprocessing | None = None  # None for a decoder, which has its data already
    mask: int | None = None  # for `Task.mask`


def read_checkpoint(name: str, given: Given, rng: np.random.Generator) -> Read:
    checkpoint = Checkpoint(name, reads_data=given.data is not None)
    loaded = checkpoint.model()
    model, left_out = loaded.model, list(loaded.left_out)
    if is_decoder(checkpoint.config):
        if loaded.missing:
            _refuse_made_up_weights(loaded, lambda: model(input_ids=torch.ones(1, 2, dtype=torch.int64)))
        try:
            if not reads_prose(checkpoint.tokenizer):
                raise NoStaticCache("it has no tokenizer for a prompt of prose")
            decoder = load_decoder(model, checkpoint.tokenizer, given)
            return Read(_saying(decoder, [*left_out, *_inputs_left_out(model, ["input_ids"])]))
        except NoStaticCache as error:
            left_out.append(f"its cache: {error}")
    elif model.can_generate():
        left_out.append("its cache: the decoder reads all its tokens in one call")
    examples, module, outputs = _first_that_runs(model, candidates(model, checkpoint, given.data, rng))
    calls = [tuple(inputs.values()) for inputs in examples.calls]
    _refuse_made_up_weights(loaded, lambda: [module(*call) for call in calls])
    left_out += _inputs_left_out(model, module.names)
    mask = module.names.index("attention_mask") if "attention_mask" in module.names else None
    return Read(_saying(Model(module, calls), left_out), _preprocessing(model, examples, outputs[0]), mask)


@torch.no_grad()
def _first_that_runs(model: Any, tried: Iterable[Examples]) -> tuple[Examples, WholeOutput, Sequence[Tensor]]:
    why = ""
    try:
        for examples in tried:
            names = tuple(examples.calls[0])
            module = whole_output(model, names)
            try:
                outputs = module(*(each.clone() for each in examples.calls[0].values()))
                _require_use_beside_text(module, examples, outputs)
                return examples, module, outputs
            except MemoryError:
                raise
            except Exception as error:
                why = why or f"given {', '.join(names)}, it raises {first_line(error)}"
    except (ValueError, TypeError, KeyError, AttributeError, NotImplementedError) as error:
        why = f"cannot make up its inputs: {first_line(error)}"
    raise UsageError(f"{why}; write a Python model file with build()")


def _require_use_beside_text(module: WholeOutput, examples: Examples, outputs: Sequence[Tensor]) -> None:
    """A model may drop an image or a sound for which its text holds no place. That part would pass unseen."""
    first, second = examples.calls
    for name in {"pixel_values", "input_features", "input_values"} & first.keys() if "input_ids" in first else ():
        if all(map(torch.equal, module(*(first | {name: second[name]}).values()), outputs)):
            raise ValueError(f"{name} changes no output")


class _Reads(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tensors: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.tensors.update(map(id, tree_leaves([args, kwargs])))
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def _refuse_made_up_weights(loaded: Loaded, run: Callable[[], object]) -> None:
    """Published files often lack a weight that only training reads."""
    if not loaded.missing:
        return
    held = loaded.model.state_dict(keep_vars=True)
    with _Reads() as reads:
        run()
    if read := [name for name in loaded.missing if name not in held or id(held[name]) in reads.tensors]:
        raise UsageError(f"its files lack the weights {listed(read)}, which {type(loaded.model).__name__} needs")
    for name in loaded.missing:
        held[name].zero_()  # so that it is the same model in every process


def _inputs_left_out(model: Any, given: Sequence[str]) -> list[str]:
    names = not_given(model, given)
    return [f"its input{'s' * (len(names) > 1)} {', '.join(names)}"] if names else []


def _saying(model: Model, left_out: Sequence[str]) -> Model:
    return replace(model, left_out="; ".join(filter(None, [model.left_out, *left_out])))


def _preprocessing(model: Any, examples: Examples, first_output: Tensor) -> Preprocessing:
    def as_call(read: Callable[[Any], Inputs] | None) -> Callable[[Any], Call] | None:
        """The inputs that an item does not give stay those of the example."""
        return (lambda item: tuple((examples.calls[0] | read(item)).values())) if read else None

    config, kind = model.config, type(model).__name__
    # Of one score, or of scores that do not compete, the highest says nothing.
    competing = getattr(config, "problem_type", None) in (None, "single_label_classification")
    chooses = (kind.endswith(_CHOOSING) or model.can_generate()) and competing and first_output.shape[-1] > 1
    labels = [*(config.label2id or {}).items(), *((label, at) for at, label in (config.id2label or {}).items())]
    classes = {label: int(index) for label, index in labels}
    return Preprocessing(
        image=as_call(examples.of_image),
        text=as_call(examples.of_line),
        classes=classes if "Classification" in kind else None,
        metric=Metric.TOP_1 if chooses and ("Classification" in kind or not examples.of_image) else Metric.COSINE,
    )
