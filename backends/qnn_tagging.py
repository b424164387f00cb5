"""Turns what a reference pass says in operators into the metadata that QNN's later passes and builders read."""

from torch.fx import Graph, Node

from edge_cts.backends.inspection.layouts import cancel_permutations, channels_last_operators
from edge_cts.backends.inspection.spelling import add_before, follow_with
from edge_cts.backends.qnn_tags import AXIS_ORDER, PERMUTES_INSERTED, QUANTIZATION
from edge_cts.reference.transforms.layout import channels_to_the_end
from edge_cts.reference.transforms.nodes import aten, inverse, operand, rank, results, traced


def spell_as_the_builders_do(graph: Graph) -> None:
    for node in [node for node in graph.nodes if node.target is aten.squeeze_copy.dim]:
        node.target, node.args = aten.squeeze_copy.dims, (node.args[0], [node.args[1]])


def clear_layouts(graph: Graph) -> None:
    for node in graph.nodes:
        node.meta.pop(AXIS_ORDER, None)


def tag_layouts(graph: Graph, with_permutes: bool) -> None:
    """Without permutes, the tags only tell the partitioner in which layout each operator would be built."""
    operators = channels_last_operators(graph)
    cancel_permutations(graph)
    for node in operators:
        image = operand(node)
        order = tuple(channels_to_the_end(rank(image)))
        images = [result for result in results(node) if rank(result) == len(order)]
        for each in (node, *images):
            each.meta |= {AXIS_ORDER: order} | ({PERMUTES_INSERTED: order} if with_permutes else {})
        if with_permutes:
            node.replace_input_with(
                image, _inserted(add_before(node, "layout", aten.permute_copy.default, image, order))
            )
            for result in images:
                _inserted(follow_with(result, "layout", aten.permute_copy.default, inverse(list(order))))


def _inserted(permute: Node) -> Node:
    """Such a node keeps the shape of its source, since those around it permute shapes by their tags."""
    from executorch.backends.qualcomm.utils.constants import QCOM_INSERTED_PERMUTE

    source = operand(permute)
    permute.meta |= {"val": traced(source), QUANTIZATION: source.meta.get(QUANTIZATION), QCOM_INSERTED_PERMUTE: True}
    return permute
