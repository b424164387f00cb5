"""Fusers with one planted fault each."""

import dataclasses
import os
from unittest import mock

from edge_cts.reference.glow import GROUP_KIND, fuse
from edge_cts.reference.torchscript import graphs
from edge_cts.reference.torchscript.effects import Effects


def ignores_aliasing(graph, supported, settings):
    with mock.patch.object(Effects, "_share"):
        fuse(graph, supported, settings)


def makes_a_cycle(graph, supported, settings):
    """One group of all that is supported, whatever lies between."""
    nodes = [node for node in graph.nodes() if node.kind() in supported]
    body, inputs, outputs = graphs.extract(nodes)
    group = graphs.insert_before(nodes[-1], graph, GROUP_KIND, inputs, [value.type() for value in outputs])
    for old, new in zip(outputs, group.g_("Subgraph", body).outputs(), strict=True):
        old.replaceAllUsesWith(new)
    for node in reversed(nodes):
        node.destroy()


def overriding(**changes):
    return lambda graph, supported, settings: fuse(graph, supported, dataclasses.replace(settings, **changes))


ignores_blocklist = overriding(op_blocklist=())
ignores_range = overriding(fusion_start_index=-1)
ignores_minimum = overriding(min_fusion_group_size=1)
ignores_maximum = overriding(max_fusion_merge_size=0)
always_removes_mutation = overriding(enable_remove_mutation=True)
always_forces_offsets = overriding(set_include_last_offsets=True)


def ignores_support(graph, supported, settings):
    fuse(graph, lambda node: True, settings)


def drops_exceptions(graph, supported, settings):
    for node in graph.findAllNodes("prim::RaiseException"):
        node.destroy()
    fuse(graph, supported, settings)


def drops_writes(graph, supported, settings):
    for node in graph.findAllNodes("aten::relu_"):
        graphs.replace(
            node, [graphs.insert_before(node, graph, "aten::relu", [node.input()], [node.input().type()]).output()]
        )
    fuse(graph, supported, settings)


def slightly_off(graph, supported, settings):
    """Scales what is last computed by 1.0001."""
    last = [value for node in graph.nodes() for value in node.outputs() if graphs.is_tensor(value)][-1]
    reader = last.uses()[-1].user
    factor = graphs.constant_before(reader, graph, 1.0001)
    reader.replaceInputWith(
        last, graphs.insert_before(reader, graph, "aten::mul", [last, factor], [last.type()]).output()
    )
    fuse(graph, supported, settings)


def does_nothing(graph, supported, settings):
    pass


def aborts(graph, supported, settings):
    os.abort()


def raises(graph, supported, settings):
    raise NotImplementedError("planted")
