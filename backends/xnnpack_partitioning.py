"""What is known of the partitioner of XNNPACK."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any
from unittest.mock import patch

from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.inspection.partitioner_inspector import Allows, PartitionerInspector
from edge_cts.reference.xnnpack_partitioner import NO_RULE, RULES, Precision, constraints, partition
from edge_cts.reference.xnnpack_partitioner.claims import NOTHING_TO_GO_WITH

PRECISIONS = {
    ConfigPrecisionType.FP32: Precision.FP32,
    ConfigPrecisionType.STATIC_QUANT: Precision.STATIC,
    ConfigPrecisionType.DYNAMIC_QUANT: Precision.DYNAMIC,
}
ATEN_NAMES = {"_clone_dim_order.default": "clone.default", "_to_dim_order_copy.default": "_to_copy.default"}
# Here the reference does not know the operator, or steps around a faulty pass or builder.
_NO_LIMIT = {NO_RULE, NOTHING_TO_GO_WITH, constraints.EXACT_GELU.reason, constraints.NOT_CHANNELS_LAST.reason}


class XnnpackPartitioning(PartitionerInspector):
    name = "XNNPACK"

    def refusals(self, partitioner: Any, program: ExportedProgram) -> Mapping[str, str]:
        configs = _configs(partitioner)
        precisions = {PRECISIONS[kind] for config in configs for kind in config.enabled_precision_types}
        forced = any(config.force_non_static_weights_for_f32_linear for config in configs)
        found = partition(program, precisions=precisions, force_fp32_dynamic_linear=forced)
        configured = {ATEN_NAMES.get(config.target_name, config.target_name) for config in configs}
        left_out = {op for op in RULES if configs and op.partition(".")[2] not in configured}
        refusals = dict(found.refusals)
        for node in program.graph.nodes:
            if str(node.target) in left_out and found.claims.get(node.name) == str(node.target):  # and is no companion
                refusals[node.name] = "the partitioner's configs leave out this operator"
        return refusals

    def keeps_whole(self, node: Node) -> bool:
        rule = RULES.get(str(node.target))
        return rule is not None and rule.kept_whole and not rule.companion_only

    def is_limit(self, reason: str) -> bool:
        return reason not in _NO_LIMIT

    @contextlib.contextmanager
    def restrained(self, partitioner: Any, allows: Allows) -> Iterator[None]:
        def check(own: Allows, node: Node, program: ExportedProgram) -> bool:
            return own(node, program) and allows(node, program)

        with contextlib.ExitStack() as stack:
            for config in _configs(partitioner):
                stack.enter_context(patch.object(config, "check_constraints", partial(check, config.check_constraints)))
            yield


def real_arguments(
    precisions: Collection[Precision] = (), per_op: bool = False, force_fp32_dynamic_linear: bool = False
) -> dict[str, Any]:
    """Those of the reference's options that are set, as XnnpackPartitioner takes them."""
    arguments = {
        "config_precisions": [kind for kind, precision in PRECISIONS.items() if precision in precisions],
        "per_op_mode": per_op,
        "force_non_static_weights_for_f32_linear": force_fp32_dynamic_linear,
    }
    return {name: value for name, value in arguments.items() if value}


def _configs(partitioner: Any) -> list[Any]:
    """One for each operator. A partitioner that is not derived from XnnpackPartitioner has none."""
    return list(getattr(partitioner, "target_partitioner_configs", {}).values())
