"""Patches to torch's private API that make exporting cheaper, and change no byte of any program.

All such patches are applied here, and only to the versions that they were checked on. EDGE_CTS_NO_SPEEDUPS=1 turns
them off.
"""

import dataclasses
import functools
import importlib.metadata
import os
from collections.abc import Callable
from typing import Any

import cachetools
import torch

CHECKED_VERSIONS = ("2.13.0", "2.15.0")
CHECKED_EXECUTORCH_VERSIONS = ("1.5.1", "1.6.0")
# To ExecuTorch. An adapter's module adds those that concern its backend.
BACKEND_PATCHES: list[Callable[[], None]] = []


@functools.cache
def apply_speedups() -> bool:
    """Whether they were applied."""
    if torch.__version__.partition("+")[0] not in CHECKED_VERSIONS or os.environ.get("EDGE_CTS_NO_SPEEDUPS"):
        return False
    _remember_composite_operators()
    _register_kernels_directly()
    _override_host_kernels_only()
    _remember_generated_code()
    _share_provenance()
    if BACKEND_PATCHES and importlib.metadata.version("executorch") in CHECKED_EXECUTORCH_VERSIONS:
        for patch in BACKEND_PATCHES:
            patch()
    # Every traced node would otherwise record the Python stack, which no program holds.
    torch.fx.config.do_not_emit_stack_traces = True
    return True


def _remember_composite_operators() -> None:
    """Each decomposition scans the whole dispatcher once for every namespace. Scan again only if it has grown."""
    from torch._export import utils
    from torch.export import decomp_utils, exported_program

    scan = utils._collect_all_valid_cia_ops
    remembered = functools.lru_cache(maxsize=1)(lambda dispatcher_size: scan())

    def collect() -> Any:
        return remembered(len(torch._C._dispatch_get_all_op_names()))

    for module in (utils, decomp_utils, exported_program):
        vars(module)["_collect_all_valid_cia_ops"] = collect


def _register_kernels_directly() -> None:
    """Most of py_impl's time goes on evaluating an inner function's annotations, 12,000 times a decomposition."""
    general = torch._ops.OperatorBase.py_impl

    def register(op: Any, key: Any, kernel: Any) -> Any:
        op.py_kernels[key] = kernel
        op._dispatch_cache.clear()
        return kernel

    def py_impl(op: Any, k: Any) -> Callable[..., Any]:
        ordinary = type(k) is torch._C.DispatchKey and k is not python_key and k not in op.py_kernels
        return functools.partial(register, op, k) if ordinary else general(op, k)

    python_key = torch._C.DispatchKey.Python
    torch._ops.OperatorBase.py_impl = py_impl  # type: ignore[method-assign, assignment]


def _override_host_kernels_only() -> None:
    """Each decomposition overrides every composite operator for 21 dispatch keys, of which a CPU build reaches four."""
    from torch.export import exported_program

    if torch.accelerator.current_accelerator() is None:
        for keys in (
            exported_program._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE,
            exported_program._BACKEND_KEYS_TO_OVERRIDE,
        ):
            keys[:] = [key for key in keys if key.name.endswith(("CPU", "Meta"))]


def _remember_generated_code() -> None:
    """Each pass writes and compiles its graph's Python code two or three times, and most leave the graph as it was."""
    from torch.fx import graph_module
    from torch.fx.graph import CodeGen

    generate, remembered = torch.fx.Graph.python_code, cachetools.LRUCache[Any, Any](64)
    read = "is_wrapped", "boxed_arg_indices"  # all of a node's meta that the code depends on

    def python_code(graph: Any, *args: Any, **kwargs: Any) -> Any:
        plain = type(graph._codegen) is CodeGen and graph._codegen._body_transformer is None
        if args or kwargs != {"root_module": "self", "record_func": False} or not plain:
            return generate(graph, *args, **kwargs)
        key = tuple(
            (node.op, node.name, node.target, node.type, repr((node.args, node.kwargs, *map(node.meta.get, read))))
            for node in graph.nodes
        )
        if key not in remembered:
            remembered[key] = generate(graph, **kwargs)
        return dataclasses.replace(remembered[key], globals=dict(remembered[key].globals))

    torch.fx.Graph.python_code = python_code  # type: ignore[method-assign, assignment]
    by_source = cachetools.cached(cachetools.LRUCache(64), key=lambda source, *args, **kwargs: source)
    vars(graph_module)["compile"] = by_source(compile)


def _share_provenance() -> None:
    """Each retrace deep-copies every node's whole history, which nothing ever changes."""
    from torch.fx.traceback import NodeSource

    NodeSource.__deepcopy__ = lambda self, memo: self  # type: ignore[attr-defined]
