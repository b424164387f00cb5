"""A graph as it stood at one moment. Passes rewrite graphs, metadata and weights in place, so all three are copied."""

import copy
import dataclasses
import operator
import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from executorch.exir.tensor import TensorSpec
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_map_only

from edge_cts.backends.edge_graph import call_aten, convert_module
from edge_cts.backends.inspection.pass_inspector import PassInspector
from edge_cts.reference.programs.editing import copy_graph
from edge_cts.reference.programs.listing import SCRATCH, WRITTEN, Spec, Written
from edge_cts.reference.programs.state import state_of

_NOTES = ("custom", "debug_handle")  # These change no result, but writing them counts as a pass's doing.


class Snapshot:
    """`program` says what the placeholders are; with none, all are inputs. `earlier` is the snapshot before this."""

    def __init__(
        self,
        module: GraphModule,
        program: ExportedProgram | None,
        inspector: PassInspector,
        earlier: "Snapshot | None" = None,
    ) -> None:
        self.inspector = inspector
        self._copies: dict[Any, torch.Tensor] = {}
        self._earlier_copies = earlier._copies if earlier else {}
        self.graph, _ = copy_graph(module.graph)
        for node in self.graph.nodes:
            node.meta |= {
                key: self._copied(node.meta[key]) for key in (*inspector.metadata, *_NOTES) if key in node.meta
            }
            _freeze_specs(node)
        self.notes = dict(module.meta)
        placeholders = self.graph.find_nodes(op="placeholder")
        given = [InputSpec(InputKind.USER_INPUT, TensorArgument(node.name), None) for node in placeholders]
        specs = program.graph_signature.input_specs if program else given
        self.specs = {node.name: copy.copy(spec) for node, spec in zip(placeholders, specs, strict=True)}
        self.output_specs = [copy.copy(spec) for spec in program.graph_signature.output_specs] if program else []
        self.inputs = [node for node in placeholders if self.specs[node.name].kind is InputKind.USER_INPUT]
        state = state_of(program) if program else {}
        # By node name: the parameters, buffers, constants and nested graphs.
        self.held = {
            node.name: self._copied(state[str(self.specs[node.name].target)])
            for node in placeholders
            if node not in self.inputs
        }
        for node in self.graph.nodes:
            if node.op == "get_attr":
                self.held[node.name] = self._copied(operator.attrgetter(str(node.target))(module))
        self._earlier_copies = {}
        inspector.carry_over(self.graph, earlier.graph if earlier else None)

    @cached_property
    def metadata_keys(self) -> set[str]:
        return {key for node in self.graph.nodes for key in node.meta}

    @cached_property
    def fingerprint(self) -> list[str]:
        """Blind to what retracing alone changes: names, and where constants and getitems stand."""
        digests = {id(tensor): digest for digest, tensor in self._copies.items()}
        names: dict[Node, str] = {}

        def described(value: Any) -> Any:
            if isinstance(value, Node):
                return names[value]
            if isinstance(value, GraphModule):
                return value.code
            if isinstance(value, torch.Tensor):
                return digests.get(id(value)) or _digest(value)
            return value

        lines: list[str] = []
        for node in self.graph.nodes:
            noted = {key: node.meta[key] for key in self.inspector.metadata if node.meta.get(key, False) is not False}
            noted |= {key: node.meta[key] for key in _NOTES if node.op == "call_function" and node.meta.get(key)}
            what = self.held.get(node.name, node.target if node.op != "placeholder" else "input")
            line = str(_plain(map_aggregate((node.op, what, node.args, node.kwargs, noted), described)))
            line = f"{line} {getattr(node.target, '__module__', '')}"
            if node.op == "get_attr" or node.target is operator.getitem:
                names[node] = line
            else:
                names[node] = f"%{len(lines)}"
                lines.append(line)
        return lines

    def _copied(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            digest = _digest(value)
            if digest not in self._copies:
                known = self._earlier_copies.get(digest)
                self._copies[digest] = value.detach().clone() if known is None else known
            return self._copies[digest]
        if isinstance(value, Mapping):
            return {key: self._copied(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._copied, value))
        if isinstance(value, GraphModule):
            return convert_module(value, _copy_nested)
        return copy.copy(value) if dataclasses.is_dataclass(value) else value


def call_aten_and_note(node: Node) -> None:
    """As `call_aten`, and the node keeps a note of what it called."""
    if node.op == "call_function":
        in_edge_dialect = isinstance(node.target, EdgeOpOverload)
        op: Any = getattr(node.target, "_op") if in_edge_dialect else node.target  # noqa: B009
        name = str(op) if isinstance(op, torch._ops.OpOverload) else op.__name__
        order: Any = node.kwargs.get("dim_order")
        node.meta[WRITTEN] = Written(name, in_edge_dialect, order)
    call_aten(node)


def _copy_nested(node: Node) -> None:
    _freeze_specs(node)
    call_aten_and_note(node)


def _freeze_specs(node: Node) -> None:
    if "spec" in node.meta:
        node.meta["spec"] = tree_map_only(TensorSpec, _frozen, node.meta["spec"])
    if SCRATCH in node.meta:
        node.meta[SCRATCH] = [each if isinstance(each, Spec) else _frozen(each.spec) for each in node.meta[SCRATCH]]


def _frozen(spec: Any) -> Spec:
    kind = spec.device.name.lower()
    return Spec(
        spec.dtype,
        tuple(spec.shape),
        tuple(spec.dim_order),
        spec.is_static_shape_tensor,
        kind if kind == "cpu" else f"{kind}:{spec.device_index}",
        spec.alignment,
        None if None in (spec.mem_id, spec.mem_offset) else (spec.mem_id, spec.mem_offset),
    )


def _digest(tensor: torch.Tensor) -> tuple[Any, ...]:
    data = tensor.detach().resolve_conj().flatten().contiguous()
    content = zlib.crc32(data.as_strided(data.shape, (1,)).view(torch.uint8).numpy().data)
    return tensor.dtype, tuple(tensor.shape), tensor.stride(), content


def _plain(value: Any) -> Any:
    """Retracing turns tuples into lists."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value
