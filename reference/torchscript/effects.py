"""What nodes do besides giving results: which memory they share, read and write, and whether they act on the world.

torch's alias database cannot say from Python what a node writes, and believes schemas that hide an alias. This
analysis puts values that may share memory into one region. It may overstate sharing, and must never understate it.
"""

from collections.abc import Hashable, Iterable
from itertools import product

from edge_cts.reference.torchscript import api, graphs
from edge_cts.reference.torchscript.api import Graph, Node, Schema, Type, Value

Region = Hashable

# Whatever came from outside the graph, or went into a container, may be anything else of its sort that did.
_ANY_TENSOR, _ANY_CONTAINER = "tensors", "containers"
_GENERATOR = "generator"  # random operators write to it, which keeps them in order

_BUILDERS = frozenset({"prim::ListConstruct", "prim::TupleConstruct", "prim::DictConstruct"})
_EXTRACTORS = frozenset(
    {"prim::ListUnpack", "prim::TupleUnpack", "prim::TupleIndex", "prim::TupleSlice", "prim::GetAttr", graphs.CONSTANT}
)
_CREATORS = frozenset({"prim::Uninitialized", "prim::FusedConcat", "prim::isinstance", "prim::tolist"})
_VIEWS = frozenset({"prim::ConstantChunk", "prim::unchecked_cast", "prim::unchecked_unwrap_optional"})
_HARMLESS_BARRIERS = frozenset({"prim::Print", "prim::RaiseException", "aten::warn"})

# Their schemas promise a fresh result, but it can be an argument, or a view of one.
_UNDECLARED_VIEWS = graphs.aten_kinds(
    "dropout feature_dropout alpha_dropout feature_alpha_dropout type_as conj_physical dequantize to_dense",
    "atleast_1d atleast_2d atleast_3d broadcast_tensors meshgrid cartesian_prod einsum sum_to_size",
    "_unsafe_view unsafe_chunk unsafe_split unsafe_split_with_sizes set_ set_data",
) | {"fb::equally_split", "glow::fused_split"}

# They update running statistics when this argument is true, which their schemas do not say either.
_UNDECLARED_WRITERS = {
    "aten::batch_norm": "training",
    "aten::native_batch_norm": "training",
    "aten::_batch_norm_impl_index": "training",
    "aten::instance_norm": "use_input_stats",
}
_IMMUTABLE = frozenset(
    f"{name}Type" for name in ("Int", "SymInt", "Float", "Complex", "Bool", "Number", "String", "None", "DeviceObj")
)


class Effects:
    """The analysis of one graph. Ask it only about nodes and values that the graph had at the time."""

    def __init__(self, graph: Graph) -> None:
        self._parent: dict[Region, Region] = {}
        self._targets: dict[Node, list[Region]] = {}
        self._barriers: set[Node] = set()
        self._undeclared: list[Value] = []
        self._escape(graph.inputs())
        for node in graphs.all_nodes(graph):
            self._analyse(node)
        self._written = {self._find(target) for targets in self._targets.values() for target in targets}

    @property
    def none(self) -> bool:
        """The graph only computes values."""
        return not self._written and not self._barriers

    @property
    def hidden_from_torch(self) -> bool:
        """There is a write whose reach torch's own passes underestimate."""
        return any(map(self.is_written, self._undeclared))

    def is_barrier(self, node: Node) -> bool:
        """The node, or one within it, may raise on purpose, print, or do something unknown."""
        return any(inner in self._barriers for inner in graphs.with_nested(node))

    def is_opaque(self, node: Node) -> bool:
        """Nothing is known of what the node does, as of a call into Python."""
        return node in self._barriers and node.kind() not in _HARMLESS_BARRIERS

    def writes(self, node: Node) -> set[Region]:
        return {self._find(target) for inner in graphs.with_nested(node) for target in self._targets.get(inner, ())}

    def reads(self, node: Node) -> set[Region]:
        """Of the regions that anything writes, those that the node may read."""
        if not self._written:
            return set()
        return {region for value in graphs.free_values(node) for region in self._reach(value)} & self._written

    def writes_memory(self, node: Node) -> bool:
        return bool(self.writes(node) - {_GENERATOR})

    def is_random(self, node: Node) -> bool:
        return _GENERATOR in self.writes(node)

    def is_written(self, value: Value) -> bool:
        """Something may write to the value, or to what it holds."""
        return bool(self._written) and not self._written.isdisjoint(self._reach(value))

    def is_resized(self, container: Value) -> bool:
        """Something may change which elements the container has."""
        return self._find(container) in self._written

    def may_alias(self, one: Value, other: Value) -> bool:
        return not self._reach(one).isdisjoint(self._reach(other))

    def escapes(self, value: Value) -> bool:
        """Code that the graph does not show may hold the tensor, or the tensors in the container."""
        return self._find(_ANY_TENSOR) in self._reach(value)

    def _reach(self, value: Value) -> set[Region]:
        if not _is_mutable(value.type()):
            return set()
        regions = {self._find(value)}
        if not graphs.is_tensor(value):
            if _stays_closed(value):
                return regions.union(*map(self._reach, graphs.inputs_of(value.node())))
            regions.update(map(self._find, _contents(value.type())))
        return regions

    def _find(self, region: Region) -> Region:
        path = []
        while region in self._parent:
            path.append(region)
            region = self._parent[region]
        self._parent.update(dict.fromkeys(path, region))
        return region

    def _unite(self, one: Region, other: Region) -> None:
        one, other = self._find(one), self._find(other)
        if one is not other:
            self._parent[one] = other

    def _share(self, one: Value, other: Value) -> None:
        if _is_mutable(one.type()) and _is_mutable(other.type()):
            if graphs.is_tensor(one) == graphs.is_tensor(other):
                self._unite(one, other)
            else:  # one of them holds the other, as an Optional or a list does
                self._escape([one, other])

    def _escape(self, values: Iterable[Value]) -> None:
        for value in values:
            if _is_mutable(value.type()):
                self._unite(value, _ANY_TENSOR if graphs.is_tensor(value) else _ANY_CONTAINER)

    def _write(self, node: Node, value: Value, *, contents: bool) -> None:
        if _is_mutable(value.type()):
            self._targets.setdefault(node, []).extend([value, *(_contents(value.type()) if contents else ())])

    def _analyse(self, node: Node) -> None:
        kind, inputs, outputs = node.kind(), graphs.inputs_of(node), graphs.outputs_of(node)
        if kind == "prim::If":
            for block in graphs.blocks_of(node):
                for output, result in zip(outputs, block.outputs(), strict=True):
                    self._share(output, result)
        elif kind == "prim::Loop":
            (body,) = graphs.blocks_of(node)
            for output, *others in zip(
                outputs, inputs[2:], list(body.inputs())[1:], list(body.outputs())[1:], strict=True
            ):
                for other in others:
                    self._share(output, other)
            self._undeclared += outputs  # torch overlooks loops of no trips, and what one trip hands to the next
        elif kind in _BUILDERS:
            if not _stays_closed(outputs[0]):
                self._escape(inputs)
        elif kind in _EXTRACTORS:
            if kind != graphs.CONSTANT or outputs[0].type().kind() != "ListType":
                self._escape(outputs)
        elif kind in _VIEWS:
            for output in outputs:
                self._share(output, inputs[0])
        elif kind in _HARMLESS_BARRIERS:
            self._barriers.add(node)
        elif kind not in _CREATORS:
            schema = None if node.hasAttribute(graphs.SUBGRAPH) else api.schema_of(node)
            if schema is None or _has_side_effects(node, schema):
                self._assume_the_worst(node)
            else:
                self._follow_schema(node, schema)

    def _assume_the_worst(self, node: Node) -> None:
        self._barriers.add(node)
        self._escape([*graphs.inputs_of(node), *graphs.outputs_of(node)])
        for block in graphs.blocks_of(node):
            self._escape([*block.inputs(), *block.outputs()])
        self._targets[node] = [_ANY_TENSOR, _ANY_CONTAINER]

    def _follow_schema(self, node: Node, schema: Schema) -> None:
        kind, inputs, outputs = node.kind(), graphs.inputs_of(node), graphs.outputs_of(node)
        annotated = [(a, value) for a, value in zip(schema.arguments, inputs, strict=False) if a.alias_info]
        for argument, value in annotated:
            alias = argument.alias_info
            if alias.is_write:  # in `Tensor(a!)[]` the list itself has no name, and its elements are written
                self._write(node, value, contents=not alias.before_set or value.type().kind() == "OptionalType")
            if "*" in alias.after_set:
                self._escape([value])
        for result, output in zip(schema.returns, outputs, strict=False):
            if result.alias_info:
                if "*" in result.alias_info.before_set:
                    self._escape([output])
                for argument, value in annotated:
                    if argument.alias_info.before_set & result.alias_info.before_set:
                        self._share(output, value)
            elif result.type.kind() in ("VarType", "OptionalType", "AnyType") and _is_mutable(output.type()):
                self._escape([output, *inputs])  # a generic operator can only hand on what it was given
        if kind in _UNDECLARED_VIEWS:
            for output, value in product(outputs or inputs[:1], inputs[:1] if kind == "aten::type_as" else inputs):
                self._share(output, value)
            self._undeclared += outputs or inputs
        if kind in _UNDECLARED_WRITERS and node.namedInput(_UNDECLARED_WRITERS[kind]).toIValue() is not False:
            for name in ("running_mean", "running_var"):
                self._write(node, node.namedInput(name), contents=True)
                if kind not in ("aten::batch_norm", "aten::instance_norm"):  # torch knows of these two
                    self._undeclared.append(node.namedInput(name))
        if node.isNondeterministic():
            self._targets.setdefault(node, []).append(_GENERATOR)


def _is_mutable(of: Type) -> bool:
    if of.kind() in ("OptionalType", "TupleType", "UnionType"):
        return any(map(_is_mutable, of.containedTypes()))
    return of.kind() not in _IMMUTABLE


def _contents(of: Type) -> set[Region]:
    """The regions of what a value of this type holds."""
    if of.kind() == "TensorType" or not _is_mutable(of):
        return set()
    inner = of.containedTypes()
    if not inner:  # an object, or Any
        return {_ANY_TENSOR, _ANY_CONTAINER}
    held = {_ANY_TENSOR if part.kind() == "TensorType" else _ANY_CONTAINER for part in inner if _is_mutable(part)}
    return held.union(*map(_contents, inner))


def _stays_closed(container: Value) -> bool:
    """It is built in the graph and only read whole, as by `cat` or by returning it, so its elements do not escape."""

    def reads_whole(user: Node, position: int) -> bool:
        if user.kind() == "prim::Return":
            return user.owningBlock().owningNode() is None
        if not user.kind().startswith("aten::") or user.kind() in _UNDECLARED_VIEWS:
            return False
        schema = api.schema_of(user)
        if schema is None or schema.is_mutable or position >= len(schema.arguments):
            return False
        gives_tensors = all(result.type.kind() == "TensorType" for result in schema.returns)
        return gives_tensors and not schema.arguments[position].alias_info

    return container.node().kind() in _BUILDERS and all(reads_whole(use.user, use.offset) for use in container.uses())


_side_effects: dict[str, bool] = {}


def _has_side_effects(node: Node, schema: Schema) -> bool:
    """torch does not tell Python, so see whether it keeps such a node when nothing uses the results."""
    if schema.is_mutable or node.kind() in _UNDECLARED_WRITERS:
        return False
    key = node.schema()
    if key not in _side_effects:
        trial = api.new_graph()
        trial.appendNode(trial.createClone(node, lambda value: trial.addInput().setType(value.type())))
        api.eliminate_dead_code(trial)
        _side_effects[key] = node.outputsSize() == 0 or any(True for _ in trial.nodes())
    return _side_effects[key]
