"""Writes an exported model as TorchScript source, one operator a line.

torch.jit.script rejects most modern Python. torch.jit.trace takes it, but bakes in every size and value that Python
looked at, which would show as the backend's wrong result. An exported graph has neither trouble.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from edge_cts.backends.base import Inexpressible

_TEMPLATES: dict[Any, str] = {
    **{
        getattr(operator, name): f"{{}} {symbol} {{}}"
        for name, symbol in zip(
            ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "eq", "ne", "lt", "le", "gt", "ge"),
            ("+", "-", "*", "/", "//", "%", "**", "==", "!=", "<", "<=", ">", ">="),
            strict=True,
        )
    },
    operator.getitem: "{}[{}]",
    operator.neg: "-{}",
    operator.and_: "{} & {}",
    operator.or_: "{} | {}",
    math.floor: "torch.ops.aten.floor({})",
    math.ceil: "torch.ops.aten.ceil({})",
    math.trunc: "int({})",
    torch.sym_int: "int({})",
    torch.sym_float: "float({})",
    torch.sym_not: "not {}",
    torch.sym_max: "max({}, {})",
    torch.sym_min: "min({}, {})",
    torch.ops.aten.sym_size.int: "{}.size({})",
    torch.ops.aten.sym_numel.default: "{}.numel()",
}
# Export adds these to state what it assumed. They are not the model's.
_ASSUMPTIONS = frozenset(
    f"aten::{name}"
    for name in ("_assert_tensor_metadata", "_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size")
)
_MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_NUMBER_TYPES = {"bool": (bool, torch.SymBool), "int": (int, torch.SymInt), "float": (float, torch.SymFloat)}


@dataclass
class Script:
    """A function `forward` that takes the model's flat inputs and then `state`, and returns its flat outputs."""

    source: str = ""
    state: list[torch.Tensor] = field(default_factory=list)  # parameters, buffers and constants
    operators: dict[int, str] = field(default_factory=dict)  # the exported operator on each line, counted from 1
    dtypes: dict[str, str] = field(default_factory=dict)  # of the tensor variables, which TorchScript's syntax omits


def write_script(module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any) -> Script:
    exported = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes).module(check_guards=False)
    placeholders = exported.graph.find_nodes(op="placeholder")
    writer = _Writer()
    arguments = [f"input{index}" for index in range(len(placeholders))]
    results = writer.body(exported, arguments, "    ")
    parameters = [f"{name}: {_type_name(node)}" for name, node in zip(arguments, placeholders, strict=True)]
    parameters += [f"state{index}: Tensor" for index in range(len(writer.script.state))]
    lines = [f"def forward({', '.join(parameters)}):", *writer.lines, f"    return {_tuple(results)}", ""]
    writer.script.source = "\n".join(lines)
    return writer.script


class _Writer:
    def __init__(self) -> None:
        self.script = Script()
        self.lines: list[str] = []

    def body(self, module: Any, arguments: Sequence[str], indent: str) -> list[str]:
        """Write a graph's statements, and give the expressions of its results."""
        names: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                names[node] = self._attribute(operator.attrgetter(node.target)(module))
            elif node.op == "call_function":
                names[node] = self._call(node, names, indent)
            elif node.op not in ("placeholder", "output"):
                raise Inexpressible(f"TorchScript cannot express the call of {node.target}")
            if isinstance(example := node.meta.get("val"), torch.Tensor) and node in names:
                self.script.dtypes[names[node]] = str(example.dtype).removeprefix("torch.")
        results = module.graph.output_node().args[0]
        return [_render(result, names) for result in (results if isinstance(results, tuple | list) else [results])]

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            self.script.state.append(value.detach())
            return f"state{len(self.script.state) - 1}"
        if isinstance(value, fx.GraphModule):
            return value
        raise Inexpressible(f"TorchScript cannot hold a {type(value).__name__} as state")

    def _call(self, node: fx.Node, names: dict[fx.Node, Any], indent: str) -> str:
        target, name = node.target, f"v{len(self.lines)}"
        args: Any = node.args
        higher_order = torch.ops.higher_order
        if target in _TEMPLATES:
            expression = _TEMPLATES[target].format(*(f"({_render(arg, names)})" for arg in args))
        elif isinstance(target, torch._ops.OpOverload):
            if target._schema.name in _ASSUMPTIONS:
                return "None"
            expression = _operator_call(target, node, names)
            self.script.operators[len(self.lines) + 2] = str(target)
        elif target is higher_order.wrap_with_set_grad_enabled:
            return _tuple(self.body(names[args[1]], [_render(arg, names) for arg in args[2:]], indent))
        elif target is higher_order.cond:
            operands = [_render(arg, names) for arg in args[3]]
            for header, branch in ((f"if bool({_render(args[0], names)}):", args[1]), ("else:", args[2])):
                self.lines.append(indent + header)
                results = self.body(names[branch], operands, indent + "    ")
                self.lines.append(f"{indent}    {name} = {_tuple(results)}")
            return name
        elif target is higher_order.while_loop:
            self.lines.append(f"{indent}{name} = {_tuple([_render(arg, names) for arg in args[2]])}")
            operands = [*(f"{name}[{i}]" for i in range(len(args[2]))), *(_render(arg, names) for arg in args[3])]
            self.lines.append(f"{indent}while True:")
            (go_on,) = self.body(names[args[0]], operands, indent + "    ")
            self.lines += [f"{indent}    if not bool({go_on}):", f"{indent}        break"]
            results = self.body(names[args[1]], operands, indent + "    ")
            self.lines.append(f"{indent}    {name} = {_tuple(results)}")
            return name
        else:
            raise Inexpressible(f"TorchScript has nothing for {getattr(target, '__name__', target)}")
        if (number := _number_type(node.meta.get("val"))) is not None:
            expression = f"{number}({expression})"  # item() is a Scalar to TorchScript, and int ** int a float
        self.lines.append(f"{indent}{name} = {expression}")
        return name


def _operator_call(target: Any, node: fx.Node, names: dict[fx.Node, Any]) -> str:
    formals = {argument.name: argument.type for argument in target._schema.arguments}
    parts, by_name = [], False
    for key, value in (*zip(formals, node.args, strict=False), *node.kwargs.items()):
        # A dtype is an int here, so without its name `view(x, dtype)` would be read as a shape.
        by_name = by_name or key in node.kwargs or isinstance(value, torch.dtype)
        text = _render(value, names)
        expected = formals[key].getElementType() if formals[key].kind() == "OptionalType" else formals[key]
        if isinstance(value, list | tuple) and expected.annotation_str in ("List[int]", "List[Optional[Tensor]]"):
            text = f"torch.jit.annotate({expected.annotation_str}, {text})"
        elif expected.annotation_str == "float" and type(value) is int:
            text = _render(float(value), names)
        parts.append(f"{key}={text}" if by_name else text)
    return f"torch.ops.{target._schema.name.replace('::', '.')}({', '.join(parts)})"


def _render(value: Any, names: dict[fx.Node, Any]) -> str:
    match value:
        case fx.Node():
            return str(names[value])
        case list() | tuple():
            return f"[{', '.join(_render(item, names) for item in value)}]"
        case float() if not math.isfinite(value):
            return f"float('{value}')"
        case None | int() | float() | str():
            return repr(value)
        case complex():
            return f"complex({_render(value.real, names)}, {_render(value.imag, names)})"
        case torch.dtype():
            return str(torch.ops.prim.dtype(torch.empty(0, dtype=value)))
        case torch.device():
            return f"torch.device('{value}')"
        case torch.memory_format():
            return str(_MEMORY_FORMATS.index(value))
        case torch.strided:
            return "0"
    raise Inexpressible(f"TorchScript has no literal for {value!r}")


def _tuple(items: Sequence[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _number_type(value: Any) -> str | None:
    return next((name for name, types in _NUMBER_TYPES.items() if isinstance(value, types)), None)


def _type_name(placeholder: fx.Node) -> str:
    value = placeholder.meta.get("val")
    return "Tensor" if isinstance(value, torch.Tensor) else _number_type(value) or "Any"
