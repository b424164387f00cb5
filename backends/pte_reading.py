"""Reads a user's .pte and .ptd with ExecuTorch's own deserializers, which only a child process may import."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from edge_cts.backends.pte_delegates import Delegate
from edge_cts.backends.pte_files import shares_state
from edge_cts.backends.targets.protocol import DTYPES

_PROGRAM, _WEIGHTS = b"ET", b"FT"  # how the identifier of each begins, from its fifth byte
_KINDS = {_PROGRAM: "a program (.pte)", _WEIGHTS: "a file of weights (.ptd)", b"BP": "a bundled program"}


class Unreadable(Exception):
    """Names the file, and says what is wrong with it."""


@dataclass(frozen=True)
class TensorSlot:
    dtype: torch.dtype | None
    sizes: Sequence[int]
    dim_order: Sequence[int]
    dynamic: bool  # the sizes are upper bounds


@dataclass(frozen=True)
class Method:
    inputs: Sequence[Any]  # a TensorSlot, or the constant that it was exported with
    outputs: Sequence[Any]
    keywords: Sequence[str]  # of its last inputs
    kernels: Sequence[str]  # one for each call outside the delegates, such as "aten.add.out"
    delegates: Sequence[Delegate]
    dtypes: frozenset[torch.dtype | None]  # of all its tensors
    external: Mapping[str, int]  # the bytes of each tensor that a .ptd is to hold


@dataclass(frozen=True)
class ProgramFile:
    content: bytes = field(repr=False)
    methods: Mapping[str, Method]  # without those that only give a constant
    named_data: Mapping[str, bytes] = field(repr=False)
    shares_state: bool

    @property
    def delegates(self) -> list[Delegate]:
        return [each for method in self.methods.values() for each in method.delegates]


def read_program(path: Path) -> ProgramFile:
    from executorch.exir._serialize._program import deserialize_pte_binary
    from executorch.runtime import Runtime

    content = _content(path, _PROGRAM)
    with unless_damaged(path):
        Runtime.get().load_program(content)  # its verifier stops what would lead the deserializer astray
        file = deserialize_pte_binary(content)
        plans, store = file.program.execution_plan, file.named_data
        methods = {plan.name: _method(file.program, plan) for plan in plans if _instructions(plan) or plan.inputs}
        named = {key: store.buffers[entry.buffer_index] for key, entry in store.pte_data.items()} if store else {}
    return ProgramFile(content, methods, named, shares_state(plans))


def read_weights(path: Path) -> tuple[bytes, dict[str, bytes]]:
    """The file's content, and its tensors by key."""
    from executorch.exir._serialize._cord import Cord
    from executorch.extension.flat_tensor.serialize.serialize import FlatTensorHeader, FlatTensorSerializer

    content = _content(path, _WEIGHTS)
    with unless_damaged(path):
        header = FlatTensorHeader.from_bytes(content[8 : 8 + FlatTensorHeader.EXPECTED_LENGTH])
        if len(content) < header.segment_base_offset + header.segment_data_size:
            raise ValueError("it is shorter than its header says")
        payload = FlatTensorSerializer().deserialize(Cord(content))
    return content, {key: payload.buffers[entry.buffer_index] for key, entry in payload.named_data.items()}


@contextlib.contextmanager
def unless_damaged(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise Unreadable(f"{path}: it is truncated or damaged, or of a newer ExecuTorch ({cause})") from error


def _content(path: Path, kind: bytes) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from error
    if content[4:6] == kind:
        return content
    if not content:
        found = "it is empty"
    elif content.startswith(b"version https://git-lfs"):
        found = "it is a Git LFS pointer, which `git lfs pull` replaces"
    elif content.startswith(b"PK"):
        found = "it is a zip archive, such as a .pt2"
    else:
        found = f"it is {_KINDS.get(content[4:6], 'damaged, or of another kind')}"
    raise Unreadable(f"{path}: {_KINDS[kind]} of ExecuTorch is needed, but {found}")


def _instructions(plan: Any) -> list[Any]:
    return [each.instr_args for chain in plan.chains for each in chain.instructions]


def _method(program: Any, plan: Any) -> Method:
    values = [each.val for each in plan.values]
    tensors = [each for each in values if hasattr(each, "scalar_type")]
    operators = [plan.operators[each.op_index] for each in _instructions(plan) if hasattr(each, "op_index")]
    delegates = [
        Delegate(
            each.id,
            bytes(program.backend_delegate_data[each.processed.index].data),
            {spec.key: bytes(spec.value) for spec in each.compile_specs},
        )
        for each in plan.delegates
    ]
    return Method(
        inputs=[_slot(values[index]) for index in plan.inputs],
        outputs=[_slot(values[index]) for index in plan.outputs],
        keywords=_keywords(plan),
        kernels=[f"{each.name.replace('::', '.')}.{each.overload or 'default'}" for each in operators],
        delegates=delegates,
        dtypes=frozenset(DTYPES.get(each.scalar_type) for each in tensors),
        external={
            info.fully_qualified_name: torch.Size(each.sizes).numel() * DTYPES[each.scalar_type].itemsize
            for each in tensors
            if (info := each.extra_tensor_info) and info.location.name == "EXTERNAL"
        },
    )


def _slot(value: Any) -> Any:
    if hasattr(value, "scalar_type"):
        dynamic = value.shape_dynamism.name != "STATIC"
        return TensorSlot(DTYPES.get(value.scalar_type), list(value.sizes), list(value.dim_order), dynamic)
    if hasattr(value, "double_val"):
        return float(value.double_val)  # an infinity is held as text
    return next(iter(vars(value).values()), None)


def _keywords(plan: Any) -> list[str]:
    """From the structure of (args, kwargs), which the runtime does not need and some exporters leave out."""
    try:
        _, structure = json.loads(plan.container_meta_type.encoded_inp_str)
        return list(json.loads(structure["children_spec"][1]["context"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        return []
