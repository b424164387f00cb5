"""The device runner's messages, as docs/lookup/device-runner.md specifies them."""

import contextlib
import io
import struct
from collections.abc import Iterator, Sequence
from enum import Enum, IntEnum
from typing import Any

import torch

from edge_cts.backends.base import Program
from edge_cts.backends.pte_files import FORMAT as FORMAT
from edge_cts.backends.pte_files import PTE as PTE
from edge_cts.backends.pte_files import WEIGHTS_SUFFIX, Schedule, weights_of
from edge_cts.backends.targets.blocks import Block, BlockRequest, Scheduling
from edge_cts.reference.judging.expected import Value

VERSION = 1
GREETING = b"edge-cts-runner "
HEADER = struct.Struct("<cQ")
_BUNDLE, _ALIGNMENT = b"ECTSBNDL", 64

# ExecuTorch's ScalarType.
DTYPES = {
    **dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64))),
    **dict(enumerate((torch.float16, torch.float32, torch.float64), 5)),
    **dict(enumerate((torch.complex32, torch.complex64, torch.complex128, torch.bool), 8)),
    15: torch.bfloat16,
    **dict(enumerate((torch.float8_e5m2, torch.float8_e4m3fn, torch.float8_e5m2fnuz, torch.float8_e4m3fnuz), 23)),
    **dict(enumerate((torch.uint16, torch.uint32, torch.uint64), 27)),
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


class ProgramError(Exception):
    """The program failed to load or run, where the Python bindings would raise a RuntimeError."""


class Kind(bytes, Enum):
    START = b"S"
    LOAD = b"L"
    CALL = b"C"
    UNLOAD = b"U"
    PROFILE = b"P"
    KEEP = b"K"
    BLOCK = b"B"
    HELLO = b"H"
    HEARTBEAT = b"."
    OUTPUT = b"O"
    RESULT = b"R"
    ERROR = b"E"
    DIED = b"D"
    TIMED_OUT = b"T"
    REFUSED = b"X"


class _Tag(IntEnum):
    NONE = 0
    BOOL = 1
    INT = 2
    DOUBLE = 3
    STRING = 4
    TENSOR = 5


_SCALARS = {_Tag.BOOL: (bool, "?"), _Tag.INT: (int, "q"), _Tag.DOUBLE: (float, "d")}


class Fields(io.BytesIO):
    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.read(struct.calcsize(f"<{layout}")))

    def one(self, layout: str) -> Any:
        return self.take(layout)[0]

    def blob(self) -> bytes:
        return self.read(self.one("Q"))


def encode_start(seconds: float, megabytes: int, threads: int, trace: bool, cores: Sequence[int]) -> bytes:
    return struct.pack("<dQI?", seconds, megabytes, threads, trace) + (_counted(cores) if cores else b"")


def _counted(values: Sequence[int]) -> bytes:
    return struct.pack(f"<I{len(values)}I", len(values), *values)


def encode_inputs(inputs: Sequence[Any]) -> bytes:
    """Raises TypeError for a value that the protocol cannot carry."""
    parts = [struct.pack("<I", len(inputs))]
    for position, value in enumerate(inputs):
        if isinstance(value, torch.Tensor):
            if value.dtype not in _CODES or (order := _dim_order(value)) is None:
                raise TypeError(f"input {position} is no dense tensor of a dtype that the device runner takes")
            data = _memory(value).view(torch.uint8).numpy().tobytes()
            parts.append(struct.pack("<BBB", _Tag.TENSOR, _CODES[value.dtype], value.dim()))
            parts += [struct.pack("<iiB", *axis) for axis in zip(value.shape, value.stride(), order, strict=True)]
            parts += [struct.pack("<Q", len(data)), data]
        elif value is None:
            parts.append(struct.pack("<B", _Tag.NONE))
        elif tag := next((tag for tag, (kind, _) in _SCALARS.items() if isinstance(value, kind)), None):
            parts.append(struct.pack(f"<B{_SCALARS[tag][1]}", tag, value))
        else:
            raise TypeError(f"input {position} is a {type(value).__name__}, which the device runner does not take")
    return b"".join(parts)


def needs_of(program: Program) -> list[str]:
    """What a runner's hello must say that it `takes`. A program that needs nothing is sent as a bare .pte."""
    has_weights = any(name.endswith(WEIGHTS_SUFFIX) for name in program.files)
    needed = {"weights": has_weights, "methods": not Schedule.of(program).is_forward}
    return [name for name, holds in needed.items() if holds]


def encode_program(program: Program) -> bytes:
    if not needs_of(program):
        return program.files[PTE]

    def add_file(content: bytes) -> None:
        parts.append(struct.pack("<Q", len(content)))
        parts.extend((bytes(-sum(map(len, parts)) % _ALIGNMENT), content))

    schedule, weights = Schedule.of(program), weights_of(program)
    parts = [_BUNDLE, struct.pack("<?I", schedule.shared_memory, len(schedule.steps))]
    for step in schedule.steps:
        name, chosen = step.method.encode(), b"\0" if step.inputs is None else b"\1" + _counted(step.inputs)
        parts += [struct.pack("<Q", len(name)), name, chosen, _counted(step.updated_inputs)]
    add_file(program.files[PTE])
    parts.append(struct.pack("<I", len(weights)))
    for content in weights.values():
        add_file(content)
    return b"".join(parts)


def decode_call(fields: Fields, program: Program, inputs: Sequence[Any]) -> list[Any]:
    """Gives the model's outputs, and does to `inputs` what the call did to them on the device."""
    steps = [(step, [_decode_value(fields) for _ in range(fields.one("I"))]) for step in Schedule.of(program).steps]
    for _ in range(fields.one("I")):
        changed = inputs[fields.one("I")]
        _memory(changed).copy_(_flat(fields.blob(), changed.dtype))
    with _blaming_the_program():
        return [each for step, returned in steps for each in step.outputs_among(returned, step.taken_from(inputs))]


def encode_block(slot: int, calls: Sequence[Sequence[Any]], request: BlockRequest, most_samples: int) -> bytes:
    parts = [
        struct.pack("<I?ddII", slot, request.reload, request.warmup_seconds, request.seconds, most_samples, len(calls))
    ]
    for index, inputs in enumerate(calls):
        parts += [struct.pack("<?", index in request.timed), encode_inputs(inputs)]
    return b"".join(parts)


def decode_block(fields: Fields, program: Program, calls: Sequence[Sequence[Any]]) -> Block:
    def row(call: int) -> list[Value]:
        inputs = [value.detach().clone() if isinstance(value, torch.Tensor) else value for value in calls[call]]
        return list(map(Value.of, [*decode_call(fields, program, inputs), *inputs]))

    load_s, first_call_s, recorded_s, waited_s, slices, before_kb, peak_kb = fields.take("ddddQQQ")
    samples, control = (list(fields.take(f"{fields.one('I')}d")) for _ in range(2))
    results = [row(call) for call in range(len(calls))]
    _, kept = fields.take("II")
    differing = [(call, row(call)) for call in (fields.one("I") for _ in range(kept))]
    scheduling, peak_bytes = Scheduling(recorded_s, waited_s, slices), (peak_kb - before_kb) * 1024 if peak_kb else None
    return Block(load_s, first_call_s, samples, control, "device runner", scheduling, peak_bytes, results, differing)


@contextlib.contextmanager
def _blaming_the_program() -> Iterator[None]:
    """For torch's refusal of a shape or of strides that the program gave."""
    try:
        yield
    except RuntimeError as error:
        raise ProgramError(str(error)) from error


def _dim_order(tensor: torch.Tensor) -> Sequence[int] | None:
    """The axes from the outermost in memory. A size of 1 allows several orders, so the usual ones come first."""
    axes = range(tensor.dim())
    channels_last = [0, *axes[2:], 1] if tensor.dim() in (4, 5) else axes
    orders = axes, channels_last, sorted(axes, key=tensor.stride, reverse=True)
    return next((order for order in orders if tensor.permute(tuple(order)).is_contiguous()), None)


def _memory(tensor: torch.Tensor) -> torch.Tensor:
    """A dense tensor's elements in the order in which they are stored."""
    return tensor.detach().as_strided((tensor.numel(),), (1,))


def _flat(data: bytes, dtype: torch.dtype) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)


def _decode_value(fields: Fields) -> Any:
    tag = _Tag(fields.one("B"))
    if tag is _Tag.TENSOR:
        code, rank = fields.take("BB")
        axes = fields.take("iiB" * rank)
        # As in the bindings, the strides say where an element is, whatever the dim order claims.
        memory = _flat(fields.blob(), DTYPES[code])
        with _blaming_the_program():
            return memory.as_strided(axes[0::3], axes[1::3])
    if tag is _Tag.STRING:
        return fields.blob().decode()
    return None if tag is _Tag.NONE else fields.one(_SCALARS[tag][1])
