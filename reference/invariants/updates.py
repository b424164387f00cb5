"""State. A functional graph returns its new values, and the runtime only updates it in place."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.export.graph_signature import OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from edge_cts.reference.programs.listing import Listing, written


def updates_are_written_back(before: Listing, after: Listing) -> Iterator[str]:
    """After a call, each updated buffer or input itself holds its new value. No reader has seen that too early."""
    for old, new in zip(before.runs(), after.runs(), strict=True):
        returned = _returned(before, old)
        for position, name in before.updated().items():
            if not _same(new[name], returned[position]):
                yield f"{name} does not hold its new value"
    yield from _changed_outputs(before, after)


def custom_updates_are_in_place(before: Listing, after: Listing) -> Iterator[str]:
    """A custom operator that writes to an operand is called as itself, and no longer on a copy."""
    for node in after.calls():
        if written(node).operator.startswith("auto_functionalized"):
            yield f"{node} wraps {node.args[0]}"
    yield from _changed_outputs(before, after)


def state_keeps_its_first_value(_: Listing, after: Listing) -> Iterator[str]:
    """Each updated buffer is marked, since the program stores the values of no others."""
    for node in after.graph.find_nodes(op="placeholder"):
        if node.name in after.updated().values() and node.name in after.held and not node.meta.get("et_init_buffer"):
            yield f"the first value of {node} would not be stored"


def trained_weights_are_returned(before: Listing, after: Listing) -> Iterator[str]:
    """An optimizer finds each weight that has a gradient after the other outputs, in the order of the gradients."""
    by_target = {spec.target: name for name, spec in before.inputs.items()}
    trained = [by_target[spec.target] for spec in before.outputs if spec.kind is OutputKind.GRADIENT_TO_PARAMETER]
    had, has = (list(map(str, tree_leaves(each.graph.output_node().args))) for each in (before, after))
    if has != [*had, *trained]:
        yield f"it returns {has}, and not {[*had, *trained]}"
    for node in after.graph.find_nodes(op="placeholder"):
        if bool(node.meta.get("weight_has_gradient")) != (node.name in trained):
            yield f"{node} is wrongly marked as {'not ' * (node.name in trained)}having a gradient"


def _changed_outputs(before: Listing, after: Listing) -> Iterator[str]:
    for old, new in zip(before.runs(), after.runs(), strict=True):
        pairs = zip(_returned(before, old), _returned(after, new), strict=True)
        yield from (f"output {position} has changed" for position, pair in enumerate(pairs) if not _same(*pair))


def _returned(listing: Listing, values: Any) -> list[Any]:
    return [values[x.name] if isinstance(x, Node) else x for x in tree_leaves(listing.graph.output_node().args)]


def _same(first: Any, second: Any) -> bool:
    """Exactly, since both graphs do the same arithmetic."""
    first, second = torch.as_tensor(first), torch.as_tensor(second)
    alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return alike and torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)
