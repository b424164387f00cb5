"""Python's side of simulator_bridge.cpp: a delegate in ExecuTorch's runtime whose work is done by callbacks."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from executorch.runtime import Runtime

from edge_cts.backends.pte_delegates import Delegate
from edge_cts.backends.targets.building import build_library
from edge_cts.backends.targets.protocol import DTYPES

_TENSOR, _INT, _DOUBLE, _BOOL, _NONE = range(1, 6)

NamedData = Callable[[str], bytes]


@dataclass(frozen=True)
class Slot:
    """What the program says of one tensor among a delegate's arguments."""

    dtype: torch.dtype
    dim_order: tuple[int, ...]  # its axes, in the order of memory
    shape: tuple[int, ...] | None  # in that order too; None if it is dynamic


class _Spec(ctypes.Structure):
    _fields_ = (("key", c_char_p), ("data", c_void_p), ("bytes", c_size_t))


class Argument(ctypes.Structure):
    """An input or output of a delegate's call. It is valid only during that call."""

    _fields_ = (
        ("value", c_void_p),
        ("kind", c_int32),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("dynamic", c_int32),
        ("sizes", POINTER(c_int32)),
        ("dim_order", POINTER(c_uint8)),
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("integer", c_int64),
        ("real", c_double),
    )

    @property
    def slot(self) -> Slot | None:
        if self.kind != _TENSOR:
            return None
        return Slot(DTYPES[self.dtype], tuple(self.dim_order[: self.rank]), None if self.dynamic else self._shape)

    def read(self) -> Any:
        """A copy."""
        if self.kind != _TENSOR:
            numbers = {_INT: self.integer, _DOUBLE: self.real, _BOOL: bool(self.integer), _NONE: None}
            if self.kind not in numbers:
                raise TypeError("an input of the delegate is neither a tensor, a number nor None")
            return numbers[self.kind]
        if self.bytes and not self.data:
            raise ValueError("an input of the delegate has no memory")
        tensor = torch.empty(self._shape, dtype=DTYPES[self.dtype])
        ctypes.memmove(tensor.data_ptr(), self.data, self.bytes)
        return tensor

    def write(self, tensor: torch.Tensor) -> bool:
        """Whether there was room for it. It has this one's dtype and rank, and its axes are in the order of memory."""
        sizes = [size for _, size in sorted(zip(self.dim_order[: self.rank], tensor.shape, strict=True))]
        if max(sizes, default=0) >= 2**31:
            return False
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        given = (c_int32 * self.rank)(*sizes)
        return bool(_library().edge_cts_write(self.value, given, self.rank, dense.data_ptr(), dense.nbytes))

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in self.dim_order[: self.rank])


Call = Callable[[Sequence[Argument]], None]


class Delegates:
    """Those of one loaded program. The runtime knows each by its number, so they go when this does."""

    def __init__(self, load: Callable[[Delegate, NamedData], Call]) -> None:
        self.load = load
        self.calls: list[Call] = []
        self.raised: BaseException | None = None

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """Put it around each use of the runtime. What a callback raises takes the place of the runtime's error code."""
        token = _answering.set(self)
        try:
            yield
        except Exception:
            if self.raised is None:
                raise
        finally:
            _answering.reset(token)
            raised, self.raised = self.raised, None
        if raised is not None:
            raise raised from raised.__cause__


_answering: ContextVar[Delegates] = ContextVar("answering")


@functools.cache
def register(name: str) -> None:
    """Once a process. Raises Unavailable if the bridge cannot be built."""
    if name in Runtime.get().backend_registry.registered_backend_names:
        raise ValueError(f"ExecuTorch's runtime has a delegate {name} of its own, and no simulator can take its place")
    if not _library().edge_cts_register(name.encode(), _load, _call):
        raise ValueError(f"ExecuTorch's runtime has no room for another delegate, {name}")


def _callback(*types: Any) -> Callable[[Callable[..., int]], Any]:
    return lambda function: CFUNCTYPE(c_size_t, *types)(_guarded(function))


def _guarded(callback: Callable[..., int]) -> Callable[..., int]:
    """No exception can pass through the runtime, so it is kept until that has returned."""

    def guarded(*arguments: Any) -> int:
        if (delegates := _answering.get(None)) is None:  # Somebody else has loaded the program.
            return 0
        try:
            return callback(delegates, *arguments)
        except BaseException as error:
            delegates.raised = error
            return 0

    return guarded


@_callback(c_char_p, c_void_p, c_size_t, POINTER(_Spec), c_size_t, c_void_p)
def _load(delegates: Delegates, name: bytes, blob: int, size: int, specs: Any, count: int, store: int | None) -> int:
    def named_data(key: str) -> bytes:
        found: list[bytes] = []
        take = CFUNCTYPE(None, c_void_p, c_size_t)(lambda data, size: found.append(_copy(data, size)))
        if not _library().edge_cts_named_data(store, key.encode(), take):
            raise KeyError(f"the program has no named data {key!r}, or is no longer being loaded")
        return found[0]

    compile_specs = {spec.key.decode(): _copy(spec.data, spec.bytes) for spec in specs[:count]}
    try:
        delegates.calls.append(delegates.load(Delegate(name.decode(), _copy(blob, size), compile_specs), named_data))
    finally:
        store = None  # A simulator may keep the function for longer than the program lasts.
    return len(delegates.calls)


@_callback(c_size_t, POINTER(Argument), c_size_t)
def _call(delegates: Delegates, handle: int, arguments: Any, count: int) -> int:
    delegates.calls[handle - 1](arguments[:count])
    return handle


def _copy(data: int, size: int) -> bytes:
    return bytes((ctypes.c_char * size).from_address(data)) if size else b""  # string_at stops at 2 GB


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(build_library(Path(__file__).with_suffix(".cpp"))))
    for function, arguments in (
        (library.edge_cts_register, (c_char_p, c_void_p, c_void_p)),
        (library.edge_cts_write, (c_void_p, c_void_p, c_size_t, c_void_p, c_size_t)),
        (library.edge_cts_named_data, (c_void_p, c_char_p, c_void_p)),
    ):
        function.argtypes, function.restype = arguments, c_bool
    return library
