"""Recognizing bilinear upsampling.

The rule
    Picking rows and columns of an image by constant indices, weighting them by constants and adding them up is a linear
    map, the same for every channel. Two linear maps that agree on a random image are equal. So such a region is run on
    one, and if bilinear upsampling gives the same, it takes the region's place. Its form does not matter.

    The scale is read from the region too, from where it samples a ramp. The sizes do not give it: a scale of 1.7
    makes 8 rows of 5, and samples other points than a scale of 8/5 does.

When it applies
    To floating-point images of rank 4, of fixed height and width.

What it preserves
    Every result, up to the rounding of the sampling points in float32.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.programs.running import as_declared
from edge_cts.reference.transforms.nodes import arguments, aten, calls, operand, rank, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

_PICKS = "index _unsafe_index index_select"
_COPIES = "clone contiguous to _to_copy"


@transformation
def recognize_bilinear(rewriter: Rewriter) -> None:
    for result in rewriter.visit("add", backwards=True):
        if not is_tensor(result) or rank(result) != 4 or not traced(result).is_floating_point():
            continue
        for image in _images_behind(rewriter, result):
            shapes = (*traced(image).shape[2:], *traced(result).shape[2:])
            if not all(isinstance(size, int) and size > 0 for size in shapes):
                continue
            if settings := _upsampling_like(partial(_run_region, rewriter, image, result), traced(image).shape[2:]):
                rewriter.replace(result, rewriter.call(aten.upsample_bilinear2d.default, image, *settings))
                rewriter.drop_unused()
                break


def _images_behind(rewriter: Rewriter, result: Node) -> list[Node]:
    """The tensors that are picked from, and of which the result is a linear map. The farthest comes first."""
    images, pending = [], {result}
    while pending:
        node = max(pending)  # the latest in the graph
        pending.remove(node)
        if not pending and any(calls(user, _PICKS) for user in node.users) and node is not result:
            images.append(node)
        if not (sources := _linear_in(rewriter, node)):
            break
        pending.update(sources)
    return images[::-1]


def _linear_in(rewriter: Rewriter, node: Node) -> list[Node]:
    """The operands in which the node is linear, if it treats every channel alike."""
    if not calls(node, f"add sub mul {_COPIES} {_PICKS}"):
        return []
    variable = [x for x in node.all_input_nodes if rewriter.value(x) is None]
    if not all(is_tensor(x) and rank(x) == 4 and traced(x).dtype == traced(node).dtype for x in variable):
        return []
    given = arguments(node)
    if calls(node, "add sub"):
        is_linear = given["self"] in variable and given["other"] in variable
    elif calls(node, "mul"):
        weights: list[Any] = [x for x in node.args if x not in variable]
        is_linear = len(weights) == 1 and (not is_tensor(weights[0]) or traced(weights[0]).shape[:-2].numel() == 1)
    elif calls(node, "index_select"):
        is_linear = variable == [operand(node)] and given["dim"] % 4 >= 2
    else:
        is_linear = variable == [operand(node)] and list(given.get("indices", [None, None])[:2]) == [None, None]
    return variable if is_linear and rank(node) == 4 else []


def _run_region(rewriter: Rewriter, image: Node, result: Node, probe: torch.Tensor) -> Any:
    known: dict[Node, Any] = {image: probe}

    def evaluate(node: Node) -> Any:
        if node not in known and (constant := rewriter.value(node)) is not None:
            return constant
        if node not in known:
            known[node] = evaluate(operand(node)) if calls(node, _COPIES) else as_declared(node, evaluate)
        return known[node]

    return evaluate(result)


def _upsampling_like(region: Callable[[torch.Tensor], torch.Tensor], sizes: torch.Size) -> tuple[Any, ...] | None:
    """The arguments with which upsample_bilinear2d is this map, if any."""
    probe = torch.from_numpy(np.random.default_rng(0).random((1, 1, *sizes)))
    wanted = region(probe)
    tolerance = 4 * max(sizes) * torch.finfo(torch.float32).eps  # A sampling point is as large as the image.
    scales = [(None, _scale(region, sizes, axis)) for axis in (0, 1)]
    for rest in [(True, None, None), *itertools.product([False], *scales)]:
        settings = (list(wanted.shape[2:]), *rest)
        if (aten.upsample_bilinear2d.default(probe, *settings) - wanted).abs().max() <= tolerance:
            return settings
    return None


def _scale(region: Callable[[torch.Tensor], torch.Tensor], sizes: torch.Size, axis: int) -> float | None:
    """Output i samples the point (i + 1/2) / scale - 1/2, unless that is outside the image."""
    ramp = torch.meshgrid(*(torch.arange(size, dtype=torch.float64) for size in sizes), indexing="ij")[axis]
    points = region(ramp[None, None])[0, 0].select(1 - axis, 0).tolist()
    inside = [(i + 0.5) / (point + 0.5) for i, point in enumerate(points) if 1e-3 < point < sizes[axis] - 1 - 1e-3]
    return inside[-1] if inside else None
