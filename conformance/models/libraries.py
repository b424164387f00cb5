"""What --import names: modules, Python files and shared libraries that define custom operators and their kernels."""

import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from edge_cts.conformance.errors import UsageError, first_line

_SHARED = re.compile(r"\.(so(\.\d+)*|dylib)$", re.IGNORECASE)


def load_libraries(names: Sequence[str]) -> None:
    """Each is loaded once in a process, since an operator cannot be defined twice."""
    for name in names:
        path = Path(name).expanduser().absolute()
        if _is_file_name(name) and not path.is_file():
            raise UsageError(f"--import {name}: no such file")
        if not _is_file_name(name) and not all(map(str.isidentifier, name.split("."))):
            raise UsageError(f"--import {name}: it must be a module's name, a .py file or a shared library")
        try:
            if _SHARED.search(name):
                torch.ops.load_library(str(path))
            elif _is_file_name(name):
                _import_file(path)
            else:
                importlib.import_module(name)
        except (Exception, SystemExit) as error:
            # torch's own error only repeats the path.
            cause = error.__cause__ if _SHARED.search(name) and error.__cause__ else error
            raise UsageError(f"--import {name}: {first_line(cause)}") from error


def loading_statements(names: Sequence[str]) -> Iterator[str]:
    """The same as Python, for a model file."""
    for name in names:
        path = Path(name).expanduser().absolute()
        if _SHARED.search(name):
            yield f"torch.ops.load_library({str(path)!r})"
        elif _is_file_name(name):
            yield f"sys.path.append({str(path.parent)!r})"
            yield f"importlib.import_module({path.stem!r})"
        else:
            yield f"importlib.import_module({name!r})"


def is_defined(operator: str) -> bool:
    """`operator` is such as aten.add.Tensor."""
    found: object = torch.ops
    for name in operator.split("."):
        found = getattr(found, name, None)
    return found is not None


def _is_file_name(name: str) -> bool:
    return name.endswith(".py") or bool(_SHARED.search(name))


def _import_file(path: Path) -> None:
    """Under its own name, so that a model file which imports it too does not run it again."""
    if "." in path.stem:
        raise ImportError(f"a module cannot be called {path.stem}; rename the file")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    found = getattr(importlib.import_module(path.stem), "__file__", None)
    if not (found and path.samefile(found)):
        raise ImportError(f"another module is called {path.stem}; rename the file")
