"""Opens what --program names, in a child: its backend, its precision, and the files that hold its weights."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from edge_cts.backends import registry
from edge_cts.backends.base import Backend, Unavailable
from edge_cts.backends.pte_delegates import DelegateContents
from edge_cts.backends.pte_files import WEIGHTS_SUFFIX
from edge_cts.backends.pte_reading import (
    Method,
    ProgramFile,
    TensorSlot,
    Unreadable,
    read_program,
    read_weights,
    unless_damaged,
)
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.models.given import Given
from edge_cts.reference.arithmetic import float_type

_QUANTIZED_KERNELS = ("quantized_decomposed.", "torchao.")
_HALVES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Summary:
    """What the controller needs of it."""

    precisions: Sequence[str]  # that it may have, the likeliest first
    options: Mapping[str, str]
    files: Sequence[Path]


@dataclass(frozen=True)
class Opened:
    path: Path
    file: ProgramFile
    backend: Backend
    contents: Mapping[str, Sequence[DelegateContents]]  # of each method's delegates
    weights: Mapping[Path, bytes]
    named_data: Mapping[str, bytes]  # from all the files

    @property
    def quantized(self) -> bool:
        outside = any(op.startswith(_QUANTIZED_KERNELS) for method in self._methods for op in method.kernels)
        return outside or any(each.quantized_as for each in self._delegates)

    @property
    def float_type(self) -> torch.dtype:
        """That of its inputs. With no floats among those, the narrowest that it holds."""
        slots = (slot for method in self._methods for slot in method.inputs if isinstance(slot, TensorSlot))
        given = {slot.dtype for slot in slots if slot.dtype and slot.dtype.is_floating_point}
        held = given or {dtype for method in self._methods for dtype in method.dtypes if dtype}
        return next((dtype for dtype in _HALVES if dtype in held), torch.float32)

    @property
    def float_precision(self) -> str:
        """At which the suite gives the model the program's own float type."""

        def module_type(name: str) -> torch.dtype:
            dtype = float_type(self.backend.precision_row(name))
            return self.backend.fp16_dtype if dtype == torch.float16 else dtype

        floats = [name for name in self.backend.precisions if not self.backend.precision_row(name).quantized]
        return [*(name for name in floats if module_type(name) == self.float_type), *floats, *self.backend.precisions][
            0
        ]

    @property
    def precisions(self) -> list[str]:
        row, listed = self.backend.precision_row, self.backend.precisions
        said = [name for each in self._delegates for name in each.quantized_as or () if name in listed]
        if not said:
            open_question = self.quantized or any(each.quantized_as is None for each in self._delegates)
            others = [name for name in listed if row(name).quantized and open_question]
            return list(dict.fromkeys([self.float_precision, *others]))
        return [name for name, _ in Counter(said).most_common()]

    @property
    def _methods(self) -> list[Method]:
        return list(self.file.methods.values())

    @property
    def _delegates(self) -> list[DelegateContents]:
        return [each for contents in self.contents.values() for each in contents]


def backend_of(given: Given, named: Sequence[str]) -> list[str]:
    """Those that are named, if they can all run it. Otherwise, the first that can."""
    with _refusing():
        ids = sorted({each.id for each in read_program(Path(str(given.program))).delegates})
    has = f"{given.program} has " + (f"the delegate {' and '.join(ids)}" if ids else "no delegate")

    def runs_it(name: str) -> bool:
        try:
            backend = registry.create(name, {})
        except (Unavailable, ValueError, TypeError):
            return name in named  # starting it says why
        return set(ids) <= set(backend.delegate_ids) if ids else backend.follows_recipes and not backend.delegates

    if named and all(map(runs_it, named)):
        return list(named)
    candidates = *registry.default_backends(), *registry.optional_backends()
    own = next(filter(runs_it, candidates), None) if ids else registry.BASELINE_BACKEND
    if own is None:
        advice = "name an adapter that lists all of them among its delegate_ids, as --backend module:Class"
        raise UsageError(f"{has}, which no installed backend runs; {advice}")
    if named:
        other = next(name for name in named if not runs_it(name))
        raise UsageError(f"{has}, so it is a program for {own} and not for {other}; leave out --backend")
    return [own]


def summarize(given: Given, spec: BackendSpec) -> Summary:
    opened = open_program(given, adapter(spec))
    options = {key: value for own in opened.contents.values() for each in own for key, value in each.options.items()}
    return Summary(opened.precisions, options, [opened.path, *opened.weights])


def open_program(given: Given, backend: Backend) -> Opened:
    path, reader = Path(str(given.program)), backend.delegate_reader()
    with _refusing():
        file = read_program(path)
        with unless_damaged(path):
            contents = {name: list(map(reader.contents, method.delegates)) for name, method in file.methods.items()}
        sizes = {key: size for method in file.methods.values() for key, size in method.external.items()}
        looked_up = (key for own in contents.values() for each in own for key in each.named_data)
        needed = {*sizes, *looked_up} - file.named_data.keys()
        found = _named(given.weights) if given.weights else _beside(path, needed)
    held = {key: data for _, tensors in found.values() for key, data in tensors.items()}
    if missing := sorted(needed - held.keys()):
        where = f"not in {', '.join(given.weights)}" if given.weights else "in no .ptd beside it; give --weights FILE"
        raise UsageError(f"{path}: {len(missing)} of its weights, such as {missing[0][:40]!r}, are {where}")
    if other := [key for key, size in sizes.items() if key in held and len(held[key]) != size]:
        files = ", ".join(map(str, found))
        raise UsageError(f"{path}: its weight {other[0]!r} has another size in {files}, which is of another program")
    unknown = any(each.operators is None for own in contents.values() for each in own)
    if not unknown and (idle := [each for each, (_, tensors) in found.items() if needed.isdisjoint(tensors)]):
        raise UsageError(f"{path} uses nothing of {idle[0]}; leave that out")
    weights = {each: content for each, (content, _) in found.items()}
    return Opened(path, file, backend, contents, weights, {**held, **file.named_data})


_Found = dict[Path, tuple[bytes, dict[str, bytes]]]


def _named(names: Sequence[str]) -> _Found:
    found = {path: read_weights(path) for path in dict.fromkeys(map(Path, names))}
    if twice := _held_twice(found):
        raise UsageError(f"--weights: {twice}; give one of them")
    return found


def _beside(program: Path, needed: set[str]) -> _Found:
    """Those of its own name, if they hold all that it needs. Otherwise, each in its folder that holds some."""
    if not needed:
        return {}
    # A leading dot marks what an operating system or an editor has put there.
    files = [each for each in program.parent.iterdir() if each.suffix.lower() == WEIGHTS_SUFFIX and each.name[0] != "."]
    own = [each for each in files if each.name.startswith(f"{program.stem}.")]
    for candidates in ([each for each in own if each.stem == program.stem], own, files):
        read = ((each, read_weights(each)) for each in sorted(candidates))
        found = {each: held for each, held in read if not needed.isdisjoint(held[1])}
        if needed <= {key for _, tensors in found.values() for key in tensors}:
            break
    if twice := _held_twice(found):
        raise UsageError(f"{program}: {twice}; say which are its weights, with --weights FILE")
    return found


def _held_twice(found: _Found) -> str:
    holders: dict[str, Path] = {}
    for path, (_, tensors) in found.items():
        for key in tensors:
            if holders.setdefault(key, path) != path:
                return f"{holders[key]} and {path} both hold {key[:40]!r}"
    return ""


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise UsageError(str(error)) from error
