"""Lines for an export script that lead round a fault of XNNPACK's."""

from collections.abc import Sequence
from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.backend.canonical_partitioners.config_partitioner import format_target_name

from edge_cts.backends.inspection.remedy_inspector import (
    Candidate,
    RemedyInspector,
    as_set,
    list_of_partitioners,
    where_they_go,
)

_BY_REFERENCE = """\
from edge_cts.backends.xnnpack_reference import XnnpackReferencePartitioner
{partitioners} = [XnnpackReferencePartitioner()]"""
_DEFAULT = """\
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
partitioners = [XnnpackPartitioner()]"""
_WITHOUT_OPERATOR = "    partitioner.target_partitioner_configs.pop({target!r}, None)"
_WITHOUT_NODES = """\
    for config in partitioner.target_partitioner_configs.values():
        config.check_constraints = lambda node, program, check=config.check_constraints: (
            node.name not in {names} and check(node, program)
        )"""


class XnnpackRemedies(RemedyInspector):
    reference_backend = "xnnpack-reference"

    def by_reference(self, backend: Any, precision: str) -> str:
        return "\n".join([where_they_go(backend), _BY_REFERENCE.format(partitioners=list_of_partitioners(backend))])

    def leaving_out(self, backend: Any, precision: str, nodes: Sequence[Candidate], whole_operators: bool) -> str:
        """The partitioners are changed and not made anew, so that they keep their options."""
        lines = [where_they_go(backend)]
        if not backend.recipe.export_recipe and _are_default(backend.partitioners(precision)):
            lines.append(_DEFAULT)
        lines.append(f"for partitioner in {list_of_partitioners(backend)}:")
        if whole_operators:
            targets = sorted({format_target_name(node.target) for node in nodes})
            return "\n".join([*lines, *(_WITHOUT_OPERATOR.format(target=target) for target in targets)])
        return "\n".join([*lines, _WITHOUT_NODES.format(names=as_set([node.name for node in nodes]))])


def _are_default(partitioners: Sequence[Any]) -> bool:
    def options(partitioner: Any) -> object:
        configs = getattr(partitioner, "target_partitioner_configs", {}).values()
        return type(partitioner), getattr(partitioner, "per_op_mode", None), [(type(c), vars(c)) for c in configs]

    return list(map(options, partitioners)) == [options(XnnpackPartitioner())]
