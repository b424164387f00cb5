"""The order of axes in memory: how operators name it, and which orders the runtime takes."""

from collections.abc import Iterator

import torch
from torch.fx import Node

from edge_cts.reference.programs.listing import Listing, written
from edge_cts.reference.programs.queries import name_of

aten = torch.ops.aten
_TAKE_A_LAYOUT = (aten._to_copy.default, aten.clone.default, aten.empty.memory_format)
# Their portable kernels walk memory as if the input were contiguous.
_NEED_CONTIGUOUS_INPUT = ("_adaptive_avg_pool2d", "avg_pool2d", "expand_copy", "mean", "sum")


def layouts_are_dim_orders(before: Listing, after: Listing) -> Iterator[str]:
    """An operator that makes a layout lists the axes of its result from the outermost, and the layout is as it was."""
    for node in _making_layouts(after):
        order = written(node).dim_order
        if order is None or sorted(order) != list(range(node.meta["val"].dim())):
            yield f"{node} gives no order of its axes"
    yield from _changed_layouts(before, after)


def layouts_are_memory_formats(before: Listing, after: Listing) -> Iterator[str]:
    """The reverse, for a backend whose builders know only ATen's operators."""
    for node in _making_layouts(after):
        if written(node).operator != str(node.target):
            yield f"{node} calls {written(node).operator}"
    yield from _changed_layouts(before, after)


def constants_are_dense(_: Listing, after: Listing) -> Iterator[str]:
    """A stored tensor is contiguous or channels-last, and its placeholder says which."""
    for node in after.graph.find_nodes(op="placeholder"):
        if isinstance(stored := after.held.get(node.name), torch.Tensor):
            declared = node.meta["val"]
            if not (declared.is_contiguous() or declared.is_contiguous(memory_format=torch.channels_last)):
                yield f"{node} has the strides {declared.stride()}"
            elif _order(stored) != _order(declared):
                yield f"{node} is declared with the strides {declared.stride()}, and stored with {stored.stride()}"


def kernels_get_their_layouts(_: Listing, after: Listing) -> Iterator[str]:
    """Some portable kernels need a contiguous input, and a copy needs its source laid out like its destination."""
    for node in after.calls():
        operands = [x.meta["val"] for x in node.args if isinstance(x, Node) and name_of(node)]
        if name_of(node) in _NEED_CONTIGUOUS_INPUT and _order(operands[0]) != sorted(_order(operands[0])):
            yield f"the input of {node} is not contiguous"
        if name_of(node) == "copy" and len({x.dim() for x in operands}) == 1:
            destination, source = operands
            if str(destination.shape) == str(source.shape) and _order(destination) != _order(source):
                yield f"{node} copies between two layouts"


def _making_layouts(listing: Listing) -> list[Node]:
    return [node for node in listing.calls() if node.target in _TAKE_A_LAYOUT]


def _changed_layouts(before: Listing, after: Listing) -> Iterator[str]:
    """By running both, since what is declared may be stale."""

    def made(listing: Listing) -> list[list[int]]:
        values = listing.runs()[0]
        return [_order(values[node.name]) for node in _making_layouts(listing) if node.graph is listing.graph]

    if made(before) != made(after):
        yield f"the orders of axes {made(before)} became {made(after)}"


def _order(tensor: torch.Tensor) -> list[int]:
    """The axes from the outermost, without those of length 1, whose place means nothing."""
    return [axis for axis in tensor.dim_order() if not (isinstance(size := tensor.shape[axis], int) and size == 1)]
