"""What is known of the partitioner of QNN. Its reference is the one of `qnn-reference`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.inspection.partitioner_inspector import Allows, Claims, PartitionerInspector
from edge_cts.backends.qnn_capture import qualcomm
from edge_cts.backends.qnn_serializing import Library
from edge_cts.reference.lowerings import rule_for
from edge_cts.reference.lowerings.claiming import claim
from edge_cts.reference.lowerings.site import short_name
from edge_cts.reference.programs.queries import is_getitem, is_quantization

_NO_RULE = "the reference has no lowering of this operator, or of one that it goes with"


class QnnPartitioning(PartitionerInspector):
    name = "QNN"

    def refusals(self, partitioner: Any, program: ExportedProgram) -> Mapping[str, str]:
        def is_skipped(node: Node) -> bool:
            return node.name in partitioner.skip_node_id_set or str(node.target) in partitioner.skip_node_op_set

        with Library(partitioner.delegation_spec.compile_specs) as library:
            refusals = dict(claim(program, library.op_set, rule_for, is_skipped).refusals)
        refused = [node for node in program.graph.nodes if node.name in refusals]
        constant = _without_inputs(program)
        for node in reversed(refused):
            op = str(node.target)
            if node in constant or is_quantization(node):  # It goes where its readers go.
                unknown = any(refusals.get(user.name) == _NO_RULE for user in node.users)
            else:
                unknown = not (is_getitem(node) or short_name(op) in library.op_set.own_rules or rule_for(op))
            if unknown:
                refusals[node.name] = _NO_RULE
        for node in filter(is_getitem, refused):
            refusals[node.name] = refusals.get(node.all_input_nodes[0].name, refusals[node.name])
        return refusals

    def is_limit(self, reason: str) -> bool:
        return reason != _NO_RULE

    @contextlib.contextmanager
    def restrained(self, partitioner: Any, allows: Allows) -> Iterator[None]:
        support = qualcomm("partition.qnn_partitioner").QnnOperatorSupport
        is_supported = support.is_node_supported

        def generate(own: Any, program: ExportedProgram) -> Any:
            def check(checker: Any, modules: Any, node: Node) -> bool:
                """It asks first, since the real check runs the builder, which may raise."""
                has_builder = (
                    node.op == "call_function" and getattr(node.target, "__name__", "") in checker.node_visitors
                )
                return (not has_builder or allows(node, program)) and bool(is_supported(checker, modules, node))

            with patch.object(support, "is_node_supported", check):
                return own(program)

        def kept_whole(own: Any, program: ExportedProgram) -> Any:
            ops, keeps = own(program)
            return ops, lambda node: keeps(node) and (node.graph is not program.graph or allows(node, program))

        with patch.multiple(
            partitioner,
            generate_partitions=partial(generate, partitioner.generate_partitions),
            ops_to_not_decompose=partial(kept_whole, partitioner.ops_to_not_decompose),
        ):
            yield

    @contextlib.contextmanager
    def watching(self, backend: Any, precision: str, listener: Callable[[Claims], None]) -> Iterator[Sequence[Any]]:
        """The flow makes its own partitioner, so it is handed the one that is watched, set up as it asks."""
        utils = qualcomm("utils.utils")
        real = utils.QnnPartitioner
        partitioner = real(backend.compile_specs(precision))

        def set_up(*args: Any, **kwargs: Any) -> Any:
            real.__init__(partitioner, *args, **kwargs)
            return partitioner

        with (
            patch.object(utils, "QnnPartitioner", set_up),
            patch.object(backend, "partitioners", lambda _: [partitioner]),
            super().watching(backend, precision, listener) as watched,
        ):
            yield watched


def _without_inputs(program: ExportedProgram) -> set[Node]:
    inputs, found = set(program.graph_signature.user_inputs), set[Node]()
    for node in program.graph.nodes:
        if node.name not in inputs and found.issuperset(node.all_input_nodes):
            found.add(node)
    return found
