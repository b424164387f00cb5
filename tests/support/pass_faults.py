"""Plants faults in real passes, from inside an adapter's `lower`, as a broken release would have them."""

from unittest import mock

import torch
import torch.nn.functional as F
from torch.fx.passes.infra.pass_base import PassResult

from edge_cts.conformance.diagnosis.passes import trace_passes
from edge_cts.conformance.operands import W, X, case

CLIP = case("clip", F.hardtanh, X(3, 4), -0.5, 0.5)
CONV = case("conv", lambda x, w, b: F.conv2d(x, w, b).relu(), X(1, 3, 5, 6), W(4, 3, 2, 2), W(4))


def nodes_of(module, op):
    return [node for node in module.graph.nodes if node.op == "call_function" and op in str(node.target)]


def lower_the_bound(module):
    """By 2%. It fits CLIP at any point of any pipeline."""
    for node in nodes_of(module, "hardtanh"):
        node.update_arg(2, node.args[2] * 0.98)


def drop_the_last(op):
    def drop(module):
        for node in nodes_of(module, op)[-1:]:
            node.replace_all_uses_with(node.args[0])
            module.graph.erase_node(node)

    return drop


def with_fault(adapter, pass_class, spoil):
    """An adapter in which `spoil` changes each graph that the pass gives."""
    real = pass_class.call

    def call(self, subject):
        result = real(self, subject)
        module = getattr(result, "exported_program", result).graph_module
        spoil(module)
        module.recompile()
        return PassResult(module, True) if isinstance(subject, torch.fx.GraphModule) else result

    class Faulty(adapter):
        def lower(self, *args):
            with mock.patch.object(pass_class, "call", call):
                return super().lower(*args)

    return Faulty()


def culprit(case, backend, precision):
    wrong = trace_passes(case, backend, precision, 0).first_wrong
    return wrong and [wrong.name, wrong.status]
