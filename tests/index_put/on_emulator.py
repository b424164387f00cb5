"""The half of test_emulator.py that loads QNN, in a process of its own. Writes what it saw to a JSON file."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch

from edge_cts.backends.base import Unavailable
from edge_cts.backends.qnn_capture import capture_graphs, qualcomm, source_name
from edge_cts.conformance.suites.index_put import comparison
from edge_cts.conformance.suites.index_put.catalogue import NAMED
from edge_cts.reference.qnn import lower_index_put  # noqa: F401  Named below as a vendor's function.


def __getattr__(name):
    """A vendor's builder, defined on demand since its base needs the SDK."""
    if name != "NeverAccumulates":
        raise AttributeError(name)

    real = qualcomm("builders.node_visitor_manager")._node_visitor_dict[comparison.SUBJECT]

    class NeverAccumulates(real):
        def define_node(self, node, nodes_to_wrappers):
            node.args = node.args[:3]
            return super().define_node(node, nodes_to_wrappers)

    return NeverAccumulates


class TwoPartitions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 3, 2, stride=2, bias=False)
        self.conv.weight.data = torch.arange(24.0).reshape(3, 2, 2, 2)

    def forward(self, image):
        return self.conv(image).sort().values.sigmoid()


def capture_another_model():
    from edge_cts.backends.qnn import QnnBackend

    backend = QnnBackend()
    backend.prepare()
    with capture_graphs() as graphs:
        backend.lower(TwoPartitions().eval(), (torch.ones(1, 2, 4, 4),), None, "fp16")
    graph, conv = next((graph, op) for graph in graphs for op in graph.ops if op.type == "Conv2d")
    return {
        "partitions": len(graphs),
        "inputs": [source_name(tensor) for tensor in graph.inputs],
        "weight": conv.inputs[1].data.tolist(),
        "params": conv.params,
        "restored": qualcomm("python.PyQnnManagerAdaptor").TensorWrapper.__module__,
    }


def with_a_kernel_that_does_not_add():
    compile_graph = comparison.compile_graph

    def compile_another(backend, graph, inputs):
        ops = tuple(replace(op, params={}) if op.type == "ScatterNd" else op for op in graph.ops)
        return compile_graph(backend, replace(graph, ops=ops), inputs)

    with patch.object(comparison, "compile_graph", compile_another):
        return comparison.check_reference_on_emulator(NAMED["accumulate_duplicates"])


def observe():
    try:
        capture = capture_another_model()
    except Unavailable as error:
        return {"unavailable": str(error)}
    outcomes = {
        "vendor_function": comparison.check_named(NAMED["split"], "__main__:lower_index_put"),
        "vendor_builder": comparison.check_named(NAMED["accumulate_duplicates"], "__main__:NeverAccumulates"),
        "real_builder": comparison.check_builder(NAMED["accumulate_duplicates"]),
        "wrong_kernel": with_a_kernel_that_does_not_add(),
    }
    return {"capture": capture} | {name: [outcome.verdict, outcome.detail] for name, outcome in outcomes.items()}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(observe()))
