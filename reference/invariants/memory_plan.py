"""Memory planning: no two live values overlap.

The rule
    A value lives from the step that writes it to the last step that reads it or a view of it, both included: a kernel
    may write before it has read everything. Inputs live from the start, outputs to the end, and state for ever. Each
    has room for its largest shape, at an aligned offset within an arena, and shares no byte with another that lives at
    the same step.

    Control flow runs in line. A branch reads the caller's values, and its results are the conditional's: they are not
    copied. A loop's operands and results live through all of its body. The rule holds for every choice of branches.

When it applies
    To a graph of out variants. Constants lie elsewhere, and the caller may hold the inputs, outputs and state.

The lifetimes that the planner has noted are not read.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg
from torch.utils._pytree import tree_leaves

from edge_cts.reference.invariants.specs import destinations, largest_shape
from edge_cts.reference.programs.listing import SCRATCH, Listing, Spec, written
from edge_cts.reference.programs.queries import is_getitem, is_mutating


@dataclass(eq=False)
class _Block:
    """The memory of one value and of its views."""

    name: str
    size: int  # in bytes
    spec: Spec | None
    first: float = math.inf
    last: float = -math.inf
    may_be_the_callers: bool = False

    @property
    def place(self) -> tuple[int, int] | None:
        return self.spec.place if self.spec else None


def live_values_do_not_overlap(_: Listing, after: Listing) -> Iterator[str]:
    conditionals = [node for node in after.calls() if written(node).operator == "cond"]
    arenas = after.notes.get("non_const_buffer_sizes", ())
    for choice in itertools.product((True, False), repeat=len(conditionals)):
        run = _Run(after, dict(zip(conditionals, choice, strict=True)))
        yield from run.stray_views
        for block in run.blocks:
            yield from _misplaced(block, arenas)
        for one, other in itertools.combinations(run.blocks, 2):
            if max(one.first, other.first) <= min(one.last, other.last) and (shared := _shared_bytes(one, other)):
                yield f"{one.name} and {other.name} are live at once, and share {shared} bytes"


def _misplaced(block: _Block, arenas: Sequence[int]) -> Iterator[str]:
    if block.spec is None or block.place is None:
        if not block.may_be_the_callers:
            yield f"{block.name} has no place"
        return
    arena, offset = block.place
    if offset % math.lcm(block.spec.alignment, block.spec.dtype.itemsize):
        yield f"{block.name} lies at {offset}, which is not aligned to {block.spec.alignment}"
    if not (0 < arena < len(arenas) and 0 <= offset <= arenas[arena] - block.size):
        yield f"the {block.size} bytes of {block.name} at {offset} do not lie within arena {arena}"


def _shared_bytes(one: _Block, other: _Block) -> int:
    if one.place is None or other.place is None or one.place[0] != other.place[0]:
        return 0
    start, other_start = one.place[1], other.place[1]
    return max(0, min(start + one.size, other_start + other.size) - max(start, other_start))


class _Run:
    """Goes through a program as the runtime would, with a block in the place of each tensor."""

    def __init__(self, listing: Listing, branches: Mapping[Node, bool]) -> None:
        self.listing, self.branches = listing, branches
        self.blocks: list[_Block] = []
        self.stray_views: list[str] = []
        self.step = 0
        updated = set(listing.updated().values())
        placeholders = listing.graph.find_nodes(op="placeholder")
        inputs = [None if x.name in listing.held.keys() - updated else self._new(x) for x in placeholders]
        self._use(inputs)
        outputs = self._through(listing.graph, inputs)
        self._use(outputs, [block for x, block in zip(placeholders, inputs, strict=True) if x.name in updated])
        for block in filter(None, tree_leaves((inputs, outputs))):
            block.may_be_the_callers = True

    def _through(self, graph: Graph, inputs: Sequence[Any]) -> Any:
        memory = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in graph.nodes:
            if node.op == "get_attr":
                memory[node] = None
            elif node.op == "call_function":
                memory[node] = self._call(node, memory)
        return [memory[x] if isinstance(x, Node) else None for x in tree_leaves(graph.output_node().args)]

    def _call(self, node: Node, memory: Mapping[Node, Any]) -> Any:
        operator, operands = written(node).operator, [memory[x] for x in node.all_input_nodes]
        args: Any = map_arg(node.args, memory.__getitem__)
        if is_getitem(node):
            return args[0] and args[0][args[1]]
        if operator == "alloc":
            return self._new(node)
        if operator == "cond":
            self._use(args[0])
            return self._through(self._body(node, 1 if self.branches[node] else 2), args[3])
        if operator in ("map_impl", "scan"):
            return self._loop(node, args, operands)

        if operator == "view":
            results, spec = args[0], node.meta.get("spec")
            if results and spec and spec.place not in (None, results.place):
                self.stray_views.append(f"the view {node} does not lie where {results.name} does")
        elif rooms := tree_leaves([memory[x] for x in destinations(node)]):
            results = rooms if isinstance(node.meta["val"], tuple | list) else rooms[0]
        else:
            results = args[0] if is_mutating(node) else self._new(node)
        scratch = [
            _Block(f"the scratch of {node}", math.prod(spec.shape) * spec.dtype.itemsize, spec)
            for spec in node.meta.get(SCRATCH, ())
        ]
        self.blocks += scratch
        self._use(operands, results, scratch)
        return results

    def _loop(self, node: Node, args: Any, operands: Any) -> Any:
        """The body takes the carried results, a copy of one slice of each sequence, and the other operands."""
        body, results = self._body(node, 0), self._new(node)
        carried = results[: len(args[1])] if written(node).operator == "scan" else []
        sequences, others = args[-2:]
        slices = [self._new(x) for x in body.find_nodes(op="placeholder")[len(carried) :][: len(sequences)]]
        self._use(operands, results, slices)
        self._use(operands, results, self._through(body, [*carried, *slices, *others]))
        return results

    def _body(self, node: Node, position: int) -> Graph:
        held: Any = node.args[position]
        graph: Graph = self.listing.held_by(held).graph
        return graph

    def _new(self, node: Node) -> Any:
        """A block for each tensor among a node's results."""
        is_room = node.op == "call_function" and written(node).operator == "alloc"
        writer = next(iter(node.users), node) if is_room else node

        def block(value: Any, spec: Any) -> _Block | None:
            if not isinstance(value, torch.Tensor):
                return None
            self.blocks.append(_Block(_named(self.listing, writer), _bytes(value), spec))
            return self.blocks[-1]

        value, spec = node.meta.get("val"), node.meta.get("spec")
        if isinstance(value, tuple | list):
            return [block(*pair) for pair in zip(value, spec or [None] * len(value), strict=True)]
        return block(value, spec)

    def _use(self, *values: Any) -> None:
        self.step += 1
        for block in tree_leaves(values):
            if isinstance(block, _Block):
                block.first, block.last = min(block.first, self.step), self.step


def _bytes(value: torch.Tensor) -> int:
    return math.prod(largest_shape(value)) * value.dtype.itemsize


def _named(listing: Listing, node: Node) -> str:
    return node.name if node.graph is listing.graph else f"{node.name} of graph {listing.graphs().index(node.graph)}"
