"""Reads an FX graph as the steps of a sketch."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from edge_cts.conformance.models.prequantized import LIBRARIES
from edge_cts.conformance.models.sketches.sketch import NAMESPACES, Ranges, Ref, Step, Subgraph
from edge_cts.reference.programs.queries import module_path

# `with torch.no_grad()` and `with torch.autocast(enabled=False)`, with the position of the body among the arguments.
_CONTEXTS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}


class NotWritable(Exception):
    """The model has something that a file with only torch in it cannot say."""


class Reader:
    def __init__(self, custom_operators: bool = False) -> None:
        self.custom_operators = custom_operators  # whether they are allowed
        self.steps: list[Step] = []
        self._taken: set[str] = set()

    def read(self, module: GraphModule, arguments: Sequence[Any]) -> Any:
        """Append the module's steps, and give what it returns."""
        values: dict[Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                values[node] = self._call(node, *_plain((node.args, node.kwargs), values))
        return _plain(module.graph.output_node().args[0], values)

    def _call(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _is_custom(node.target) and not self.custom_operators:
            raise NotWritable(f"{node.target} is no operator of PyTorch's own, and no --import names what defines it")
        target = _expression(node.target)
        body = _CONTEXTS.get(target.rpartition(".")[2])
        if body is not None and not (body == _CONTEXTS["wrap_with_autocast"] and args[2]):
            return self.read(args[body], args[body + 1 :])
        if node.target is operator.getitem and isinstance(args[0], tuple | list):
            return args[0][args[1]]
        if target == "aten._assert_tensor_metadata.default":
            return None
        name = node.name
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        args = tuple(self._nested(f"{name}_{at}", x) if isinstance(x, GraphModule) else x for at, x in enumerate(args))
        self.steps.append(Step(name, target, args, kwargs, _kind(node), ranges_of(node), module_path(node)))
        return Ref(name)

    def _nested(self, name: str, module: GraphModule) -> Subgraph:
        parameters = tuple(f"a{at}" for at, _ in enumerate(module.graph.find_nodes(op="placeholder")))
        reader = Reader(self.custom_operators)
        outputs = reader.read(module, [*map(Ref, parameters)])
        return Subgraph(f"{name}_body", parameters, tuple(reader.steps), outputs)


def _is_custom(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target.namespace not in ("aten", "prims", *LIBRARIES)


def _plain(argument: Any, values: dict[Node, Any]) -> Any:
    """Without FX's own kinds of list and dict."""
    match argument:
        case Node():
            return values[argument]
        case tuple():
            return tuple(_plain(item, values) for item in argument)
        case list():
            return [_plain(item, values) for item in argument]
        case dict():
            return {key: _plain(item, values) for key, item in argument.items()}
    return argument


def _expression(target: Any) -> str:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"torch.ops.higher_order.{target.name()}"
    if isinstance(target, torch._ops.OpOverload):
        return str(target) if target.namespace == "aten" else f"torch.ops.{target}"
    name = getattr(target, "__name__", str(target))
    for space in ("operator", "math", "torch", "builtins"):
        if getattr(NAMESPACES[space], name, None) is target:
            return f"{space}.{name}"
    raise NotWritable(f"it calls {name}")


def _kind(node: Node) -> Any:
    match node.meta.get("val"):
        case torch.Tensor():
            return "tensor"
        case tuple() | list():
            return "tensors"
        case None:
            return "nothing"
    return "number"


def ranges_of(node: Node) -> Ranges:
    ranges = {}
    for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
            limits = size.node.shape_env.bound_sympy(size.node.expr)
            lower = int(limits.lower) if limits.lower.is_Integer else 0
            ranges[axis] = max(lower, 0), int(limits.upper) if limits.upper.is_Integer else None
    return ranges
