"""Functions on real values. Each library has its own names for them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from edge_cts.reference.emitted.errors import InvalidGraph, require
from edge_cts.reference.emitted.graph import Array

Function = Callable[..., Array]


def require_broadcast(*arrays: Array) -> None:
    try:
        np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        raise InvalidGraph(f"shapes {[list(array.shape) for array in arrays]} do not broadcast") from None


def clamp(x: Array, low: float, high: float) -> Array:
    return np.asarray(np.minimum(np.maximum(x, low), high))


def elu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x))


def gelu(x: Array) -> Array:
    """The exact one, which is what each library's `Gelu` is."""
    return np.asarray(x / 2 * torch.special.erfc(torch.tensor(-x / np.sqrt(2))).numpy())


def gelu_by_tanh(x: Array) -> Array:
    # (1 + tanh(u)) / 2, written so that it does not cancel where u is negative.
    return np.asarray(x * sigmoid(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def hardswish(x: Array) -> Array:
    return np.asarray(x * clamp(x + 3, 0, 6) / 6)


def prelu(x: Array, slope: Array | float) -> Array:
    return np.where(x < 0, x * slope, x)


def rsqrt(x: Array) -> Array:
    return np.asarray(1 / np.sqrt(x))


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def softmax(x: Array, axis: int) -> Array:
    return np.asarray(np.exp(log_softmax(x, axis)))


def matmul(a: Array, b: Array) -> Array:
    require(a.shape[-1] == b.shape[-2], f"it cannot multiply {list(a.shape)} by {list(b.shape)}")
    require_broadcast(a[..., :1, :1], b[..., :1, :1])
    return np.asarray(a @ b)


def hadamard_matrix(size: int) -> Array:
    """Sylvester's, made orthonormal. `size` is a power of 2."""
    signs = [[(-1) ** (row & column).bit_count() for column in range(size)] for row in range(size)]
    return np.asarray(np.array(signs) / np.sqrt(size))


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    require(all(0 <= axis < part.ndim for part in parts), f"axis {axis} is out of range")
    others = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
    require(len(others) == 1, f"shapes {[list(part.shape) for part in parts]} differ off axis {axis}")
    return np.concatenate(parts, axis)
