"""Whether a case is beyond a limit that its backend declares. Only the case decides, and never what a backend did."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.case import Model
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.reference.limits import Limit
from edge_cts.reference.programs.queries import graphs_of, name_of, operators
from edge_cts.reference.programs.running import cloned
from edge_cts.reports.records import Verdict


@dataclass(frozen=True)
class Beyond(Outcome):
    limits: Sequence[Limit] = ()


class BeyondLimits(Exception):
    def __init__(self, outcome: Beyond) -> None:
        super().__init__(outcome)
        self.outcome = outcome


def require_within(limits: Collection[Limit], model: Model, exported: ExportedProgram, state: Sequence[str]) -> None:
    """Raises BeyondLimits. `state` names the buffers and parameters that the model's calls change."""
    evidence = {
        Limit.STATIC_SHAPES: _dynamic_sizes(exported),
        Limit.CONTIGUOUS: _other_layouts(model, exported),
        Limit.NO_STATE: (f"its calls change {name}" for name in state),
    }
    if found := {limit: why for limit in sorted(limits) if (why := next(evidence[limit], ""))}:
        detail = "; ".join(f"beyond the declared limit {limit}: {why}" for limit, why in found.items())
        raise BeyondLimits(Beyond(Verdict.DECLINED, detail, operators(exported.graph_module), limits=list(found)))


def limits_named_by(outcome: Outcome) -> list[str]:
    return list(map(str, outcome.limits)) if isinstance(outcome, Beyond) else []


def _dynamic_sizes(exported: ExportedProgram) -> Iterator[str]:
    for node, tensor in _tensors(exported):
        what = f"the input {node.name!r}" if node.op == "placeholder" else f"the result of {name_of(node) or node.name}"
        for axis, size in enumerate(tensor.shape):
            if not is_concrete_int(size):
                yield f"axis {axis} of {what} has a dynamic size"


def _other_layouts(model: Model, exported: ExportedProgram) -> Iterator[str]:
    for call, inputs in enumerate(model.inputs, 1):
        # A backend is given copies, in which a slice has no gaps.
        for position, value in enumerate(tree_leaves(cloned(inputs))):
            if _is_laid_otherwise(value):
                yield f"input {position} of call {call} is not contiguous"
    for name, value in {**exported.state_dict, **exported.constants}.items():
        if _is_laid_otherwise(value):
            yield f"{name} is not contiguous"
    for node, tensor in _tensors(exported):
        formats = {each for each in tree_leaves((node.args, node.kwargs)) if isinstance(each, torch.memory_format)}
        if formats & {torch.channels_last, torch.channels_last_3d} and not _is_surely_contiguous(tensor):
            yield f"{name_of(node)} asks for channels-last"


def _tensors(exported: ExportedProgram) -> Iterator[tuple[Node, torch.Tensor]]:
    for graph in graphs_of(exported.graph_module):
        for node in graph.nodes:
            yield from ((node, each) for each in tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor))


def _is_laid_otherwise(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not (value.layout == torch.strided and value.is_contiguous())


def _is_surely_contiguous(tensor: torch.Tensor) -> bool:
    """Of one with dynamic sizes, to ask would add a guard to the program."""
    return all(map(is_concrete_int, tensor.shape)) and tensor.is_contiguous()
