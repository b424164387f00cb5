"""Patches that make ExecuTorch's passes cheaper, on the terms of `torch_speedups`.

Nearly every pass, and the verifier, runs each operator of the graph again on fake tensors, and most change nothing.
"""

import contextlib
import operator
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from executorch.exir.delegate import executorch_call_delegate, is_lowered_module
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from executorch.exir.pass_base import ExportPass, NodeMetadata, ProxyValue, _ExportPassBase
from executorch.exir.verification.arg_validator import EdgeOpArgValidator
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.node import map_aggregate
from torch.fx.passes.infra.pass_base import PassResult
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from edge_cts.backends.symbolic_speedups import expression_of

_LITERALS = int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format
_CALLBACKS = "placeholder", "call_operator", "call_sym", "call_getitem", "output", "_fx"
_HOOKS = "ExportTracer", "ExportInterpreter", *_CALLBACKS
_TRACERS = ExportPass.ExportTracer, _ExportPassBase.ExportTracer


class _Indescribable(Exception):
    """A value of which more than its description may decide a result."""


class _Itself:
    """Equal only for the very same object, which it does not keep alive."""

    def __init__(self, value: object) -> None:
        self.value = weakref.ref(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and self.value() is other.value() is not None


@dataclass
class _Making:
    call: Any
    result: Any  # as it was made, since a pass may alter it
    last_graph: weakref.ref[torch.fx.Graph]  # No two nodes of one graph may get the same tensor.


_MAKINGS = WeakIdKeyDictionary()  # by the first tensor of a result


def spare_passes_their_retracing() -> None:
    _keep_fake_results()
    _retrace_only_what_has_changed()


def _keep_fake_results() -> None:
    """A node keeps its result, if that was made by the same operator from operands of the same description."""
    general = _ExportPassBase._fx

    def trace(self: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: NodeMetadata) -> Any:
        tracer, earlier = self.tracer, meta.data.get("val")
        if target is operator.getitem and type(tracer) in _TRACERS and _picks_a_tensor(*args):
            return _traced_as(args[0].data[args[1]], tracer, target, (args, kwargs), meta)
        call = _call(target, args, kwargs) if type(tracer) in _TRACERS else None
        making = _making_of(earlier, call)
        if making is None or making.last_graph() is tracer.graph:
            traced = general(self, kind, target, args, kwargs, meta)
            if call is not None:
                _note(traced.data, call, (args, kwargs), tracer.graph)
            return traced
        making.last_graph = weakref.ref(tracer.graph)
        return _traced_as(earlier, tracer, target, (args, kwargs), meta)

    _ExportPassBase._fx = trace
    EdgeOpArgValidator.__bases__ = (_SparingInterpreter,)


def _retrace_only_what_has_changed() -> None:
    """A pass that edits its graph ends by tracing it. Tracing again what was just traced would give its like."""
    general = ExportPass.call_submodule
    traced: weakref.WeakKeyDictionary[GraphModule, Any] = weakref.WeakKeyDictionary()

    def call_submodule(self: Any, module: GraphModule, inputs: tuple[Any, ...]) -> Any:
        if not _only_traces(self):
            return general(self, module, inputs)
        if module in traced and traced[module] == _contents(module, inputs):
            return PassResult(module, True)
        result = general(self, module, inputs)
        if contents := _contents(result.graph_module, inputs):
            traced[result.graph_module] = contents
        return result

    ExportPass.call_submodule = call_submodule


def _only_traces(export_pass: ExportPass) -> bool:
    """Whether it overrides nothing that is called on the way."""
    own = vars(export_pass)
    return all(name not in own and getattr(type(export_pass), name) is getattr(ExportPass, name) for name in _HOOKS)


def _contents(module: GraphModule, inputs: tuple[Any, ...]) -> list[Any] | None:
    """All that tracing reads or sets. It holds no node, which would keep the module alive."""
    try:
        contents = [_context(), _described(inputs)]
        for node in module.graph.nodes:
            if node.op not in ("placeholder", "call_function", "output") or _has_effects(node.target):
                return None
            operands = _described((node.args, list(node.kwargs.items())))
            contents.append((node.name, node.target, node.type, operands, _described(node.meta.get("val"))))
    except _Indescribable:
        return None
    return contents


def _has_effects(target: Any) -> bool:
    op = target._op if isinstance(target, EdgeOpOverload) else target
    return op._schema.is_mutable if isinstance(op, torch._ops.OpOverload) else isinstance(op, torch._ops.OperatorBase)


def _picks_a_tensor(source: Any, position: Any) -> bool:
    listed = isinstance(source, ProxyValue) and isinstance(source.data, list | tuple) and type(position) is int
    return listed and isinstance(source.data[position], FakeTensor)


class _SparingInterpreter(torch.fx.Interpreter):
    node: torch.fx.Node

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        earlier = self.node.meta.get("val")
        return earlier if _making_of(earlier, _call(target, args, kwargs)) else target(*args, **kwargs)


def _traced_as(result: Any, tracer: Any, target: Any, operands: Any, meta: NodeMetadata) -> ProxyValue:
    def argument(each: Any) -> Any:
        if isinstance(each, ProxyValue):
            return each.proxy.node
        return each if type(each) in _LITERALS else tracer.create_arg(each)

    is_aten = isinstance(target, torch._ops.OpOverload)
    name = tracer.graph._target_to_str(target.overloadpacket.__name__) if is_aten else None
    node = tracer.create_node("call_function", target, *map_aggregate(operands, argument), name)
    node.meta.update(meta.data)
    if isinstance(result, FakeTensor):
        node.meta.update(val=result, tensor_meta=None)
    else:
        tracer.set_metadata(node, result)
    return ProxyValue(result, tracer.proxy(node))


def _call(target: Any, args: Any, kwargs: Any) -> Any:
    """All that decides a fake result, or None."""
    op = target._op if isinstance(target, EdgeOpOverload) else target
    functional = isinstance(op, torch._ops.OpOverload) and not op._schema.is_mutable
    if not (functional or op is executorch_call_delegate):
        return None
    try:
        return op, _context(), _described(args), _described(list(kwargs.items()))
    except _Indescribable:
        return None


def _context() -> Any:
    mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    if mode is None or get_proxy_mode():
        raise _Indescribable
    in_python = torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PythonDispatcher)
    return _Itself(mode), in_python, torch.get_default_dtype(), torch.is_grad_enabled()


def _described(value: Any) -> Any:
    value = value.data if isinstance(value, ProxyValue) else value
    kind = type(value)
    if kind in _LITERALS:
        return kind, value
    if kind is torch.fx.Node:
        return value.name
    if kind is float:
        return kind, value.hex()
    if kind is torch.Tensor and not value.is_inference():
        return _Itself(value), value._version
    if kind is FakeTensor and value.constant is not None:
        return _described(value.constant)
    if kind is FakeTensor and value.layout == torch.strided:
        sizes = *value.shape, *value.stride(), value.storage_offset()
        sizes = tuple(map(_size, sizes)) if value._has_symbolic_sizes_strides else sizes
        return sizes, value.dtype, value.fake_device, value.requires_grad, value.is_conj(), id(value.fake_mode)
    if kind is torch.SymInt:
        return _size(value)
    if isinstance(value, list | tuple):
        return [*map(_described, value)]
    if is_lowered_module(value):
        return _Itself(value)
    raise _Indescribable


def _size(size: int | torch.SymInt) -> Any:
    if not isinstance(size, int) and size.node.hint is None:  # It depends on data, and each pass names it anew.
        raise _Indescribable
    return expression_of(size)


def _first(result: Any) -> FakeTensor | None:
    first = result[0] if isinstance(result, list | tuple) and result else result
    return first if isinstance(first, FakeTensor) and first.constant is None else None


def _making_of(result: Any, call: Any) -> _Making | None:
    """If that very call has made it."""
    making: _Making | None = None if call is None or (first := _first(result)) is None else _MAKINGS.get(first)
    with contextlib.suppress(_Indescribable):
        if making and making.call == call and making.result == (type(result), _described(result)):
            return making
    return None


def _note(result: Any, call: Any, operands: Any, graph: torch.fx.Graph) -> None:
    """A view is left out, since it belongs to one operand and not to any that is like it."""
    given = (each.data if isinstance(each, ProxyValue) else each for each in tree_leaves(operands))
    if (first := _first(result)) is not None and _memories(list(given)).isdisjoint(_memories(result)):
        with contextlib.suppress(_Indescribable):
            _MAKINGS[first] = _Making(call, (type(result), _described(result)), weakref.ref(graph))


def _memories(values: Any) -> set[int]:
    strided = (each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and each.layout == torch.strided)
    return {each.untyped_storage()._cdata for each in strided}
