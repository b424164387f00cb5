"""Ways to count what a transformation has left to do in a graph. They are blind to who made the graph, and how."""

from collections.abc import Callable, Mapping

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.inspection.spelling import CHANNELS_LAST, SPELLS_OUT
from edge_cts.reference.programs.queries import is_getitem
from edge_cts.reference.transforms import layout
from edge_cts.reference.transforms.nodes import calls, is_folded, operand, permutation, rank, traced
from edge_cts.reference.transforms.redundant_copies import is_layout_copy

WorkLeft = Callable[[ExportedProgram], int]  # Only its fall from one graph to the next means anything.


def own_operators(program: ExportedProgram) -> list[Node]:
    """Without those that only spell out metadata."""
    nodes = program.graph.nodes
    return [node for node in nodes if node.op == "call_function" and node.users and SPELLS_OUT not in node.meta]


def fewer_where(is_left: Callable[[Node], bool]) -> WorkLeft:
    return lambda program: sum(map(is_left, own_operators(program)))


def fewer(names: str) -> WorkLeft:
    return fewer_where(lambda node: calls(node, names))


def more(names: str) -> WorkLeft:
    return lambda program: -fewer(names)(program)


def fewer_channels_first(operators: Mapping[int, str]) -> WorkLeft:
    def lacks_channels_last(node: Node) -> bool:
        if not layout.needs_channels_last(node, operators) or node.meta.get(CHANNELS_LAST):
            return False
        image = operand(node)
        in_memory = traced(image).permute(layout.channels_to_the_end(rank(image)))
        return not (is_folded(image) and permutation(image) and in_memory.is_contiguous())

    return fewer_where(lacks_channels_last)


def layout_copies(program: ExportedProgram) -> int:
    def only_spells_out(node: Node) -> bool:
        producer = operand(operand(node)) if is_getitem(operand(node)) else operand(node)
        return is_folded(node) and layout.needs_channels_last(producer, layout.LAYOUT_OPERATORS)

    return sum(is_layout_copy(node) and not only_spells_out(node) for node in own_operators(program))
