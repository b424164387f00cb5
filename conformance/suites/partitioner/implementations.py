"""The partitioners under test, each as an ExecuTorch `Partitioner`."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.utils.quant_utils import tag_as_implicit_q_dq
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.edge_graph import to_aten
from edge_cts.conformance.suites.partitioner.spec import Options
from edge_cts.reference.xnnpack_partitioner import RULES, Partitioning, Precision, kept_from_decomposition, partition

_PRECISIONS = {
    Precision.FP32: ConfigPrecisionType.FP32,
    Precision.STATIC: ConfigPrecisionType.STATIC_QUANT,
    Precision.DYNAMIC: ConfigPrecisionType.DYNAMIC_QUANT,
}


def load_partitioner(name: str, options: Options) -> Any:
    """`name` is built in, or is the `module:name` of something that is called as XnnpackPartitioner is.

    Only the options that a case sets are passed. None if the partitioner does not take them.
    """
    if name == "reference":
        return ReferencePartitioner(options)
    factory = XnnpackPartitioner if name == "XnnpackPartitioner" else pkgutil.resolve_name(name)
    arguments = {
        "config_precisions": [_PRECISIONS[precision] for precision in options.precisions],
        "per_op_mode": options.per_op,
        "force_non_static_weights_for_f32_linear": options.force_fp32_dynamic_linear,
    }
    arguments = {key: value for key, value in arguments.items() if value}
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError:
        if arguments:
            return None
    partitioner = factory(**arguments)
    if not isinstance(partitioner, Partitioner):
        raise TypeError(f"{name} must give an ExecuTorch Partitioner, and gave {type(partitioner).__name__}")
    return partitioner


def reference_partitioning(aten_program: ExportedProgram, options: Options) -> Partitioning:
    return partition(aten_program, **vars(options))


class ReferencePartitioner(Partitioner):  # type: ignore[misc]
    """Hands the reference's partitions to the real XNNPACK backend, so that they can be run."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[Any], Callable[[Node], bool]]:
        kept = kept_from_decomposition(
            to_aten(ep),
            precisions=self._options.precisions,
            force_fp32_dynamic_linear=self._options.force_fp32_dynamic_linear,
        )
        names = (rule.op.split(".") for rule in RULES.values() if rule.kept_whole)
        ops = [getattr(getattr(getattr(torch.ops, space), name), overload) for space, name, overload in names]
        return ops, lambda node: node.name in kept

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        result = reference_partitioning(to_aten(exported_program), self._options)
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
