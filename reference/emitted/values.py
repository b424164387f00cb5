"""Between the elements that a tensor stores and the real values that they stand for."""

from math import prod

import numpy as np

from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, ChannelEncoding, DynamicEncoding, Encoding, OtherEncoding, Tensor

Stored = dict[Tensor, Array]


def describe(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def fits(tensor: Tensor, array: Array) -> bool:
    return bool(array.dtype == tensor.dtype.storage and array.shape == tensor.shape)


def as_read(memory: bytes, dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> Array:
    """A library gets a pointer, and reads what is declared. Too few elements stay flat, for `read` to refuse."""
    elements = np.frombuffer(memory, dtype, count=min(prod(shape), len(memory) // dtype.itemsize))
    return elements.reshape(shape) if elements.size == prod(shape) else elements


def check_encoding(tensor: Tensor) -> None:
    if tensor.dtype.quantized != (tensor.encoding is not None):
        raise InvalidGraph(f"{tensor} must have an encoding if, and only if, its type is quantized")
    if isinstance(tensor.encoding, OtherEncoding):
        raise NotInterpretable(f"the interpreter lacks the encoding of {tensor}")
    if isinstance(tensor.encoding, Encoding) and not tensor.encoding.scale > 0:
        raise InvalidGraph(f"{tensor} needs a positive scale")


def read(tensor: Tensor, stored: Stored) -> Array:
    if tensor.data is not None:
        if not fits(tensor, tensor.data):
            raise InvalidGraph(f"{tensor} holds {describe(tensor.data)}")
        return tensor.data
    require(tensor in stored, f"{tensor.name} is read before it is written")
    return stored[tensor]


def decode(tensor: Tensor, array: Array) -> Array:
    """Real values: in float64, unless they are integers or booleans."""
    if isinstance(tensor.encoding, Encoding | ChannelEncoding):
        scale, offset = _scale_and_offset(tensor, tensor.encoding)
        return np.asarray((array.astype(np.float64) + offset) * scale)
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def encode(tensor: Tensor, real: Array) -> Array:
    """Round once, to the nearest value that the tensor can hold. A quantized one saturates."""
    if isinstance(tensor.encoding, Encoding | ChannelEncoding):
        scale, offset = _scale_and_offset(tensor, tensor.encoding)
        limits = np.iinfo(tensor.dtype.storage)
        real = np.clip(np.rint(real / scale) - offset, limits.min, limits.max)
    elif isinstance(tensor.encoding, DynamicEncoding):
        # The parameters go with the values, so the real values are what is kept.
        low, scale = _dynamic_range(tensor.encoding, real)
        first = np.rint(low / scale)
        real = np.clip(np.rint(real / scale), first, first + 255) * scale
    return np.asarray(real).astype(tensor.dtype.storage)


def step(tensor: Tensor, real: Array) -> Array | float:
    """The distance between neighbouring values of a quantized tensor; 0 for any other."""
    if isinstance(tensor.encoding, Encoding | ChannelEncoding):
        return _scale_and_offset(tensor, tensor.encoding)[0]
    return _dynamic_range(tensor.encoding, real)[1] if isinstance(tensor.encoding, DynamicEncoding) else 0.0


def _scale_and_offset(tensor: Tensor, encoding: Encoding | ChannelEncoding) -> tuple[Array, Array]:
    if isinstance(encoding, Encoding):
        return np.array(encoding.scale), np.array(encoding.offset)
    scales, offsets = np.array(encoding.scales), np.array(encoding.offsets)
    if encoding.block:
        require(scales.size * encoding.block == prod(tensor.shape), f"{tensor.name} has {scales.size} block scales")
        return scales.repeat(encoding.block).reshape(tensor.shape), offsets.repeat(encoding.block).reshape(tensor.shape)
    channels = tensor.shape[encoding.axis] if 0 <= encoding.axis < len(tensor.shape) else None
    require(scales.size == channels, f"{tensor.name} has {scales.size} scales for axis {encoding.axis} of its shape")
    along = (-1, *[1] * (len(tensor.shape) - encoding.axis - 1))
    return scales.reshape(along), offsets.reshape(along)


def _dynamic_range(encoding: DynamicEncoding, real: Array) -> tuple[Array, Array]:
    axes = tuple(range(max(real.ndim - encoding.axes, 0), real.ndim))
    low, high = real.min(axes, keepdims=True, initial=0), real.max(axes, keepdims=True, initial=0)
    return low, np.where(high > low, (high - low) / 255, 1.0)
