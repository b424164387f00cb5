"""Patches to torch's private API that make exporting cheaper, and change no byte of any program.

All such patches are applied here, and only to the versions that they were checked on. EDGE_CTS_NO_SPEEDUPS=1 turns
them off.
"""

import dataclasses
import functools
import importlib.metadata
import operator
import os
from collections.abc import Callable
from typing import Any

import cachetools
import torch
from torch.fx.immutable_collections import immutable_list

from edge_cts.backends import decomposition_speedups, symbolic_speedups
from edge_cts.reference.tried_versions import TORCH_BY_EXECUTORCH, release

# To ExecuTorch. An adapter's module adds those that concern its backend.
BACKEND_PATCHES: list[Callable[[], None]] = []


def may_patch_torch() -> bool:
    return release(torch.__version__) in TORCH_BY_EXECUTORCH.values() and not os.environ.get("EDGE_CTS_NO_SPEEDUPS")


@functools.cache
def apply_speedups() -> bool:
    """Whether they were applied."""
    if not may_patch_torch():
        return False
    decomposition_speedups.prepare_decompositions_once()
    _remember_generated_code()
    _share_provenance()
    _remember_names_of_operators()
    _remember_kinds_of_inputs()
    _compare_names_of_modules_directly()
    _pass_plain_arguments_directly()
    _flatten_cache_keys_directly()
    symbolic_speedups.remember_symbolic_arithmetic()
    symbolic_speedups.remember_memory_formats()
    symbolic_speedups.trace_no_sizes_of_memory()
    if BACKEND_PATCHES and release(importlib.metadata.version("executorch")) in TORCH_BY_EXECUTORCH:
        for patch in dict.fromkeys(BACKEND_PATCHES):
            patch()
    # Every traced node would otherwise record the Python stack, which no program holds.
    torch.fx.config.do_not_emit_stack_traces = True
    return True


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


def _remember_kinds_of_inputs() -> None:
    """To tell whether one node is a weight, a signature makes a table of all. Make it again only after a change."""
    from torch.export.graph_signature import ExportGraphSignature, InputSpec, TensorArgument

    tables: dict[str, tuple[list[InputSpec], Any]] = {}

    def set_field(spec: object, name: str, value: Any) -> None:
        if name in vars(spec):
            tables.clear()
        object.__setattr__(spec, name, value)

    def table(name: str, general: Callable[[Any], Any], signature: Any) -> Any:
        specs, (earlier, _) = signature.input_specs, tables.get(name, ([], None))
        if not (specs and len(specs) == len(earlier) and all(map(operator.is_, specs, earlier))):
            tables[name] = list(specs), general(signature)
        return tables[name][1]

    for kind in InputSpec, TensorArgument:
        kind.__setattr__ = set_field  # type: ignore[method-assign]
    for name in "inputs_to_parameters", "inputs_to_buffers", "inputs_to_lifted_tensor_constants":
        general = vars(ExportGraphSignature)[name].fget
        setattr(ExportGraphSignature, name, property(functools.partial(table, name, general)))


def _compare_names_of_modules_directly() -> None:
    """To put one weight back in its layer, a pattern is made and tried for each of that layer's siblings."""
    unflatten = vars(importlib.import_module("torch.export.unflatten"))
    general = unflatten["_is_call_name"]
    unflatten["_is_call_name"] = lambda name, base: name.startswith(base) and general(name, base)


def _pass_plain_arguments_directly() -> None:
    """Each number and list among a node's arguments is first tried as a dozen rarer things."""
    from torch.fx.experimental.proxy_tensor import PythonKeyTracer
    from torch.fx.proxy import _create_arg_bypass

    general = PythonKeyTracer.create_arg
    kinds = int, float, bool, str, type(None), torch.dtype, torch.fx.Proxy, tuple, list, dict, immutable_list
    handlers: dict[type, Any] = {kind: _create_arg_bypass[kind] for kind in kinds}

    def create_arg(tracer: Any, a: object) -> Any:
        return handlers.get(type(a), general)(tracer, a)

    PythonKeyTracer.create_arg = create_arg  # type: ignore[method-assign, assignment]


def _flatten_cache_keys_directly() -> None:
    """The fake tensors' cache looks an operand up by some thirty numbers and flags, and asks each what it is."""
    from torch._subclasses.fake_tensor import TensorMetadata

    sizes = "shape", "stride", "storage_offset", "storage_bytes"
    flags = operator.attrgetter(*(each.name for each in dataclasses.fields(TensorMetadata) if each.name not in sizes))

    def flatten_into(metadata: Any, result: list[object], mode: Any, state: Any) -> None:
        result += len(metadata.shape), len(metadata.stride), flags(metadata)
        for size in *metadata.shape, *metadata.stride, metadata.storage_offset, metadata.storage_bytes:
            if isinstance(size, torch.SymInt):
                state.convert_sym_int(result, size)
            else:
                result.append(size)

    TensorMetadata._flatten_into = flatten_into  # type: ignore[method-assign, assignment]


def _remember_names_of_operators() -> None:
    """Each is put together from the operator's schema, several times for every node of every graph."""
    general: Any = torch._ops.OpOverload.__str__

    def name(op: Any) -> Any:
        if "_remembered_name" not in vars(op):
            op._remembered_name = general(op)
        return op._remembered_name

    torch._ops.OpOverload.__str__ = name  # type: ignore[method-assign]
