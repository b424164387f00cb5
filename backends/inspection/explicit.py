"""Turns a snapshot into an ATen program that says in operators all that the graph said in metadata."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.backends.edge_graph import call_aten
from edge_cts.backends.inspection.pass_inspector import PassInspector
from edge_cts.backends.inspection.snapshot import Snapshot
from edge_cts.reference.programs.editing import assemble, copy_graph
from edge_cts.reference.programs.running import as_declared, node_values
from edge_cts.reference.programs.state import stored_tensors


def make_explicit(program: ExportedProgram, inputs: Sequence[Any], inspector: PassInspector) -> ExportedProgram:
    """As `explicit`, for a program of either dialect. It is left as it is."""
    return explicit(Snapshot(program.graph_module, program, inspector), inputs)


def explicit(snapshot: Snapshot, inputs: Sequence[Any]) -> ExportedProgram:
    """Node names are kept, and every tensor becomes a placeholder.

    Passes leave `meta["val"]` missing or stale, so the program is run once on the flat `inputs` to mend it.
    """
    graph, _ = copy_graph(snapshot.graph)
    graph.output_node().args = (tuple(tree_leaves(graph.output_node().args[0])),)
    for node in graph.nodes:
        call_aten(node)
        _numbers_as_tensors(node)
    constants = {node: snapshot.held[node.name] for node in graph.nodes if node.name in snapshot.held}

    snapshot.inspector.spell_out(graph, constants)
    for node in graph.nodes:
        if node.op == "call_function" and (function := snapshot.inspector.operators.get(str(node.target))):
            node.target = _as_inexact_operator(function)

    program = _program(graph, constants, snapshot)
    for node, value in node_values(program, inputs).items():
        if node.op != "output" and not _describes(node.meta.get("val"), value):
            node.meta["val"] = map_aggregate(value, lambda x: x.to("meta") if isinstance(x, torch.Tensor) else x)
    return program


def retraced(program: ExportedProgram, inputs: Sequence[Any], inspector: PassInspector) -> ExportedProgram:
    """A copy of an explicit program that a transformation can take: one fake mode gives every `meta["val"]`."""
    graph, copies = copy_graph(program.graph)
    for node in graph.nodes:  # What is spelled out must not be said a second time.
        node.meta = {key: value for key, value in node.meta.items() if key not in inspector.metadata}
    stored = {copies[node]: value for node, value in stored_tensors(program).items()}
    given = dict(zip((n for n in graph.find_nodes(op="placeholder") if n not in stored), inputs, strict=True))
    # The inputs alone know which sizes are dynamic.
    fakes = [node.meta["val"] for node in given if isinstance(node.meta["val"], FakeTensor)]
    mode = fakes[0].fake_mode if fakes else FakeTensorMode()
    for node, value in (stored | given).items():
        if isinstance(value, torch.Tensor) and (node in stored or not mode.is_our_fake(node.meta["val"])):
            node.meta["val"] = mode.from_tensor(value.detach(), static_shapes=True)
    with mode, enable_python_dispatcher(), torch.no_grad():
        for node in graph.nodes:
            if node.op == "call_function" and not any(x.op == "get_attr" for x in node.all_input_nodes):
                node.meta["val"] = as_declared(node, lambda operand: operand.meta["val"])
    signature = program.graph_signature
    return assemble(
        program.graph_module,
        graph,
        signature.input_specs,
        signature.output_specs,
        program.state_dict,
        program.constants,
    )


def _as_inexact_operator(function: Callable[..., Any]) -> Callable[..., Any]:
    """The comparator finds how far rounding reaches by moving what ATen operators take and give, so put some around."""

    def exposed(tensor: torch.Tensor) -> Any:
        return torch.ops.aten.mul.Scalar(tensor, 1) if tensor.is_floating_point() else tensor

    def own_operator(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, exposed, (args, kwargs))
        return tree_map_only(torch.Tensor, exposed, function(*args, **kwargs))

    return own_operator


def _numbers_as_tensors(node: Node) -> None:
    """A pass may put a number where a tensor belongs, and leave it to a later pass to lift it."""
    op = node.target
    if isinstance(op, torch._ops.OpOverload) and not torch._C._should_allow_numbers_as_tensors(op._opname):
        for position, (value, formal) in enumerate(zip(node.args, op._schema.arguments, strict=False)):
            if isinstance(value, int | float) and isinstance(formal.type, torch.TensorType):
                node.update_arg(position, torch.tensor(value))


def _program(graph: Graph, constants: dict[Node, Any], snapshot: Snapshot) -> ExportedProgram:
    specs = {node: snapshot.specs[node.name] for node in graph.find_nodes(op="placeholder")}
    state = {str(specs[node].target): value for node, value in constants.items() if node in specs}
    lifted: dict[str, Node] = {}
    nested = {}

    def lift(name: str, tensor: torch.Tensor) -> Node:
        if name not in lifted:
            with graph.inserting_before(next(iter(graph.nodes))):
                lifted[name] = graph.placeholder(f"lifted_{len(lifted)}")
            specs[lifted[name]] = InputSpec(InputKind.BUFFER, TensorArgument(""), name, persistent=True)
            state[name] = tensor
        return lifted[name]

    def lifted_argument(value: Any) -> Any:
        return lift(f"argument_{id(value)}", value) if isinstance(value, torch.Tensor) else value

    for node in list(graph.nodes):
        if node.op == "get_attr" and isinstance(constants[node], torch.Tensor):
            node.replace_all_uses_with(lift(f"{node.target}", constants[node]))
            graph.erase_node(node)
        elif node.op == "get_attr":
            nested[node.target] = constants[node]
        elif node.op == "call_function":
            node.args = tuple(map_aggregate(argument, lifted_argument) for argument in node.args)

    results = graph.output_node().args[0]
    assert isinstance(results, tuple)
    outputs = snapshot.output_specs
    if len(outputs) != len(results):
        outputs = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(""), None) for _ in results]
    inputs = [specs[node] for node in graph.find_nodes(op="placeholder")]
    saved = {spec.target for spec in inputs if spec.kind is InputKind.PARAMETER or spec.persistent}
    # A snapshot holds equal tensors once. Here each is an object of its own, so that nothing takes them for tied.
    state = {name: value.detach() if isinstance(value, torch.Tensor) else value for name, value in state.items()}
    state_dict = {name: value for name, value in state.items() if name in saved}
    unsaved = {name: value for name, value in state.items() if name not in saved}
    return assemble(GraphModule(nested, graph), graph, inputs, outputs, state_dict, unsaved)


def _describes(declared: Any, value: Any) -> bool:
    if isinstance(value, tuple | list):
        fits = isinstance(declared, tuple | list) and len(declared) == len(value)
        return fits and all(map(_describes, declared, value))
    if not isinstance(value, torch.Tensor):
        return declared is not None
    if not isinstance(declared, torch.Tensor) or (declared.dtype, declared.dim()) != (value.dtype, value.dim()):
        return False
    return all(
        not isinstance(size, int) or size == real for size, real in zip(declared.shape, value.shape, strict=True)
    )
