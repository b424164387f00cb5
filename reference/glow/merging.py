"""Which nodes form which groups, and in what order everything then runs. The graph itself is not touched.

The rule. Walk the top-level nodes from last to first. Each is a consumer, and tries to take in the producers of its
inputs, the latest first. The result takes the producer's place, and what it needs from in between moves ahead of it.
Go on from that place, and repeat whole walks until one merges nothing. A merge needs all of these:

1. The two sizes add up to no more than the limit.
2. Both are fusable, and a consumer that is not yet a group has only tensor outputs.
3. Only this consumer uses the producer's non-tensor outputs.
4. Nothing that the consumer must follow must itself follow the producer, and no barrier lies between the two.
5. If just one of two plain nodes writes, nothing writes to the producer's inputs (when the consumer is the one), or
   to the consumer's outputs (when the producer is).

A node must follow those that make its inputs, and those whose use of memory conflicts with its own. That order is
never broken, inside a group or outside, which is why results and mutations are preserved.

Constants never leave the outer graph. Each node in a group has its own copies, which count towards the size.
"""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from edge_cts.reference.torchscript import Graph, Node, graphs
from edge_cts.reference.torchscript.effects import Effects, Region

# A greater place is earlier in the graph. `place + (n,)` is just ahead of `place`, so a move renumbers nothing else.
Place = tuple[int, ...]


@dataclass(eq=False)
class Unit:
    """A top-level node, or a group of them."""

    nodes: deque[Node]
    place: Place
    fusable: bool = False
    is_constant: bool = False
    is_group: bool = False
    stretch: int = 0  # the number of barriers ahead of it
    copies: int = 0  # of constants, that its nodes read in a group
    dead_copies: int = 0  # that Glow leaves behind in a group, and counts
    needs: set[Unit] = field(default_factory=set)  # all that it must follow, but for constants
    constants: set[Unit] = field(default_factory=set)  # that it reads from the outer graph
    candidates: set[Unit] = field(default_factory=set)  # producers that are not yet ruled out for good
    approachable: set[Unit] = field(default_factory=set)  # those that it may try before it is a group
    claimants: list[Unit] = field(default_factory=list)  # the users of its non-tensor outputs
    merged_into: Unit | None = None

    @property
    def size(self) -> int:
        return len(self.nodes) + self.copies + self.dead_copies if self.is_group else 1

    def current(self) -> Unit:
        """The unit that holds this one now."""
        root = self
        while root.merged_into is not None:
            root = root.merged_into
        unit = self
        while unit.merged_into is not None:
            following = unit.merged_into
            unit.merged_into = root
            unit = following
        return root


def plan(graph: Graph, effects: Effects, is_fusable: Callable[[Node], bool], size_limit: int) -> list[Unit]:
    """Give the groups and the remaining nodes, in the order in which they are to run."""
    units = _link(graph, effects, is_fusable)
    _Merger(units, effects, size_limit).run()
    return sorted((unit for unit in units if unit.merged_into is None), key=lambda unit: unit.place, reverse=True)


def _link(graph: Graph, effects: Effects, is_fusable: Callable[[Node], bool]) -> list[Unit]:
    units: dict[Node, Unit] = {}
    last_writer: dict[Region, Unit] = {}
    readers: dict[Region, list[Unit]] = defaultdict(list)
    stretch = 0
    for index, node in enumerate([*graph.nodes(), graph.return_node()]):
        unit = units[node] = Unit(deque([node]), (-index,), stretch=stretch)
        if effects.is_barrier(node):
            stretch += 1
        elif node is not graph.return_node():
            unit.fusable = is_fusable(node)
        unit.is_constant = node.kind() == graphs.CONSTANT

        for value in graphs.free_values(node):
            if (producer := units.get(value.node())) is not None:
                (unit.constants if producer.is_constant else unit.needs).add(producer)
                if not graphs.is_tensor(value):
                    producer.claimants.append(unit)
                if unit.fusable and producer.fusable and producer.stretch == unit.stretch:
                    unit.candidates.add(producer)
        unit.copies = len(unit.constants)
        if all(map(graphs.is_tensor, graphs.outputs_of(node))):
            unit.approachable = unit.candidates & {units.get(value.node()) for value in graphs.inputs_of(node)}

        writes = effects.writes(node)
        for region in effects.reads(node) | writes:
            if region in last_writer:
                unit.needs.add(last_writer[region])
            if region in writes:
                unit.needs.update(readers.pop(region, ()))
                last_writer[region] = unit
            else:
                readers[region].append(unit)
    return list(units.values())[:-1]


class _Merger:
    def __init__(self, units: list[Unit], effects: Effects, size_limit: int) -> None:
        self._effects, self._size_limit = effects, size_limit
        self._moves = 0
        # Walks visit only the units that have a candidate, so that many walks do not cost many passes.
        self._at = {unit.place: unit for unit in units if unit.approachable}
        self._places = sorted(self._at)

    def run(self) -> None:
        while self._walk():
            pass

    def _walk(self) -> bool:
        merged, index = False, 0
        while index < len(self._places):
            place = self._places[index]
            unit = self._at[place]
            if unit.place != place or unit.merged_into is not None or not unit.candidates:
                del self._places[index], self._at[place]
            elif self._grow(unit):
                merged, index = True, bisect.bisect_left(self._places, unit.place)
            else:
                index += 1
        return merged

    def _grow(self, consumer: Unit) -> bool:
        """Go back through all that the consumer must follow, latest first, taking in what may be merged.

        What is not taken in is carried ahead of the group, and so rules out everything that it must follow itself.
        """
        consumer.candidates = _current(consumer.candidates) - {consumer}
        eligible = consumer.candidates if consumer.is_group else consumer.candidates & _current(consumer.approachable)
        hopeful = {unit for unit in list(eligible) if self._may_merge(unit, consumer)}
        if not hopeful:
            return False
        consumer.needs = _current(consumer.needs) - {consumer}
        queue = _LatestFirst(consumer.needs | consumer.constants)
        carried: list[Unit] = []
        blocked: set[Unit] = set()
        blocked_for_good: set[Unit] = set()  # by way of something that will never be in a group
        destination, to_move = None, 0
        while hopeful:
            unit = queue.pop()
            takes = unit in hopeful and self._may_merge(unit, consumer)
            hopeful.discard(unit)
            if takes:
                was_group = consumer.is_group
                offered = _current(unit.candidates) - {unit} - blocked_for_good
                destination = unit.place
                if unit.is_constant:  # it stays, right ahead of the group
                    carried.insert(0, unit)
                to_move = len(carried)
                needs = unit.needs
                hopeful |= {other for other in self._merge(unit, consumer, offered) if other not in blocked}
                if not was_group:
                    break  # a group is held to other rules than a node, so its producers get a fresh hearing
                if hopeful:
                    queue.extend(_current(needs) - {consumer})
            else:
                carried.append(unit)
                earlier = _current(unit.needs) - {unit}
                queue.extend(earlier | unit.constants)
                hopeful -= unit.constants  # only for now: a group does not follow its constants
                blocked |= earlier
                hopeful -= earlier
                if not unit.fusable or unit in blocked_for_good:
                    blocked_for_good |= earlier
                    consumer.candidates -= earlier
        if destination is None:
            return False
        for unit in reversed(carried[:to_move]):
            self._moves += 1
            self._put(unit, (*destination, -self._moves))
        self._put(consumer, destination)
        return True

    def _put(self, unit: Unit, place: Place) -> None:
        unit.place = place
        if unit.candidates:
            if place not in self._at:
                bisect.insort(self._places, place)
            self._at[place] = unit

    def _may_merge(self, producer: Unit, consumer: Unit) -> bool:
        """Rules 1, 3 and 5. Candidates meet rule 2, and `_grow` sees to rule 4."""
        if 0 < self._size_limit < producer.size + consumer.size:
            consumer.candidates.discard(producer)  # sizes only grow
            return False
        return _is_sole_claimant(consumer, producer) and not self._mutation_forbids(producer, consumer)

    def _mutation_forbids(self, producer: Unit, consumer: Unit) -> bool:
        effects = self._effects
        if effects.none:
            return False
        producer_writes = not producer.is_group and effects.writes_memory(producer.nodes[0])
        consumer_writes = not consumer.is_group and effects.writes_memory(consumer.nodes[0])
        if consumer_writes and not producer_writes and not producer.is_group:
            return any(map(effects.is_written, graphs.inputs_of(producer.nodes[0])))
        if producer_writes and not consumer_writes and not consumer.is_group:
            return any(map(effects.is_written, graphs.outputs_of(consumer.nodes[0])))
        return False

    def _merge(self, producer: Unit, consumer: Unit, offered: set[Unit]) -> list[Unit]:
        """Make the consumer a group that holds the producer. Give those of the `offered` that may follow it in."""
        consumer.dead_copies += 1 if producer.is_constant else producer.dead_copies
        consumer.dead_copies += producer.copies if producer.is_group else 0
        for unit in (consumer,) if producer.is_constant else (consumer, producer):
            offered -= unit.constants
            consumer.candidates -= unit.constants
            unit.is_group, unit.constants = True, set()
        if producer.is_constant:
            return []
        producer.merged_into = consumer
        consumer.copies += producer.copies
        consumer.candidates |= offered
        # The smaller joins the larger, so that taking in a large group again and again stays cheap.
        if len(producer.nodes) > len(consumer.nodes):
            producer.nodes.extend(consumer.nodes)
            producer.needs |= consumer.needs
            consumer.nodes, consumer.needs = producer.nodes, producer.needs
        else:
            consumer.nodes.extendleft(reversed(producer.nodes))
            consumer.needs |= producer.needs
        return [unit for unit in offered if self._may_merge(unit, consumer)]


def _is_sole_claimant(consumer: Unit, producer: Unit) -> bool:
    claimants = producer.claimants
    while claimants:
        last = claimants[-1].current()
        if producer.is_constant and last.is_group:  # it has its own copy now
            claimants.pop()
        elif len(claimants) == 1:
            return last is consumer
        elif (other := claimants[-2].current()) is last or (producer.is_constant and other.is_group):
            del claimants[-2]
        else:
            return False
    return True


def _current(units: Iterable[Unit]) -> set[Unit]:
    return {unit.current() for unit in units}


class _LatestFirst:
    """A queue that yields each unit once."""

    def __init__(self, units: set[Unit]) -> None:
        self._heap: list[tuple[Place, Unit]] = []
        self._seen: set[Unit] = set()
        self.extend(units)

    def extend(self, units: set[Unit]) -> None:
        for unit in units - self._seen:
            self._seen.add(unit)
            heapq.heappush(self._heap, (unit.place, unit))

    def pop(self) -> Unit:
        return heapq.heappop(self._heap)[1]
