"""Turns a case into a sketch, by way of torch.export. This runs in a child process."""

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import Backend
from edge_cts.conformance.case import Case
from edge_cts.conformance.harness.preparation import as_checked, fresh
from edge_cts.conformance.models.prequantized import LIBRARIES
from edge_cts.conformance.models.sketches.sketch import NAMESPACES, Block, Ranges, Ref, Role, Sketch, Source, Step
from edge_cts.reference.programs.queries import module_path

_ROLES: dict[InputKind, Role] = {
    InputKind.USER_INPUT: "input",
    InputKind.PARAMETER: "parameter",
    InputKind.BUFFER: "buffer",
    InputKind.CONSTANT_TENSOR: "constant",
}
_PREFIXES = {"input": "x", "parameter": "w", "buffer": "b", "constant": "c"}
# `with torch.no_grad()` and `with torch.autocast(enabled=False)`, with the position of the body among the arguments.
_CONTEXTS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}


class NotWritable(Exception):
    """The model has something that a file with only torch in it cannot say."""


def capture(case: Case, backend: Backend, precision: str, seed: int) -> Sketch:
    """The model as the backend is given it, so already at the working precision and with every call."""
    model, program, _ = as_checked(case, backend, precision, seed)
    held = {**program.state_dict, **program.constants}
    given = zip(*map(tree_leaves, model.inputs), strict=True)
    sources: dict[object, Source] = {}
    numbers: Counter[str] = Counter()
    arguments: list[Any] = []
    for declared, node in zip(program.graph_signature.input_specs, program.graph.nodes, strict=False):
        if (role := _ROLES.get(declared.kind)) is None:
            raise NotWritable(f"it holds a {declared.kind.name.lower().replace('_', ' ')}")
        values = next(given) if role == "input" else (held[str(declared.target)],)
        if not isinstance(values[0], torch.Tensor):
            arguments.append(values[0])
            continue
        key = node if role == "input" else id(values[0])  # tied weights stay one tensor
        if key not in sources:
            name = f"{_PREFIXES[role]}{numbers[role]}"
            numbers[role] += 1
            sources[key] = Source(name, role, fresh(values), _ranges(node))
        arguments.append(Ref(sources[key].name))
    reader = _Reader()
    outputs = reader.read(program.graph_module, arguments)
    with backend.with_settings(model.settings):
        settings = tuple(sorted(map(str, backend.export_settings)))
    return Sketch(tuple(sources.values()), tuple(reader.steps), tuple(outputs), len(model.inputs), settings)


class _Reader:
    def __init__(self) -> None:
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
        args = tuple(_block(f"{name}_{at}", x) if isinstance(x, GraphModule) else x for at, x in enumerate(args))
        self.steps.append(Step(name, target, args, kwargs, _kind(node), _ranges(node), module_path(node)))
        return Ref(name)


def _block(name: str, module: GraphModule) -> Block:
    parameters = tuple(f"a{at}" for at, _ in enumerate(module.graph.find_nodes(op="placeholder")))
    reader = _Reader()
    outputs = reader.read(module, [*map(Ref, parameters)])
    return Block(f"{name}_body", parameters, tuple(reader.steps), outputs)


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
        if target.namespace not in ("aten", "prims", *LIBRARIES):
            raise NotWritable(f"{target} is no operator of PyTorch's own")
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


def _ranges(node: Node) -> Ranges:
    ranges = {}
    for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
            limits = size.node.shape_env.bound_sympy(size.node.expr)
            lower = int(limits.lower) if limits.lower.is_Integer else 0
            ranges[axis] = max(lower, 0), int(limits.upper) if limits.upper.is_Integer else None
    return ranges
