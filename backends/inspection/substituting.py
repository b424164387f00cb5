"""Runs a reference in the place of one real pass. It gets the pass's graph as an ATen program, and gives it back."""

import contextlib
import dataclasses
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult
from torch.export import ExportedProgram
from torch.export.graph_signature import (
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from edge_cts.backends.edge_graph import call_aten, call_edge, convert_module
from edge_cts.backends.inspection import hooks
from edge_cts.backends.inspection.edge_forms import in_edge_form, trace_missing
from edge_cts.backends.inspection.pass_inspector import PassInspector, Transformation
from edge_cts.reference.programs.editing import assemble
from edge_cts.reference.programs.state import placeholders, state_of


def in_place_of(
    name: str, reference: Transformation, inspector: PassInspector, backend: object
) -> contextlib.AbstractContextManager[None]:
    """Wherever the lowering calls that pass, and however it came by it."""

    def watch(step: Any, subject: Any, run: Callable[[], Any]) -> Any:
        module = getattr(subject, "graph_module", subject)
        if inspector.name(step) != name or not isinstance(module, GraphModule):
            return run()
        _Substitution(module, inspector, step).apply(reference)
        if isinstance(step, ExportedProgramPassBase):
            return ExportedProgramPassResult(subject, True)
        unmanaged = any(each.endswith(f":{name}") for each in inspector.functions)
        return subject if unmanaged or subject is not module else PassResult(module, True)

    return hooks.watching(watch, inspector, backend)


class _Substitution:
    """The module is changed in place, since some pipelines ignore what a pass returns. It keeps every placeholder."""

    def __init__(self, module: GraphModule, inspector: PassInspector, step: Any) -> None:
        self._module, self._inspector, self._step = module, inspector, step
        self._owner = _owner_of(module)
        self._is_edge = any(isinstance(node.target, EdgeOpOverload) for node in module.graph.nodes)
        self._attributes: dict[str, Node] = {}  # the module's own tensors, by the placeholders that stand for them

    def apply(self, reference: Transformation) -> None:
        given = self._as_program()
        made = reference(given)
        if len(made.graph_signature.output_specs) != len(given.graph_signature.output_specs):
            raise NotImplementedError("a reference cannot take the place of a pass while state is updated in place")
        if self._is_edge:
            made = in_edge_form(made, {node.name for node in given.graph.nodes})
        self._inspector.from_reference(self._step, made.graph, given.graph)
        trace_missing(made.graph)
        self._put_back(made)

    def _as_program(self) -> ExportedProgram:
        copy, owner = convert_module(self._module, call_aten), self._owner
        graph, state = copy.graph, state_of(owner) if owner else {}
        inputs = graph.find_nodes(op="placeholder")
        specs = list(owner.graph_signature.input_specs) if owner else [_user_input(node) for node in inputs]
        results = tuple(tree_leaves(graph.output_node().args[0]))
        graph.output_node().args = (results,)
        originals = {node.name: node for node in self._module.graph.nodes}
        for node in graph.find_nodes(op="get_attr"):
            if isinstance(value := operator.attrgetter(node.target)(copy), torch.Tensor):
                with graph.inserting_before(next(iter(graph.nodes))):
                    lifted = graph.placeholder(f"{node.name}_lifted")
                lifted.meta, self._attributes[lifted.name] = node.meta, originals[node.name]
                node.replace_all_uses_with(lifted)
                graph.erase_node(node)
                specs.insert(0, _constant(lifted, lifted.name))
                state[lifted.name] = value.detach()
        self._inspector.to_reference(self._step, graph)
        by_node = dict(zip(graph.find_nodes(op="placeholder"), specs, strict=True))
        trace_missing(graph, {node: state[spec.target] for node, spec in by_node.items() if spec.target in state})
        plain = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(""), None) for _ in results]
        outputs = owner.graph_signature.output_specs if owner else plain
        saved = dict(owner.state_dict) if owner else {}
        constants = {name: value for name, value in state.items() if name not in saved}
        program = assemble(copy, graph, specs, outputs, saved, constants)
        if owner:  # Making a graph functional needs them.
            program._module_call_graph, program._range_constraints = owner.module_call_graph, owner.range_constraints
        return program

    def _put_back(self, made: ExportedProgram) -> None:
        module, owner, old = self._module, self._owner, self._module.graph
        graph, state, specs = Graph(), state_of(made), placeholders(made)
        graph.set_codegen(old._codegen)
        kept = {node.name: node for node in specs}
        inputs = {node.name: _copied(graph, node) for node in old.find_nodes(op="placeholder")}
        new_specs = dict(zip(inputs.values(), owner.graph_signature.input_specs, strict=True)) if owner else {}
        first_input = next((node for node, spec in new_specs.items() if spec.kind is InputKind.USER_INPUT), None)
        copies: dict[Node, Node] = {}
        for name, node in kept.items():
            if name in inputs or name in self._attributes:
                copies[node] = inputs.get(name) or _copied(graph, self._attributes[name])
            elif owner:
                with graph.inserting_before(first_input or next(iter(graph.nodes), None)):
                    copies[node] = graph.placeholder(name)
                target = copies[node].target = copies[node].name
                target = _unused(target, state_of(owner))
                owner.constants[target] = state[str(specs[node].target)]
                new_specs[copies[node]] = _constant(copies[node], target)
            else:
                module.register_buffer(target := _unused(name, dir(module)), state[str(specs[node].target)])
                copies[node] = graph.get_attr(target)
            copies[node].meta = dict(node.meta)
        for node in made.graph.nodes:
            if node.op != "placeholder":
                copies[node] = graph.node_copy(node, copies.__getitem__)
                if self._is_edge:
                    call_edge(copies[node])
        output = graph.output_node()
        results = tree_leaves(output.args[0])
        output.args = (tree_unflatten(results, tree_flatten(old.output_node().args[0])[1]),)
        module.graph = graph
        if owner:
            ordered = [new_specs[node] for node in graph.find_nodes(op="placeholder")]
            named = map(_named_after, owner.graph_signature.output_specs, results)
            owner._graph_signature = ExportGraphSignature(ordered, list(named))


def _owner_of(module: GraphModule) -> ExportedProgram | None:
    """A pass gets a bare graph. Its weights are in the program that its nearest caller holds, if it has one."""
    frame = inspect.currentframe()
    while frame is not None:
        for held in frame.f_locals.values():
            if type(held) is ExportedProgram and held.graph_module is module:
                return held
        frame = frame.f_back
    return None


def _copied(graph: Graph, node: Node) -> Node:
    copy = graph.node_copy(node)
    copy.name = node.name  # fx would rename `input`, and the signature refers to it
    return copy


def _user_input(node: Node) -> InputSpec:
    return InputSpec(InputKind.USER_INPUT, TensorArgument(node.name), None)


def _constant(node: Node, target: str) -> InputSpec:
    return InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), target)


def _named_after(spec: OutputSpec, result: Any) -> OutputSpec:
    renamed = isinstance(result, Node)
    return dataclasses.replace(spec, arg=dataclasses.replace(spec.arg, name=result.name)) if renamed else spec


def _unused(name: str, taken: Any) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
