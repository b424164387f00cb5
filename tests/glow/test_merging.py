"""The planner takes shortcuts to run in linear time. Here it is held against the rule followed step by step."""

import pytest

from edge_cts.conformance.suites.glow_fuser.generate import random_program
from edge_cts.reference.glow import merging
from edge_cts.reference.torchscript import api, graphs
from edge_cts.reference.torchscript.effects import Effects


class Item:
    def __init__(self, node):
        self.nodes, self.is_group, self.size = [node], False, 1
        self.made = set(node.outputs())
        self.read = set(graphs.free_values(node))
        self.copies = sum(map(graphs.is_constant, self.read))

    def become_group(self):
        if not self.is_group:
            self.is_group, self.size = True, 1 + self.copies
            self.read = {value for value in self.read if not graphs.is_constant(value)}


def step_by_step(graph, is_fusable, limit):
    """For programs with no writes and no barriers."""
    items = [Item(node) for node in graph.nodes()]
    fusable = {item: is_fusable(item.nodes[0]) for item in items}

    def try_merge(producer, consumer):
        if 0 < limit < producer.size + consumer.size or not fusable[producer]:
            return False
        others = [item.read for item in items if item not in (producer, consumer)] + [set(graph.outputs())]
        if any(not graphs.is_tensor(value) for read in others for value in read & producer.made):
            return False
        start, end = items.index(producer), items.index(consumer)
        needed, wanted = [], set(consumer.read)
        for item in reversed(items[start + 1 : end]):
            if item.made & wanted:
                needed.insert(0, item)
                wanted |= item.read
        if any(item.read & producer.made for item in needed):
            return False
        bystanders = [item for item in items[start + 1 : end] if item not in needed]
        consumer.become_group()
        if producer.nodes[0].kind() == "prim::Constant":
            consumer.size += 1
            needed.append(producer)
        else:
            consumer.size += producer.copies if producer.is_group else 0
            producer.become_group()
            consumer.nodes[:0] = producer.nodes
            consumer.size += producer.size
            consumer.copies += producer.copies
            consumer.made |= producer.made
            consumer.read = (consumer.read | producer.read) - consumer.made
        items[start : end + 1] = [*needed, consumer, *bystanders]
        return True

    def visit(consumer):
        node = consumer.nodes[0]
        if not consumer.is_group and not (fusable[consumer] and all(map(graphs.is_tensor, node.outputs()))):
            return False
        inputs = consumer.read if consumer.is_group else set(node.inputs())
        return any(try_merge(item, consumer) for item in items[::-1] if item.made & inputs)

    merged = True
    while merged:
        merged, index = False, len(items) - 1
        while index >= 0:
            consumer = items[index]
            if visit(consumer):
                merged, index = True, items.index(consumer)
            else:
                index -= 1
    return items


@pytest.mark.parametrize("seed", [*range(70), 467, 499])
def test_the_plan_is_that_of_the_plain_rule(seed):
    program = random_program(seed, 20 + seed % 60, in_place=False)
    graph, limit = program.graph(), program.settings.max_fusion_merge_size
    if seed % 2:
        api.eliminate_common_subexpressions(graph)  # shares constants and sizes

    def is_fusable(node):
        return node.kind() == "prim::Constant" or node.kind() in program.supported

    planned = merging.plan(graph, Effects(graph), is_fusable, limit)
    expected = step_by_step(graph, is_fusable, limit)
    assert [(list(unit.nodes), unit.size) for unit in planned] == [(item.nodes, item.size) for item in expected]
