"""Functions of one element, or of one from each operand, on real values. Each library has its own names for them."""

from collections.abc import Callable

import numpy as np
import torch

from edge_cts.reference.emitted.errors import InvalidGraph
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
