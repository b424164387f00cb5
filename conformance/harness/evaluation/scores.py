"""What one sample scores under each metric. Outputs are arrays: for each call, a list of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from edge_cts.conformance.errors import first_line
from edge_cts.conformance.task import IGNORED, Metric, OwnMetric
from edge_cts.reference.judging.expected import Array, masked

Outputs = Sequence[Sequence[Array]]
_BLOCK = 8  # tokens that count as one unit, since neighbours are alike


class Unscorable(Exception):
    """Says why, without naming the sample."""


@dataclass(frozen=True)
class Scores:
    """A mean and a size for each independent unit of a sample: a row of a batch, or a block of tokens."""

    values: Array
    weights: Array
    chance: float = 0.0  # what guessing would score


def scores_of(
    metric: Metric | OwnMetric, outputs: Outputs, floats: Outputs, label: Any, rows: int, real: Array | None
) -> Scores:
    """`real` tells the positions of a padded input from its padding."""
    match metric:
        case Metric.TOP_1:
            return _top_1(outputs[-1][0], floats[-1][0], label, real)
        case Metric.COSINE:
            return _cosine(outputs[-1], floats[-1], rows, real)
        case Metric.PERPLEXITY:
            return _surprise(outputs, label)
        case OwnMetric():
            return _own(metric, outputs, label, rows)


def _top_1(output: Array, exact: Array, label: Any, real: Array | None) -> Scores:
    wanted = None if label is None else _indices(label)
    classes = math.inf
    if exact.dtype.kind == "f":
        axis = _class_axis(exact.shape, wanted)
        output, exact, classes = output.argmax(axis), exact.argmax(axis), exact.shape[axis]
    if wanted is not None and wanted.size != exact.size:
        raise Unscorable(f"it has {wanted.size} labels for {exact.size} answers")
    rows = len(exact) if exact.ndim else 1
    wanted = (exact if wanted is None else wanted).reshape(rows, -1)
    scored = wanted != IGNORED
    if real is not None and real.shape == exact.shape:
        scored &= real.reshape(rows, -1)
    if label is not None:
        _refuse_strays(wanted[scored], classes)
    hits, weights = (scored & (output.reshape(rows, -1) == wanted)).sum(1), scored.sum(1)
    return Scores(hits[weights > 0] / weights[weights > 0], weights[weights > 0], 1 / classes)


def _class_axis(shape: tuple[int, ...], labels: Array | None) -> int:
    """The last, but for the channels of an image. Among a single class, every program would agree."""
    for axis in {0: (), 1: (0,), 4: (1, -1)}.get(len(shape), (-1, 1) if labels is not None else (-1,)):
        if shape[axis] > 1 and (labels is None or labels.size * shape[axis] == math.prod(shape)):
            return axis
    fitting = "" if labels is None else f" for each of its {labels.size} labels"
    raise Unscorable(f"the first output, of shape {list(shape)}, holds no scores of classes{fitting}; define metric()")


def _cosine(outputs: Sequence[Array], floats: Sequence[Array], rows: int, real: Array | None) -> Scores:
    def of(got: Array, exact: Array) -> Array:
        judged, count = np.isfinite(exact) & ~masked(exact), rows if exact.shape[:1] == (rows,) else 1
        if real is not None and exact.shape[:-1] == real.shape:
            judged &= real[..., None]
        ours, theirs = (np.where(judged, each, 0.0).reshape(count, -1) for each in (got, exact))
        norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        alike = (ours == theirs).all(1).astype(float)
        return np.broadcast_to(np.divide((ours * theirs).sum(1), norms, out=alike, where=norms > 0), rows)

    each = [
        of(got, exact) for got, exact in zip(outputs, floats, strict=True) if exact.dtype.kind == "f" and exact.size
    ]
    if not each:
        raise Unscorable("cosine needs an output of floats")
    return Scores(np.min(each, axis=0).clip(-1, 1), np.ones(rows))


def _surprise(outputs: Outputs, label: Any) -> Scores:
    """The cross-entropy of the tokens that should follow."""
    labels = [label] if len(outputs) == 1 else label
    if label is None or not hasattr(labels, "__len__") or len(labels) != len(outputs):
        raise Unscorable("perplexity needs a label: for each call, the tokens that should follow")
    found = []
    for (logits, *_), tokens in zip(outputs, map(_indices, labels), strict=True):
        batch = len(logits) if logits.ndim == 3 else 1
        if logits.dtype.kind != "f" or not logits.ndim or tokens.size % batch or tokens.size > logits[..., 0].size:
            raise Unscorable(f"the first output, of shape {list(logits.shape)}, has no logits for {tokens.size} tokens")
        by_position = logits.reshape(batch, -1, logits.shape[-1])
        last = by_position[:, by_position.shape[1] - tokens.size // batch :].reshape(-1, logits.shape[-1])
        scored = (tokens := tokens.reshape(-1)) != IGNORED
        _refuse_strays(tokens[scored], logits.shape[-1])
        losses = torch.nn.functional.cross_entropy(torch.from_numpy(last), torch.from_numpy(tokens), reduction="none")
        found.append(losses.numpy()[scored])
    each = np.concatenate(found)
    if not np.isfinite(each).all():
        raise Unscorable("a token that follows has no finite logit")
    blocks = [each[start : start + _BLOCK] for start in range(0, len(each), _BLOCK)]
    return Scores(np.array([block.mean() for block in blocks]), np.array([len(block) for block in blocks]))


def _own(metric: OwnMetric, outputs: Outputs, label: Any, rows: int) -> Scores:
    def as_given(call: Sequence[Array]) -> Any:
        tensors = [torch.tensor(each, dtype=torch.float32 if each.dtype.kind == "f" else None) for each in call]
        return tensors[0] if len(tensors) == 1 else tuple(tensors)

    calls = list(map(as_given, outputs))
    try:
        given = metric.score(calls[0] if len(calls) == 1 else calls, label)
        values = torch.as_tensor(given, dtype=torch.float64).detach().reshape(-1).numpy()
    except (Exception, SystemExit) as error:
        raise Unscorable(f"metric() gave no number: {first_line(error)}") from error
    if len(values) not in (1, rows):
        raise Unscorable(f"metric() gave {len(values)} numbers, and must give one, or one for each row of the batch")
    if not np.isfinite(values).all():
        raise Unscorable("metric() gave NaN or infinity")
    return Scores(values, np.full(len(values), rows // len(values)))


def _indices(label: Any) -> Array:
    try:
        numbers = torch.as_tensor(label).double().numpy()
    except (TypeError, ValueError, RuntimeError) as error:
        raise Unscorable("its label is no index of a class; give that, or define metric()") from error
    if (numbers % 1).any():
        raise Unscorable("its label is no whole number; give the index of a class, or define metric()")
    return numbers.astype(np.int64)


def _refuse_strays(labels: Array, classes: float) -> None:
    if (strays := labels[(labels < 0) | (labels >= classes)]).size:
        known = f", and the model has classes 0 to {classes - 1}" if classes < math.inf else ""
        raise Unscorable(f"it has the label {strays[0]}{known}")
