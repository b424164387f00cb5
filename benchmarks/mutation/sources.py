"""The measured code: a backend's passes, builders and partitioner, as they are installed."""

import functools
import importlib.metadata
import inspect
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

ROOT = Path(str(importlib.metadata.distribution("executorch").locate_file("executorch/backends"))).resolve()
PARTS = {
    "xnnpack": {"passes": "xnnpack/_passes", "builders": "xnnpack/operators", "partitioner": "xnnpack/partition"},
    "qnn": {"passes": "qualcomm/_passes", "builders": "qualcomm/builders"},
}
Line = tuple[str, int]  # the file is relative to ROOT


@dataclass(frozen=True)
class Evidence:
    """What was found by reading one version of the code. Each value is the reason."""

    unreachable: dict[Line, str]
    equivalent: dict[str, str]  # by a mutant's id


def files_in(*folders: str) -> list[str]:
    return sorted(str(path.relative_to(ROOT)) for folder in folders for path in (ROOT / folder).rglob("*.py"))


@functools.cache
def text_of(file: str) -> str:
    return (ROOT / file).read_text(encoding="utf-8")


def functions_in(code: CodeType) -> Iterator[CodeType]:
    """The functions and methods of a module. Each holds those that are nested in it."""
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from [inner] if inner.co_flags & inspect.CO_NEWLOCALS else functions_in(inner)


def evidence_for(backend: str) -> Evidence:
    path = Path(__file__).with_name(f"{backend}-{importlib.metadata.version('executorch').partition('+')[0]}.toml")
    tables = tomllib.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    unreachable = {
        (file, number): entry["evidence"]
        for entry in tables.get("unreachable", ())
        for file, spans in entry["lines"].items()
        for first, last in spans
        for number in range(first, last + 1)
    }
    equivalent = {id: entry["reason"] for entry in tables.get("equivalent", ()) for id in entry["mutants"]}
    return Evidence(unreachable, equivalent)
