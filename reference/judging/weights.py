"""Tells whether a program's quantized weights are a model's own, rounded. Its outputs may be too alike to tell."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.node import map_arg

from edge_cts.reference.judging.expected import Array
from edge_cts.reference.judging.faults import Fault, FaultKind
from edge_cts.reference.judging.randomness import may_draw
from edge_cts.reference.programs.queries import arguments_of, is_getitem, is_mutating, name_of, operators
from edge_cts.reference.programs.state import placeholders, stored_tensors

_MOST_STEPS = 0.6  # RMS; rounding to the nearest gives 0.29, and never more than 0.5
_OUTLIER_STEPS = 3  # an element counts as no further off, since a quantizer may clip a few
_CORNER = 16  # so much of each axis shows which weight is the nearest


@dataclass(frozen=True)
class Comparison:
    count: int = 0  # of the program's weights that could be read
    own: int = 0  # those that are the model's
    fault: Fault | None = None

    @property
    def all_own(self) -> bool:
        return 0 < self.own == self.count

    def __str__(self) -> str:
        if not self.count:
            return "its weights could not be compared with the model's"
        return f"{self.own} of the {self.count} weights that could be read are the model's"


def compare_weights(quantized: Iterable[tuple[Array, Array]], model: ExportedProgram) -> Comparison:
    """Each is its levels and their steps, with the axes in any order. One of a shape that the model lacks is let be."""
    weights = iter(quantized)
    if (first := next(weights, None)) is None:
        return Comparison()
    by_sizes = defaultdict(list)
    for name, tensor in _operands(model):
        by_sizes[tuple(sorted(tensor.squeeze().shape))].append((name, tensor.squeeze()))
    folds = any("batch_norm" in op for op in operators(model.graph_module))
    count, own, foreign = 0, 0, []
    for levels, steps in itertools.chain([first], weights):
        count += 1
        levels, steps = levels.squeeze(), np.broadcast_to(steps, levels.shape).squeeze()
        candidates = [
            (name, tensor.permute(order))
            for name, tensor in by_sizes[tuple(sorted(levels.shape))]
            for order in itertools.permutations(range(levels.ndim))
            if tuple(tensor.shape[axis] for axis in order) == levels.shape
        ]
        corner = (slice(_CORNER),) * levels.ndim
        near = [
            (_steps_off(levels[corner], steps[corner], each[corner], folds), name, each) for name, each in candidates
        ]
        near.sort(key=lambda each: each[0])
        if any(_steps_off(levels, steps, each, folds) <= _MOST_STEPS for off, _, each in near if off < 2 * _MOST_STEPS):
            own += 1
        elif near:
            foreign.append(near[0][1])
    if not foreign:
        return Comparison(count, own)
    message = (
        f"the program was made from other weights: {len(foreign)} of the {count} in it are not the model's,"
        f" rounded; one is in the place of {foreign[0]}\n"
        "If your quantizer changes weights, as training or smoothing does, give its quantized graph as the model."
    )
    return Comparison(count, own, Fault(FaultKind.VALUES, message))


def _steps_off(levels: Array, steps: Array, weight: torch.Tensor, folds: bool) -> float:
    """A batch norm that was folded in has scaled each output channel, whichever axis those are on."""
    with np.errstate(all="ignore"):
        wanted = np.nan_to_num(weight.float().numpy() / steps.astype(np.float32))
        residuals = [levels - wanted]
        for axis in range(levels.ndim) if folds else ():
            others = tuple(each for each in range(levels.ndim) if each != axis)
            wide = wanted.astype(np.float64)
            factors = (levels * wide).sum(others, keepdims=True) / np.square(wide).sum(others, keepdims=True)
            residuals.append(levels - np.nan_to_num(factors) * wide)
    return min(float(np.sqrt(np.square(each.clip(-_OUTLIER_STEPS, _OUTLIER_STEPS)).mean())) for each in residuals)


@torch.no_grad()
def _operands(model: ExportedProgram) -> Iterator[tuple[str, torch.Tensor]]:
    """The constants as its layers get them: a weight may first be masked, normalized or dequantized."""
    values: dict[Node, Any] = dict(stored_tensors(model))
    names = {node: str(spec.target) for node, spec in placeholders(model).items()}
    for node in model.graph.nodes:
        sources = node.all_input_nodes
        pure = is_getitem(node) or (name_of(node) and not (is_mutating(node) or may_draw(node)))
        if pure and all(source in values for source in sources):
            values[node] = node.target(*map_arg(node.args, values.get), **map_arg(node.kwargs, values.get))
            names[node] = names[sources[0]] if sources else node.name
            continue
        for source in sources:
            if isinstance(tensor := values.get(source), torch.Tensor) and tensor.is_floating_point():
                yield names.get(source, source.name), tensor.detach()
                if name_of(node).startswith("conv_transpose") and tensor.dim() > 2:
                    yield names.get(source, source.name), _by_output(tensor.detach(), arguments_of(node)["groups"])


def _by_output(weight: torch.Tensor, groups: int) -> torch.Tensor:
    """A transposed convolution's weight, with all its output channels on the first axis."""
    return weight.reshape(groups, -1, *weight.shape[1:]).transpose(1, 2).flatten(0, 1)
