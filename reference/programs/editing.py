"""Makes a program from another. The original is left as it is, and shares its tensors with the copy."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import (
    ConstantArgument,
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Graph, GraphModule, Node

from edge_cts.reference.programs.state import placeholders


def copy_graph(original: Graph) -> tuple[Graph, dict[Node, Node]]:
    """The copy, and the copy of each node. Names are kept."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    for node in original.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].name = node.name  # fx would rename `input`, and the signature refers to it
    return graph, copies


class Draft:
    """A copy of a program, whose `graph` may be edited. Placeholders come by `lift`, and go by being erased."""

    def __init__(self, program: ExportedProgram) -> None:
        self.original = program
        self.graph, self.copies = copy_graph(program.graph)
        self.fake_mode = detect_fake_mode([node.meta.get("val") for node in program.graph.nodes]) or FakeTensorMode()
        self._specs = {self.copies[node]: spec for node, spec in placeholders(program).items()}
        self._constants = dict(program.constants)

    def lift(self, value: torch.Tensor, name: str) -> Node:
        """A placeholder for a new constant."""
        # torch wants tokens and state first, and the user's inputs last.
        leading = {node for node, spec in self._specs.items() if spec.kind is not InputKind.USER_INPUT}
        with self.graph.inserting_before(next(node for node in self.graph.nodes if node not in leading)):
            node = self.graph.placeholder(name)
        target = node.target = node.name
        while target in self.original.state_dict or target in self._constants:
            target += "_"
        self._constants[target] = value
        self._specs[node] = InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), target)
        node.meta["val"] = self.fake_mode.from_tensor(value, static_shapes=True)
        return node

    def finish(self) -> ExportedProgram:
        inputs = [self._specs[node] for node in self.graph.find_nodes(op="placeholder")]
        dropped = {spec.target for spec in self._specs.values()} - {spec.target for spec in inputs}
        return assemble(
            self.original.graph_module,
            self.graph,
            inputs,
            self.original.graph_signature.output_specs,
            {name: value for name, value in self.original.state_dict.items() if name not in dropped},
            {name: value for name, value in self._constants.items() if name not in dropped},
            like=self.original,
        )


def assemble(
    root: GraphModule,
    graph: Graph,
    inputs: Sequence[InputSpec],
    outputs: Sequence[OutputSpec],
    state_dict: Mapping[str, Any],
    constants: Mapping[str, Any],
    like: ExportedProgram | None = None,
    verifiers: Sequence[Any] = (),
) -> ExportedProgram:
    """`root` holds the graph's attributes. The specs are in order, and are given the names that the graph has.

    The calling convention, the ranges of sizes and, unless given, the verifiers are those of `like`. Without it
    nothing is verified: between two passes, a graph need not keep the rules of any dialect.
    """
    returned: Any = graph.output_node().args[0]
    signature = ExportGraphSignature(
        [_named_after(spec, node) for spec, node in zip(inputs, graph.find_nodes(op="placeholder"), strict=True)],
        [_named_after(spec, result) for spec, result in zip(outputs, returned, strict=True)],
    )
    if like is None:
        return _Unverified(root, graph, signature, dict(state_dict), {}, [], constants=dict(constants))
    return (_Unverified if isinstance(like, _Unverified) else ExportedProgram)(
        root=root,
        graph=graph,
        graph_signature=signature,
        state_dict=dict(state_dict),
        range_constraints=dict(like.range_constraints),
        module_call_graph=copy.deepcopy(like.module_call_graph),
        example_inputs=like.example_inputs,
        constants=dict(constants),
        verifiers=list(verifiers or like.verifiers),
    )


class _Unverified(ExportedProgram):
    def _validate(self) -> None:  # type: ignore[misc]
        pass


def _named_after(spec: Any, node: Any) -> Any:
    if not isinstance(node, Node):
        return dataclasses.replace(spec, arg=ConstantArgument("", node))
    return dataclasses.replace(spec, arg=dataclasses.replace(spec.arg, name=node.name))
