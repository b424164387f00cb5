"""Producers and consumers in pairs and triples, above all where a backend fuses or changes layout."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.inputs import FORMS
from edge_cts.conformance.catalogue.layers import LAYERS, Shape, shape_after
from edge_cts.conformance.operands import X, case

_IMAGE, _SEQUENCE, _ROWS = (2, 4, 5, 6), (2, 4, 7), (5, 4)
_PRODUCERS = """
    conv grouped_deconv linear matmul batch_norm relu clamp prelu max_pool global_pool upsample pad permute reshape
    channel_slice channel_cat add_row channels_last
"""
_FUSING = "conv pointwise depthwise deconv linear add_row scale_channels sub_scalar divide avg_pool max_pool"
_FUSED = "batch_norm plain_batch_norm relu hardtanh relu6 clamp"
_PADDED = "strided_conv pointwise depthwise deconv max_pool avg_pool"
_SENSITIVE = "conv softmax channel_cat slice add_row reshape linear"  # to the layout that they are handed


def chain(names: Sequence[str], shape: Shape = _IMAGE, form: str = "contiguous", core: bool = False) -> Iterator[Case]:
    """The case, if each layer can take what the one before it gives."""
    weights, current = [], shape
    for name in names:
        if (following := shape_after(name, current)) is None:
            return
        weights.append(list(LAYERS[name].weights(current)))
        current = following

    def run(x: Tensor, weights: list[list[Tensor]]) -> Tensor:
        for name, own in zip(names, weights, strict=True):
            x = LAYERS[name].function(x, *own)
        return x

    rank = "" if shape == _IMAGE or len(names) == 1 else f"-rank{len(shape)}"
    variant = "" if form == "contiguous" else f"-{form}"
    made = case(f"chain/{'+'.join(names)}{rank}{variant}", run, FORMS[form](X(*shape)), weights)
    yield dataclasses.replace(made, core=core)


def _standard() -> Iterator[Case]:
    for name in LAYERS:
        yield from chain([name], _SEQUENCE if name == "conv1d" else _IMAGE)
        yield from chain(["conv", name], core=True)
    for pair in itertools.product(_FUSING.split(), _FUSED.split()):
        yield from chain(pair, core=pair[1] in ("batch_norm", "relu"))
    for pair in itertools.product(("pad", "value_pad", "channel_pad"), _PADDED.split()):
        yield from chain(pair, core=pair[1] == "strided_conv")
    for first, second in itertools.product(("relu", "hardtanh", "relu6", "batch_norm"), repeat=2):
        yield from chain(["conv", first, second], core=second == "relu")
        yield from chain(["linear", first, second], _ROWS)
    for pair in itertools.product(_PRODUCERS.split(), (*_SENSITIVE.split(), "batch_norm")):
        yield from chain(pair, core=pair[1] == "conv")
    for name in LAYERS:
        yield from chain(["conv", name, "conv"])
        yield from chain(["conv", name], form="channels_last")
        yield from chain(["conv1d", name], _SEQUENCE, core=name in _FUSED.split())
        yield from chain(["square_linear", name], _SEQUENCE)
        yield from chain(["linear", name], _ROWS, core=name in _FUSED.split())
    for name in _SENSITIVE.split():
        yield from chain(["conv", name], form="dynamic1")
        yield from chain(["conv", "global_pool", name], form="channels_last")
        yield from chain(["conv", "flatten", name])
        yield from chain(["conv1d", "unsqueeze", name], _SEQUENCE)
    for name in ("relu", "max_pool", "softmax", "channel_cat", "pad", "global_pool", "batch_norm"):
        yield from chain(["conv", name], form="dynamic2")


def _remaining() -> Iterator[Case]:
    for name in LAYERS:
        yield from chain(["conv", "relu", name])
        yield from chain([name, "conv1d"], _SEQUENCE)
        for producer in _PRODUCERS.split():
            yield from chain([producer, name])


def cases() -> Iterator[Case]:
    found: dict[str, Case] = {}
    for each in (*_standard(), *(dataclasses.replace(each, level="full") for each in _remaining())):
        found.setdefault(each.id, each)
    yield from found.values()
