"""Puts a watcher around every pass that a lowering calls, wherever the pass came from."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from executorch.exir import EdgeProgramManager, pass_base, pass_manager
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from torch.fx.passes.infra import pass_manager as fx_pass_manager
from torch.fx.passes.infra.pass_base import PassBase

# Takes the pass, what it is given and a function that runs it. Gives what that function gave.
Watcher = Callable[[Any, Any, Callable[[], Any]], Any]

# Modules that call passes which are plain functions, outside any pass manager.
_CALLERS_OF_FUNCTIONS = (
    "executorch.exir.program._program",
    "executorch.exir.passes.convert_constant_dim_order_pass",
    "executorch.backends.qualcomm._passes.qnn_pass_manager",
    "executorch.backends.xnnpack.quantizer.xnnpack_quantizer",
)
_PREPROCESSORS = {
    "executorch.backends.xnnpack.xnnpack_preprocess": "XnnpackBackend",
    "executorch.backends.qualcomm.qnn_preprocess": "QnnBackend",
}


class Finished(BaseException):
    """Ends a lowering early. Pass managers would catch an Exception."""


class _PassesDone(BaseException):
    pass


@contextlib.contextmanager
def watching(watcher: Watcher, backend: object) -> Iterator[None]:
    """Passes that run inside another are part of that one, and are not shown."""
    busy = False

    def watch(which: Any, subject: Any, run: Callable[[], Any]) -> Any:
        nonlocal busy
        if busy:
            return run()
        busy = True
        try:
            return watcher(which, subject, run)
        finally:
            busy = False

    def method(call: Any) -> Any:
        return lambda self, subject: watch(self, subject, lambda: call(self, subject))

    def function(which: Any) -> Any:
        def watched(subject: Any, *args: Any, **kwargs: Any) -> Any:
            return watch(which, subject, lambda: which(subject, *args, **kwargs))

        watched.__name__ = name_of(which)
        return watched

    def wrap_result(which: Any) -> Any:
        return function(wrap(which))

    def add_pass(manager: Any, which: Any) -> None:
        add(manager, function(which) if inspect.isfunction(which) else which)

    wrap, add = fx_pass_manager.pass_result_wrapper, fx_pass_manager.PassManager.add_pass
    patches: list[tuple[Any, str, Any]] = [
        (pass_manager, "pass_result_wrapper", wrap_result),
        (fx_pass_manager, "pass_result_wrapper", wrap_result),
        (fx_pass_manager.PassManager, "add_pass", add_pass),
    ]
    for base in (PassBase, pass_base.ExportedProgramPassBase):
        patches += [(cls, "__call__", method(cls.__call__)) for cls in _family(base) if "__call__" in vars(cls)]
    for module in filter(None, map(sys.modules.get, _CALLERS_OF_FUNCTIONS)):
        patches += [(module, name, function(held)) for name, held in vars(module).items() if _is_pass(name, held)]
    if edge_pass := getattr(backend, "edge_pass", None):
        patches.append((backend, "edge_pass", function(edge_pass)))
    with _patched(patches):
        try:
            yield
        finally:
            busy = True  # for the wrappers that a pass manager has kept


@contextlib.contextmanager
def passes_only(before_delegation: Callable[[Any], None]) -> Iterator[None]:
    """Leave out what follows the passes: XNNPACK's and QNN's builders, QNN's compiler, and emitting the program."""

    def to_backend(manager: Any, *args: Any, **kwargs: Any) -> Any:
        before_delegation(manager.exported_program())
        return delegate(manager, *args, **kwargs)

    def without_builders(preprocess: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return preprocess(*args, **kwargs)
        except _PassesDone:
            return PreprocessResult(processed_bytes=b"")

    delegate = EdgeProgramManager.to_backend
    patches: list[tuple[Any, str, Any]] = [
        (EdgeProgramManager, "to_backend", to_backend),
        (EdgeProgramManager, "to_executorch", mock.Mock(side_effect=Finished)),
    ]
    for name, class_name in _PREPROCESSORS.items():
        if module := sys.modules.get(name):
            details = getattr(module, class_name)
            patches += [
                (module, "get_node_visitors", mock.Mock(side_effect=_PassesDone)),
                (details, "preprocess", staticmethod(functools.partial(without_builders, details.preprocess))),
                (details, "preprocess_multimethod", vars(BackendDetails)["preprocess_multimethod"]),
            ]
            if hasattr(module, "get_current_qnn_manager"):
                patches.append((module, "get_current_qnn_manager", mock.Mock()))
    with _patched(patches), contextlib.suppress(Finished):
        yield


def name_of(which: Any) -> str:
    which = _unwrapped(which)
    return str(getattr(which, "__name__", type(which).__name__))


def module_of(which: Any) -> str:
    return str(getattr(_unwrapped(which), "__module__", ""))


def _unwrapped(which: Any) -> Any:
    which = inspect.unwrap(which)
    return _unwrapped(which.func) if isinstance(which, functools.partial) else which


def _is_pass(name: str, held: Any) -> bool:
    return inspect.isfunction(held) and (name.endswith("_pass") or name == "_convert_scalars_to_attrs")


def _family(base: type) -> set[type]:
    return {base}.union(*map(_family, type.__subclasses__(base)))


@contextlib.contextmanager
def _patched(patches: list[tuple[Any, str, Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in patches:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        yield
