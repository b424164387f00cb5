"""The reference partitioner as an ExecuTorch `Partitioner`, which hands its partitions to the real XNNPACK backend."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from executorch.backends.xnnpack.utils.quant_utils import tag_as_implicit_q_dq
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.edge_graph import to_aten
from edge_cts.backends.xnnpack_partitioning import PRECISIONS
from edge_cts.reference.xnnpack_partitioner import RULES, kept_from_decomposition, partition


class ReferencePartitioner(Partitioner):  # type: ignore[misc]
    """Its arguments are XnnpackPartitioner's."""

    def __init__(
        self,
        config_precisions: Iterable[Any] = (),
        per_op_mode: bool = False,
        force_non_static_weights_for_f32_linear: bool = False,
    ) -> None:
        super().__init__()
        self._per_op = per_op_mode
        self._options: dict[str, Any] = {
            "precisions": [PRECISIONS[kind] for kind in config_precisions],
            "force_fp32_dynamic_linear": force_non_static_weights_for_f32_linear,
        }

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[Any], Callable[[Node], bool]]:
        kept = kept_from_decomposition(to_aten(ep), **self._options)
        ops = [operator.attrgetter(rule.op)(torch.ops) for rule in RULES.values() if rule.kept_whole]
        return ops, lambda node: node.name in kept

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        result = partition(to_aten(exported_program), per_op=self._per_op, **self._options)
        tags = {name: f"tag{number}" for number, part in enumerate(result.partitions) for name in part}
        for node in exported_program.graph.nodes:
            if node.name in result.absorbed:
                tag_as_implicit_q_dq(node)
            if node.name in tags:
                node.meta["delegation_tag"] = tags[node.name]
            elif node.name in result.claims:
                # A constant. ExecuTorch copies it for its other readers.
                node.meta["delegation_tag"] = next(tags[user.name] for user in node.users if user.name in tags)
        return PartitionResult(exported_program, dict.fromkeys(tags.values(), DelegationSpec("XnnpackBackend", [])))
