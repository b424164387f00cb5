"""Puts a watcher around every pass that a lowering calls, wherever the pass came from."""

import contextlib
import fnmatch
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from executorch.exir import EdgeProgramManager, pass_base, pass_manager
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.program import _program
from torch.fx.passes.infra import pass_manager as fx_pass_manager
from torch.fx.passes.infra.pass_base import PassBase

from edge_cts.backends.inspection.pass_inspector import PassInspector, loaded_modules

# Takes the pass, what it is given and a function that runs it. Gives what that function gave.
Watcher = Callable[[Any, Any, Callable[[], Any]], Any]

# ExecuTorch's own, in the form of `PassInspector.functions`.
_FUNCTIONS = (
    "executorch.exir.program._program:*_pass",
    "executorch.exir.passes.convert_constant_dim_order_pass:*_pass",
)


class Finished(BaseException):
    """Ends a lowering early. Pass managers would catch an Exception."""


class _PassesDone(BaseException):
    pass


@contextlib.contextmanager
def watching(watcher: Watcher, inspector: PassInspector, backend: object) -> Iterator[None]:
    """Passes that run inside another are part of that one, and are not shown."""
    busy = False

    def real(which: Any) -> Any:
        return _undecorated(inspector.unwrap(_undecorated(which)))

    def watch(which: Any, subject: Any, run: Callable[[], Any]) -> Any:
        nonlocal busy
        if busy or not inspector.watches(real(which)):
            return run()
        busy = True
        try:
            return watcher(real(which), subject, run)
        finally:
            busy = False

    def method(call: Any) -> Any:
        return lambda self, subject, *args, **kw: watch(self, subject, lambda: call(self, subject, *args, **kw))

    def function(which: Any) -> Any:
        def watched(subject: Any, *args: Any, **kwargs: Any) -> Any:
            return watch(which, subject, lambda: which(subject, *args, **kwargs))

        watched.__name__ = inspector.name(real(which))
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
    patches += [(cls, "run", method(vars(cls)["run"])) for cls in _family(MemoryPlanningPass) if "run" in vars(cls)]
    for pattern in (*_FUNCTIONS, *inspector.functions):
        patches += [(module, name, function(getattr(module, name))) for module, name in _functions(pattern)]
    if edge_pass := getattr(backend, "edge_pass", None):
        patches.append((backend, "edge_pass", function(edge_pass)))
    with _patched(patches):
        try:
            yield
        finally:
            busy = True  # for the wrappers that a pass manager has kept


@contextlib.contextmanager
def until_emitting(
    before_delegation: Callable[[Any], None], after_delegation: Callable[[], None] | None = None
) -> Iterator[None]:
    """Ends a lowering once its delegates are made, or when `Finished` is raised.

    With `after_delegation`, which is then called, it goes on through the passes of `to_executorch`.
    """

    def to_executorch(manager: Any, *args: Any, **kwargs: Any) -> Any:
        if after_delegation is None:
            raise Finished
        after_delegation()
        with mock.patch.object(_program, "ExecutorchProgramManager", side_effect=Finished):
            return finish(manager, *args, **kwargs)

    def to_backend(manager: Any, *args: Any, **kwargs: Any) -> Any:
        before_delegation(manager.exported_program())
        return delegate(manager, *args, **kwargs)

    delegate, finish = EdgeProgramManager.to_backend, EdgeProgramManager.to_executorch
    patches: list[tuple[Any, str, Any]] = [
        (EdgeProgramManager, "to_backend", to_backend),
        (EdgeProgramManager, "to_executorch", to_executorch),
    ]
    with _patched(patches), contextlib.suppress(Finished):
        yield


def preprocess_until(details: Any, holder: Any, function: str) -> contextlib.AbstractContextManager[None]:
    """For `without_builders`: the `preprocess` of a BackendDetails class ends where it calls `holder.function`."""
    preprocess = details.preprocess

    def passes_only(*args: Any, **kwargs: Any) -> Any:
        try:
            return preprocess(*args, **kwargs)
        except _PassesDone:
            return PreprocessResult(processed_bytes=b"")

    patches = [
        (holder, function, mock.Mock(side_effect=_PassesDone)),
        (details, "preprocess", staticmethod(passes_only)),
        (details, "preprocess_multimethod", vars(BackendDetails)["preprocess_multimethod"]),
    ]
    return _patched(patches)


def _undecorated(which: Any) -> Any:
    which = inspect.unwrap(which)
    return _undecorated(which.func) if isinstance(which, functools.partial) else which


def _functions(pattern: str) -> Iterator[tuple[Any, str]]:
    modules, _, names = pattern.partition(":")
    for module in loaded_modules(modules):
        for name in fnmatch.filter(vars(module), names):
            if inspect.isfunction(getattr(module, name)):
                yield module, name


def _family(base: type) -> set[type]:
    return {base}.union(*map(_family, type.__subclasses__(base)))


@contextlib.contextmanager
def _patched(patches: list[tuple[Any, str, Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in patches:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        yield
