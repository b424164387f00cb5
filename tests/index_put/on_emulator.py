"""The half of test_emulator.py that loads QNN, in a process of its own. Writes what it saw to a JSON file."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch

from edge_cts.backends.base import Unavailable
from edge_cts.backends.qnn_builders import QnnBuilders
from edge_cts.backends.qnn_capture import capture_graphs, qualcomm, source_name
from edge_cts.conformance import test_index_put as subject
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.garbage import collect_seldom
from edge_cts.reference.qnn import lower_index_put  # noqa: F401  Named below as a vendor's function.

sys.path.append(str(Path(__file__).parents[1] / "support"))
from checks import checks, outcome

DECORATED = None  # what @register_node_visitor leaves of a class


def __getattr__(name):
    """A vendor's builder, defined on demand since its base needs the SDK."""
    if name != "NeverAccumulates":
        raise AttributeError(name)

    real = QnnBuilders().registry()[subject.SUBJECT]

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


def checked(name, implementation, **arguments):
    found = checks("index_put", "--index-put", implementation)
    return outcome(next(check for check in found if check.row.id.endswith(f"/named/{name}")), **arguments)


def on_another_chip(name, implementation):
    """The outcome, and the chips that it was compiled for."""
    utils = qualcomm("utils.utils")
    backend = adapter(BackendSpec("qnn", (("soc", "SM8550"),)))
    specify = utils.generate_qnn_executorch_compiler_spec
    with patch.object(utils, specify.__name__, wraps=specify) as spy:
        found = checked(name, implementation, backend=backend)
    return found, [call.kwargs["soc_model"].name for call in spy.call_args_list]


def with_a_kernel_that_does_not_add():
    compile_graph = subject.compile_graph

    def compile_another(backend, graph, inputs):
        ops = tuple(replace(op, params={}) if op.type == "ScatterNd" else op for op in graph.ops)
        return compile_graph(backend, replace(graph, ops=ops), inputs)

    with patch.object(subject, "compile_graph", compile_another):
        return checked("accumulate_duplicates", "reference-on-emulator")


def observe():
    try:
        capture = capture_another_model()
    except Unavailable as error:
        return {"unavailable": str(error)}
    function, function_chips = on_another_chip("split", "__main__:lower_index_put")
    builder, builder_chips = on_another_chip("accumulate_duplicates", "IndexPutVisitor")
    outcomes = {
        "vendor_function": function,
        "vendor_builder": checked("accumulate_duplicates", "__main__:NeverAccumulates"),
        "decorated_builder": checked("rows", "__main__:DECORATED"),
        "real_builder": builder,
        "wrong_kernel": with_a_kernel_that_does_not_add(),
    }
    verdicts = {name: [each.verdict, each.detail] for name, each in outcomes.items()}
    return {"capture": capture, "chips": function_chips + builder_chips} | verdicts


if __name__ == "__main__":
    collect_seldom()
    Path(sys.argv[1]).write_text(json.dumps(observe()))
