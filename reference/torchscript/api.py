"""Every call into `torch._C` that the TorchScript references, their checks and their backend make."""

import functools
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

# torch's stubs lack most methods of these classes, so the names only tell the reader what is meant.
Graph: TypeAlias = Any
NodeBlock: TypeAlias = Any
Node: TypeAlias = Any
Value: TypeAlias = Any
Type: TypeAlias = Any
Schema: TypeAlias = Any
Argument: TypeAlias = Any

_C: Any = torch._C
_kept_alive: list[Any] = []  # graphs hold raw pointers into libraries and compilation units


def new_graph() -> Graph:
    return _C.Graph()


def parse(text: str) -> Graph:
    """Parse IR text. Unlike torch's parser, keep the names of all values."""
    graph = _C.parse_ir(text)
    names = iter(re.findall(r"%([\w.]+) :", text))

    def name_values(block: NodeBlock) -> None:
        name(block.inputs())
        for node in block.nodes():
            name(node.outputs())
            for inner in node.blocks():
                name_values(inner)

    def name(values: Sequence[Value]) -> None:
        for value in values:
            text = next(names, None)
            if text is None:
                raise ValueError("every value needs a type, written as `%name : Type`")
            if not text.isdigit():
                value.setDebugName(text)

    name_values(graph)
    return graph


def script(source: str) -> Graph:
    """Compile TorchScript source, and give the graph of its function `forward`. It may name `torch`."""
    names: Any = SimpleNamespace(torch=torch, Tensor=torch.Tensor)
    unit = _C.CompilationUnit()
    unit.define(source, torch._jit_internal.createResolutionCallbackFromEnv(names))
    graph = unit.forward.graph.copy()
    if graph.findNode("prim::CallFunction") is not None:
        _kept_alive.append(unit)
    return graph


def interpret(graph: Graph, inputs: Sequence[Any]) -> Any:
    """Run a graph that has one output, node by node, with no optimisation."""
    return _C._jit_interpret_graph(graph.copy(), tuple(inputs))  # it would write the inputs' types into the graph


def as_function(graph: Graph) -> Callable[..., tuple[Any, ...]]:
    """Like `interpret`, for many calls and any number of outputs."""
    graph = graph.copy()
    outputs = list(graph.outputs())
    packed = graph.appendNode(graph.create("prim::TupleConstruct", outputs)).output()
    packed.setType(_C.TupleType([value.type() for value in outputs]))
    for _ in outputs:
        graph.eraseOutput(0)
    graph.registerOutput(packed)
    function = _C._create_function_from_graph("forward", graph)

    def call(*inputs: Any) -> tuple[Any, ...]:
        with torch.jit.optimized_execution(False):
            return tuple(function(*inputs))

    return call


def tensor_type(dtype: torch.dtype | None = None, sizes: Sequence[int | None] | None = None) -> Type:
    """A size of None is unknown, so `[None, None]` states only the rank."""
    result = _C.TensorType.get()
    result = result if dtype is None else result.with_dtype(dtype)
    return result if sizes is None else result.with_sizes(list(sizes))


def list_type(element: Type) -> Type:
    return _C.ListType(element)


@functools.cache
def parse_schema(text: str) -> Schema:
    return _C.parse_schema(text)


def schema_of(node: Node) -> Schema | None:
    text = node.schema()
    return None if text == "(no schema)" else parse_schema(text)


def operator_of(schema: Schema) -> Any:
    """The callable in `torch.ops`, or None if only the interpreter has one."""
    namespace, name = schema.name.split("::")
    return getattr(getattr(getattr(torch.ops, namespace), name, None), schema.overload_name or "default", None)


def schemas_for(kind: str) -> list[Schema]:
    return list(_C._jit_get_schemas_for_operator(kind))


def register_kind(kind: str, *, pure: bool) -> None:
    """Let torch's passes accept nodes of this kind, with any arguments. A kind that it knows is left alone.

    They take a pure node to give fresh values and do nothing else, and assume the worst of any other.
    """
    if not schemas_for(kind):
        namespace, name = kind.split("::")
        library = _C._dispatch_library("FRAGMENT", namespace, "")
        library.define(f"{name}(...) -> ...", "PURE_FUNCTION" if pure else "CONSERVATIVE")
        _kept_alive.append(library)


def register_operator(schema: str, function: Callable[..., Any]) -> None:
    """Define an operator, such as `ns::f(Tensor x) -> Tensor`, unless there is one of that name."""
    kind = schema.partition("(")[0]
    if not schemas_for(kind):
        torch.library.define(kind, schema.removeprefix(kind))
        torch.library.impl(kind, "CompositeExplicitAutograd", function)


def inline_calls(graph: Graph) -> None:
    _C._jit_pass_inline(graph)


def remove_mutation(graph: Graph) -> None:
    _C._jit_pass_remove_mutation(graph)


def eliminate_common_subexpressions(graph: Graph) -> None:
    _C._jit_pass_cse(graph)


def eliminate_dead_code(graph: Graph) -> None:
    _C._jit_pass_dce_graph(graph)  # unlike _jit_pass_dce, this one follows aliases


def torch_propagate_dtypes(graph: Graph) -> bool:
    """torch's own dtype propagation, after the shape propagation that gives it ranks."""
    _C._jit_pass_propagate_shapes_on_graph(graph)
    return bool(_C._jit_pass_propagate_dtype(graph))
