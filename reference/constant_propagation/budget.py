"""Chooses the folds that a program can afford, from shapes alone: nothing is computed to find out.

A fold costs the bytes of the values that must now be stored, less those of the constants that it frees. A connected
set of folds is tried as a whole, so that a large intermediate value does not count. If that is too costly, its
operators are tried one by one.
"""

from collections.abc import Collection, Iterator, Sequence

from torch.fx import Node

from edge_cts.reference.constant_propagation.program import tensors_of
from edge_cts.reference.programs.queries import is_getitem


def affordable(candidates: Sequence[Node], constants: Collection[Node], allowance: int) -> tuple[list[Node], int]:
    """The candidates to fold, in the graph's order, and the bytes by which that grows the program."""
    ledger = _Ledger(candidates, constants, allowance)
    remaining = list(candidates)
    # One fold may free what pays for another. Going on until none is left is why a second run changes nothing.
    while True:
        for component in _components(remaining):
            if not ledger.try_to_fold(component):
                for node in component:
                    if not is_getitem(node) and node not in ledger.known:
                        ledger.try_to_fold([node, *filter(is_getitem, node.users)])
        left = [node for node in remaining if node not in ledger.known]
        if len(left) == len(remaining):
            return [node for node in candidates if node in ledger.known], ledger.growth
        remaining = left


class _Ledger:
    def __init__(self, candidates: Sequence[Node], constants: Collection[Node], allowance: int) -> None:
        self.known = set(constants)
        self.growth = 0
        self._allowance = allowance
        self._readers = {node: len(node.users) for node in (*constants, *candidates)}  # those not yet folded

    def try_to_fold(self, batch: Sequence[Node]) -> bool:
        members = set(batch)
        readers = {node: self._readers[node] for node in batch}
        for node in batch:
            for operand in node.all_input_nodes:
                if operand not in self.known and operand not in members:
                    return False
                readers[operand] = readers.get(operand, self._readers[operand]) - 1
        added = sum(_size(node) for node in batch if readers[node])
        freed = sum(_size(node) for node, count in readers.items() if node not in members and not count)
        if self.growth + added - freed > self._allowance:
            return False
        self.growth += added - freed
        self.known.update(batch)
        self._readers.update(readers)
        return True


def _size(node: Node) -> int:
    return sum(value.numel() * value.element_size() for value in tensors_of(node))


def _components(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    """Groups of `nodes` that read one another or a common constant, each in the graph's order."""
    position = {node: index for index, node in enumerate(nodes)}
    seen: set[Node] = set()
    for start in nodes:
        component, pending = [], [start]
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            pending.extend(user for user in node.users if user in position)
            if node in position:
                component.append(node)
                pending.extend(node.all_input_nodes)
        if component:
            yield sorted(component, key=position.__getitem__)
