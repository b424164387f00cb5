"""XNNPACK, behind a lowering that writes a key-value cache one position off from some position on."""

import torch

from edge_cts.backends.xnnpack import XnnpackBackend

aten = torch.ops.aten


def _call(graph, op, *args):
    node = graph.call_function(op, args)
    node.meta["val"] = op(*torch.fx.map_arg(args, lambda each: each.meta["val"]))
    return node


class SlippingCache(XnnpackBackend):
    slips_at = 64 + 8  # the ninth step after a prompt of 64 tokens

    def to_edge(self, program, inputs, dynamic_shapes, precision):
        graph = program.graph
        for node in graph.find_nodes(op="call_function", target=aten.index_copy_.default):
            cache, axis, positions, _ = node.args
            with graph.inserting_before(node):
                late = _call(graph, aten.ge.Scalar, positions, self.slips_at)
                following = _call(graph, aten.add.Tensor, positions, 1)
                within = _call(graph, aten.clamp.default, following, 0, cache.meta["val"].shape[axis] - 1)
                node.update_arg(2, _call(graph, aten.where.self, late, within, positions))
        program.graph_module.recompile()
        return super().to_edge(program, inputs, dynamic_shapes, precision)
