"""Ops that read an image between its pixels. Its channels come last."""

import numpy as np
import torch

from edge_cts.reference.emitted import windows
from edge_cts.reference.emitted.errors import NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, Op
from edge_cts.reference.emitted.interpreter import Definition

HALF_PIXEL, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC = range(4)  # transformation modes of Resize
LINEAR, CUBIC = 1, 2  # its interpolation modes
_GRID_MODES, _GRID_PADDINGS = ("bilinear", "nearest"), ("zeros", "border", "reflection")


def _sampling(op: Op) -> tuple[bool, bool]:
    return bool(op.params.get("align_corners")), bool(op.params.get("half_pixel_centers"))


def _resize_bilinear(op: Op, x: Array) -> list[Array]:
    return [windows.resize_linear(x, op.outputs[0].shape[1:-1], *_sampling(op))]


def _resize_nearest(op: Op, x: Array) -> list[Array]:
    require(x.ndim == len(op.outputs[0].shape) == 4, f"it cannot resize an input of rank {x.ndim}")
    for axis in (1, 2):
        positions = windows.source_positions(x.shape[axis], op.outputs[0].shape[axis], *_sampling(op))
        x = x.take((positions + any(_sampling(op)) / 2).astype(int).clip(0, x.shape[axis] - 1), axis)
    return [x]


def _resize(op: Op, x: Array) -> list[Array]:
    """Each pixel is a weighted sum of its neighbours, axis by axis. Beyond the border lies the border's value."""
    mode, kind = op.params.get("transformation_mode", HALF_PIXEL), op.params.get("interpolation_mode")
    if kind not in (LINEAR, CUBIC) or op.params.get("exclude_outside"):
        raise NotInterpretable("the interpreter has it only as linear or cubic, with what lies outside")
    require(mode in range(4), f"there is no transformation mode {mode}")
    require(x.ndim == len(op.outputs[0].shape), f"it cannot resize an input of rank {x.ndim}")
    a = op.params.get("cubic_coeff", -0.75)
    for axis, want in enumerate(op.outputs[0].shape[1:-1], 1):
        centred = mode == HALF_PIXEL or (mode == PYTORCH_HALF_PIXEL and want > 1)
        positions = windows.source_positions(x.shape[axis], want, mode == ALIGN_CORNERS, centred)
        taps = np.floor(positions).astype(int) + np.arange(-1, 3)[:, None]
        d = np.abs(taps - positions)
        cubic = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
        weights = (cubic if kind == CUBIC else np.maximum(1 - d, 0)).reshape(4, want, *[1] * (x.ndim - axis - 1))
        x = (x.take(taps.clip(0, x.shape[axis] - 1), axis) * weights).sum(axis)
    return [x]


def _grid_sample(op: Op, x: Array, grid: Array) -> list[Array]:
    """As PyTorch and ONNX define it: the grid has a point for each pixel of the result, from -1 to 1, width first."""
    fits = x.ndim in (4, 5) and grid.ndim == x.ndim and (len(grid), grid.shape[-1]) == (len(x), x.ndim - 2)
    require(fits, f"a grid of shape {list(grid.shape)} meets an input of shape {list(x.shape)}")
    mode, padding = op.params.get("mode", 0), op.params.get("padding_mode", 0)
    require(mode < len(_GRID_MODES), f"there is no mode {mode}")
    require(padding < len(_GRID_PADDINGS), f"there is no padding mode {padding}")

    def sampled(points: Array) -> Array:
        settings = _GRID_MODES[mode], _GRID_PADDINGS[padding], bool(op.params.get("align_corners"))
        result = torch.nn.functional.grid_sample(torch.tensor(x).movedim(-1, 1), torch.tensor(points), *settings)
        return result.movedim(1, -1).numpy()

    if mode and not np.array_equal(sampled(grid - 1e-12), sampled(grid + 1e-12), equal_nan=True):
        raise NotInterpretable("it is not established which way a tie goes")
    return [sampled(grid)]


_CORNERS = ("align_corners", "half_pixel_centers")
_MODES = ("transformation_mode", "interpolation_mode", "nearest_mode")

OPS = {
    "GridSample": Definition(_grid_sample, 2, optional=("align_corners", "mode", "padding_mode")),
    "Resize": Definition(_resize, 1, optional=(*_MODES, "cubic_coeff", "exclude_outside")),
    "ResizeBilinear": Definition(_resize_bilinear, 1, optional=_CORNERS),
    "ResizeNearestNeighbor": Definition(_resize_nearest, 1, optional=_CORNERS),
}
