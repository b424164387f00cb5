"""One value in every run of the ensemble, and calling a node on such values."""

import cmath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.reference.judging import structure
from edge_cts.reference.judging.expected import OracleDisagrees
from edge_cts.reference.judging.oracle import ValueOf, evaluator, widened

MEMBERS = 8


@dataclass
class Values:
    """One node's result: the exact one, then that of each member. There are no others if all share one object."""

    runs: list[Any]
    storage: torch.dtype = torch.float32  # the coarsest format on the way to it
    varies: bool = False  # it depends on the inputs or on state
    random: bool = False
    least_spread: Tensor | None = None  # where it strays at all; among many elements, the members understate some

    @property
    def exact(self) -> Any:
        return self.runs[0]

    def of(self, run: int) -> Any:
        return self.runs[run if len(self.runs) > 1 else 0]

    @property
    def is_certain(self) -> bool:
        exact = leaves_of(self.exact)
        return all(all(map(_same, exact, leaves_of(member))) for member in self.runs[1:])

    @property
    def spread(self) -> Tensor:
        found = spread(self.runs)
        return found if self.least_spread is None else torch.where(found > 0, found.maximum(self.least_spread), 0.0)

    def leaves(self, position: int = 0) -> list[Any]:
        return [leaves_of(run)[position] for run in self.runs]


Environment = Mapping[Node, Values]


def leaves_of(result: Any) -> list[Any]:
    return [result] if isinstance(result, Tensor) else tree_leaves(result)


def spread(runs: Sequence[Tensor]) -> Tensor:
    """Each element's RMS distance from the exact run. It is infinite where a member alone is not finite."""
    exact, *members = runs
    total = torch.zeros(exact.shape, dtype=torch.float64)
    for member in members:
        total += (member - exact).abs().square_() if exact.is_complex() else (member - exact).square_()
    total = total.div_(max(len(members), 1)).sqrt_().nan_to_num_(torch.inf, torch.inf)
    return total.masked_fill_(~exact.isfinite(), 0.0)


def is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def rerun_with(node: Node, values: Environment, position: int, replaced: Mapping[Node, Tensor]) -> Tensor:
    """One result of a node on the exact values, but for those replaced. Nothing is updated."""
    updated = structure.updated_by(node)

    def value_of(source: Node) -> Any:
        value = replaced[source] if source in replaced else values[source].exact
        return tree_map_only(Tensor, torch.clone, value) if source in updated else value

    result: Tensor = tree_leaves(caller(node)(value_of))[position]
    return result


def caller(node: Node) -> Callable[[ValueOf], Any]:
    return partial(_call_function, node, evaluator(node)) if node.op == "call_function" else partial(_call_other, node)


def _call_function(node: Node, evaluate: Callable[[ValueOf], Any], value_of: ValueOf) -> Any:
    try:
        return evaluate(value_of)
    except NotImplementedError as error:
        raise OracleDisagrees(f"PyTorch cannot run {node.target} in float64: {error}") from error


def _call_other(node: Node, value_of: ValueOf) -> Any:
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value_of)
    if node.op == "call_method":
        return getattr(args[0], str(node.target))(*args[1:], **kwargs)
    assert node.graph.owning_module is not None
    module = node.graph.owning_module.get_submodule(str(node.target))
    args = tree_map_only(Tensor, lambda each: each.float() if each.is_floating_point() else each, args)
    return tree_map_only(Tensor, widened, module(*args, **kwargs))


def _same(exact: Any, member: Any) -> bool:
    if not isinstance(exact, Tensor):
        return bool(exact == member) or exact != exact
    if exact is member or torch.equal(exact, member):
        return True
    may_hold_nan = is_float(exact) and cmath.isnan(exact.sum().item())
    return may_hold_nan and bool(((exact == member) | (exact != exact)).all())
