"""Reads the constants of an exported program, and writes the folded copy."""

import copy
import operator
from collections.abc import Collection, Mapping

import torch
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import ExportGraphSignature, InputKind, InputSpec, TensorArgument
from torch.fx import Graph, Node

_STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_GROWTH = "constant_propagation_growth"  # in meta["custom"], which torch.export.save keeps


class FoldError(ValueError):
    """A node that the reference cannot handle."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"cannot fold node '{node.name}' ({getattr(node.target, '__name__', node.target)}): {reason}")
        self.node = node.name


def require_aten(program: ExportedProgram) -> None:
    for node in program.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload):
            if node.target._schema.returns and "val" not in node.meta:
                raise FoldError(node, "it has no meta['val'] to give its shape and dtype")
        elif hasattr(node.target, "_schema"):
            raise FoldError(node, "it is no ATen operator. Convert an edge program with backends.edge_graph.to_aten")


def tensors_of(node: Node) -> list[torch.Tensor]:
    """The traced results of a node, if they are all dense tensors."""
    value = node.meta.get("val")
    values = list(value) if isinstance(value, tuple | list) else [value]
    tensors = [item for item in values if isinstance(item, torch.Tensor) and item.layout is torch.strided]
    return tensors if len(tensors) == len(values) else []


def stored_tensors(program: ExportedProgram) -> dict[Node, torch.Tensor]:
    """Parameters, buffers, lifted constants and tensor attributes, mutated or not."""
    state = {**program.state_dict, **program.constants}
    stored = {}
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        if spec.kind in _STATE:
            if spec.target not in state:
                raise FoldError(node, f"the program holds no value for '{spec.target}'")
            stored[node] = state[spec.target]
    for node in program.graph.find_nodes(op="get_attr"):
        stored[node] = operator.attrgetter(node.target)(program.graph_module)
    return {node: value for node, value in stored.items() if isinstance(value, torch.Tensor)}


def growth_so_far(program: ExportedProgram) -> int:
    return int(program.graph_module.meta.get("custom", {}).get(_GROWTH, 0))


def rebuild(
    program: ExportedProgram,
    constants: Collection[Node],
    folded: Collection[Node],
    values: Mapping[Node, torch.Tensor],
    growth: int,
) -> ExportedProgram:
    """Copy the program without the folded nodes. Those in `values` become lifted constants."""
    gone = set(folded)
    gone.update([node for node in constants if gone.issuperset(node.users)])
    signature = program.graph_signature
    inputs = dict(zip(program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    # torch wants tokens and state first, and the user's inputs last.
    leading = [node for node, spec in inputs.items() if spec.kind is not InputKind.USER_INPUT and node not in gone]
    trailing = [node for node, spec in inputs.items() if spec.kind is InputKind.USER_INPUT]

    graph = Graph()
    copies: dict[Node, Node] = {}

    def keep(node: Node) -> None:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].name = node.name  # fx would rename `input`, and the signature refers to it

    for node in leading:
        keep(node)
    taken = {node.name for node in program.graph.nodes} | program.state_dict.keys() | program.constants.keys()
    fake_mode = detect_fake_mode([node.meta.get("val") for node in program.graph.nodes]) or FakeTensorMode()
    lifted = {}
    for node, value in values.items():
        name = f"c_{node.name}"
        while name in taken:
            name += "_"
        taken.add(name)
        lifted[name] = value.detach().clone()  # Compact, in the same layout, and sharing memory with nothing.
        copies[node] = graph.placeholder(name)
        copies[node].meta["val"] = fake_mode.from_tensor(lifted[name], static_shapes=True)
    for node in trailing:
        keep(node)
    for node in program.graph.nodes:
        if node.op == "output":
            for returned in filter(values.__contains__, node.all_input_nodes):
                # A fresh tensor on every call, under the name that the signature knows.
                clone = graph.create_node("call_function", torch.ops.aten.clone.default, (copies[returned],))
                clone.name, clone.meta = returned.name, {**returned.meta, "val": copies[returned].meta["val"].clone()}
                copies[returned] = clone
        if node not in gone and node not in inputs:
            keep(node)

    specs = [
        *(inputs[node] for node in leading),
        *(InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(name), name) for name in lifted),
        *(inputs[node] for node in trailing),
    ]
    dropped = {spec.target for node, spec in inputs.items() if node in gone} - {spec.target for spec in specs}
    result = ExportedProgram(
        root=program.graph_module,
        graph=graph,
        graph_signature=copy.deepcopy(ExportGraphSignature(specs, signature.output_specs)),
        state_dict={key: value for key, value in program.state_dict.items() if key not in dropped},
        range_constraints=dict(program.range_constraints),
        module_call_graph=copy.deepcopy(program.module_call_graph),
        example_inputs=program.example_inputs,
        constants={key: value for key, value in program.constants.items() if key not in dropped} | lifted,
        verifiers=program.verifiers,
    )
    result.graph_module.meta["custom"] = {**program.graph_module.meta.get("custom", {}), _GROWTH: growth}
    return result
