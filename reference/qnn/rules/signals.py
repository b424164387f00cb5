"""Transforms by a fixed matrix, and noise."""

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.functions import hadamard_matrix
from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site
from edge_cts.reference.qnn.datatypes import DataType
from edge_cts.reference.qnn.rules.operands import float_result, taken


def hadamard(ops: OpSet, site: Site) -> Tensor:
    """A linear layer along the last axis, by the orthonormal Walsh-Hadamard matrix times `scale`."""
    return ops.fully_connected(site.x, ops.constant(site["scale"] * hadamard_matrix(site.x.shape[-1]), site.x), None)


def short_time_fourier(ops: OpSet, site: Site) -> Tensor:
    """Frames are gathered, and a linear layer gives the real and imaginary part of each frequency.

    Its weights hold the window, which is centred in the frame, and the factor of `normalized`.
    """
    float_result(site)
    if site["center"] or site["align_to_window"]:
        raise Refused("it pads its signal")
    size, x = site["n_fft"], ops.reshape(site.x, (1, *site.x.shape)[-2:])
    frequencies, frames = site.shapes[0][-3:-1]
    window = site.constant("window") if site["window"] else np.ones(site["win_length"] or size)
    window = np.pad(window, ((size - len(window)) // 2, (size - len(window) + 1) // 2))
    angles = -2 * np.pi / size * np.outer(range(frequencies), range(size))
    weights = np.stack([np.cos(angles), np.sin(angles)], 1) * window * (size**-0.5 if site["normalized"] else 1)
    samples = np.add.outer(np.arange(frames) * (site["hop_length"] or size // 4), range(size))
    rows = ops.reshape(taken(ops, x, 1, samples.ravel()), (x.shape[0] * frames, size))
    spectra = ops.fully_connected(rows, ops.constant(weights.reshape(-1, size), x), None)
    return ops.transpose(ops.reshape(spectra, (x.shape[0], frames, frequencies, 2)), (0, 2, 1, 3))


def noise(ops: OpSet, site: Site) -> Tensor:
    """Uniform from 0 to 1, or standard normal, drawn anew in each call. The op's one input is the shape."""
    if site["generator"] is not None:
        raise Refused("it has a generator of its own")
    like = ops.tensor("", float_result(site), site.shapes[0])
    shape = ops.constant(np.array(like.shape), Tensor("", DataType.UINT_32, ()))
    if site.op.startswith("randn"):
        return ops.add("RandomNormalLike", [shape], like.dtype, like.shape, mean=0.0, scale=1.0)
    return ops.add("RandomUniformLike", [shape], like.dtype, like.shape, low=0.0, high=1.0)


RULES: dict[Lowering, str] = {
    hadamard: "hadamard_transform",
    short_time_fourier: "stft",
    noise: "rand rand_like randn randn_like",
}
