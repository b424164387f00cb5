"""Which pieces of a model with state are judged on every call, and which on the first alone.

All pieces on all calls would cost as much again as the whole model. What a later call adds is the state, other sizes
and other positions, and layers that are alike meet the last two alike.
"""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from edge_cts.reference.judging import structure
from edge_cts.reference.programs.queries import attribute_of


class Share(StrEnum):
    """The pieces that one program holds."""

    ALL = "all"  # of a model without state, on its first call
    EVERY_CALL = "every call"  # those that touch the state, and the first of each kind of the others
    FIRST_CALL = "first call"  # the rest


class Updates:
    """What a graph writes in place. Its `state` is the buffers, parameters and inputs among that."""

    def __init__(self, module: GraphModule) -> None:
        written = structure.written(module)
        # Two nodes may name one buffer.
        held = {id(attribute_of(node)) for node in written if node.op == "get_attr"}
        self.state = {node for node in module.graph.find_nodes(op="get_attr") if id(attribute_of(node)) in held}
        self.state |= written.intersection(module.graph.find_nodes(op="placeholder"))
        self._writers: dict[Node, list[Node]] = defaultdict(list)
        for node in module.graph.nodes:
            nested = isinstance(node.target, torch._ops.HigherOrderOperator)
            targets = node.all_input_nodes if nested else structure.updated_by(node)
            for memory in written.intersection(structure.ancestors(targets, written.__contains__)):
                self._writers[memory].append(node)

    @property
    def of_state(self) -> set[Node]:
        return {writer for node in self.state for writer in self._writers[node]}

    def needed_for(self, nodes: Iterable[Node]) -> set[Node]:
        """With whatever writes to them, perhaps through another view."""
        needed, fresh = set[Node](), set(nodes)
        while fresh:
            needed.update(structure.ancestors(fresh))
            fresh = {writer for node in needed for writer in self._writers.get(node, ())} - needed
        return needed


def on_every_call(ends: Iterable[Node], updates: Updates) -> set[Node]:
    """`ends` are the last nodes of the pieces. Those with the same operators and shapes are of one kind."""
    chosen, firsts = set(), dict[frozenset[object], Node]()
    for end in ends:
        piece = updates.needed_for([end])
        if piece & updates.state:
            chosen.add(end)
        else:
            firsts.setdefault(frozenset(map(_form, piece)), end)
    return chosen | set(firsts.values())


def _form(node: Node) -> object:
    tensors = (each for each in tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor))
    return node.target if node.op == "call_function" else node.op, *((str(x.shape), x.dtype) for x in tensors)
