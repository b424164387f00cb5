"""What the backends that are made of references share: an ExecuTorch partitioner, and the graph of a partition."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Self

import torch
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.tensor import dim_order_from_stride
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from edge_cts.backends.edge_graph import to_aten
from edge_cts.reference.emitted.graph import Graph
from edge_cts.reference.lowerings import OpSet, rule_for
from edge_cts.reference.lowerings.claiming import always_lowers, claim
from edge_cts.reference.lowerings.driver import Layouts, lower_with
from edge_cts.reference.programs.queries import is_quantization, is_tensor

Transformation = Callable[[ExportedProgram], ExportedProgram]


class RuntimeId(str):
    """ExecuTorch has one name for the class that compiles a partition and for the delegate that runs it.

    This is written into the program as the real delegate's name, and is equal to the name of our own class.
    """

    compiler: str

    def __new__(cls, delegate: str, compiler: str = "") -> Self:
        self = super().__new__(cls, delegate)
        self.compiler = compiler
        return self

    def __eq__(self, other: object) -> bool:
        return self.compiler == getattr(other, "compiler", other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.compiler)

    def __format__(self, spec: str) -> str:
        return format(self.compiler, spec)


class LoweringPartitioner(Partitioner):  # type: ignore[misc]
    """Claims what the reference lowerings take. `leave_out` keeps operators on the CPU, as "aten.gelu.default"."""

    op_set: ClassVar[type[OpSet]]
    backend_id: ClassVar[RuntimeId]
    kept_whole: ClassVar[Sequence[Any]]  # operators that lower better than what they are decomposed into

    def __init__(self, compile_specs: Sequence[CompileSpec] = (), *, leave_out: Collection[str] = ()) -> None:
        super().__init__()
        self.delegation_spec = DelegationSpec(self.backend_id, list(compile_specs))
        self._left_out = frozenset(leave_out)

    def leaves_out(self, node: Node) -> bool:
        return str(node.target) in self._left_out

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[Any], Callable[[Node], bool]]:
        def keeps(node: Node) -> bool:
            if is_quantization(node):  # which the runtime has kernels for
                return True
            on_top = node.graph is ep.graph and node.target in self.kept_whole and not self.leaves_out(node)
            return on_top and _depends_on_inputs(node, ep) and always_lowers(node, self.op_set, rule_for)

        return list(self.kept_whole), keeps

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        claims = claim(to_aten(exported_program), self.op_set, rule_for, self.leaves_out)
        tags = {name: f"tag{number}" for number, names in enumerate(claims.partitions) for name in names}
        for node in exported_program.graph.nodes:
            # ExecuTorch copies a constant for its other readers.
            readers = node.users if node.name in claims.constants else [node]
            if tag := next((tags[each.name] for each in readers if each.name in tags), None):
                node.meta["delegation_tag"] = tag
        return PartitionResult(exported_program, dict.fromkeys(tags.values(), self.delegation_spec))


def delegate_graph(partition: ExportedProgram, op_set: type[OpSet], passes: Sequence[Transformation]) -> Graph:
    """Its inputs have the names of the partition's. They and its outputs have their axes in the order of memory."""
    inputs = {node.name: _order(node) for node in partition.graph.find_nodes(op="placeholder") if is_tensor(node)}
    layouts = Layouts(inputs, list(map(_order, tree_leaves(partition.graph.output_node().args))))
    program = to_aten(partition)
    for each in passes:
        program = each(program)
    return lower_with(program, op_set(), rule_for, layouts)


def _order(node: Node) -> tuple[int, ...]:
    value: torch.Tensor = node.meta["val"]
    return tuple(dim_order_from_stride(value.stride()))


def _depends_on_inputs(node: Node, program: ExportedProgram) -> bool:
    """One that does not is a constant, which may be left to the CPU."""
    inputs, pending, seen = set(program.graph_signature.user_inputs), [node], {node}
    while pending:
        if (current := pending.pop()).name in inputs:
            return True
        fresh = [each for each in current.all_input_nodes if each not in seen]
        seen.update(fresh)
        pending += reversed(fresh)
    return False
