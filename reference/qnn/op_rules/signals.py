"""Transforms of signals, and noise."""

import numpy as np

from edge_cts.reference.emitted import functions
from edge_cts.reference.emitted.errors import NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, Op
from edge_cts.reference.emitted.interpreter import Definition
from edge_cts.reference.qnn.datatypes import DataType

_DRAWS = np.random.default_rng(0)  # as on a device, each call goes on from the last


def _hadamard(op: Op, x: Array) -> list[Array]:
    require(x.shape[-1].bit_count() == 1, f"its last axis has {x.shape[-1]} elements, which is no power of 2")
    return [x @ functions.hadamard_matrix(x.shape[-1]) * op.params.get("scale", 1)]


def _short_time_fourier(op: Op, x: Array, *window: Array) -> list[Array]:
    """From [batch, samples, 1] to [batch, frames, frequencies, 2], which ends in the real and the imaginary part."""
    size, step = op.params["frame_length"], op.params["frame_step"]
    require(x.ndim == 3 and step and 0 < size <= x.shape[1], f"{list(x.shape)} has no frames of {size}, every {step}")
    require(all(each.shape == (size,) for each in window), f"its window does not have {size} elements")
    if x.shape[2] != 1:
        raise NotInterpretable("its signal is complex")
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], size, 1)[:, ::step] * (window[0] if window else 1)
    spectra = np.fft.rfft(frames) if op.params.get("onesided", True) else np.fft.fft(frames)
    return [np.stack([spectra.real, spectra.imag], -1)]


def _noise(op: Op, shape: Array) -> list[Array]:
    require(op.inputs[0].dtype is DataType.UINT_32 and shape.ndim == 1, "its shape is no vector of UINT_32")
    if op.type == "RandomNormalLike":
        return [_DRAWS.normal(op.params.get("mean", 0), op.params.get("scale", 1), shape.tolist())]
    return [_DRAWS.uniform(op.params.get("low", 0), op.params.get("high", 1), shape.tolist())]


OPS = {
    "HadamardTransform": Definition(_hadamard, 1, optional=("scale",)),
    "RandomNormalLike": Definition(_noise, 1, optional=("mean", "scale")),
    "RandomUniformLike": Definition(_noise, 1, optional=("low", "high")),
    "Stft": Definition(_short_time_fourier, (1, 2), required=("frame_length", "frame_step"), optional=("onesided",)),
}
