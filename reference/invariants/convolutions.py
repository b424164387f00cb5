"""The forms that convolutions are left in. This can be told even of a graph that no longer runs."""

from collections.abc import Iterator

from edge_cts.reference.programs.listing import Listing
from edge_cts.reference.programs.queries import arguments_of, name_of


def convolutions_are_canonical(before: Listing, after: Listing) -> Iterator[str]:
    """None is over one axis, and a transposed one is not dilated. Its output padding is then less than its stride."""
    for node in after.graph.nodes:
        if name_of(node) != "convolution":
            continue
        given = arguments_of(node)
        if node.meta["val"].dim() == 3:
            yield f"{node.name} is a convolution over one axis"
        elif given["transposed"] and max(given["dilation"]) > 1:
            yield f"{node.name} is transposed and dilated"
        elif any(extra >= step for extra, step in zip(given["output_padding"], given["stride"], strict=False)):
            yield f"{node.name} has an output padding that is not less than its stride"
