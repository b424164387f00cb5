"""The backend that is made of references, on XNNPACK's real kernels."""

from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

from edge_cts.backends.pte_files import PTE
from edge_cts.backends.registry import default_backends, known_backends
from edge_cts.backends.xnnpack_capture import read_graphs
from edge_cts.backends.xnnpack_reference import XnnpackReferenceBackend, XnnpackReferencePartitioner
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.conformance.known_defects.culprits import inherited
from edge_cts.conformance.known_defects.expectations import shipped_defects
from edge_cts.conformance.operands import W, X, case
from edge_cts.reference.xnnpack.lowering import XnnpackOps

BACKEND = XnnpackReferenceBackend()
# The real backend fails each of these.
HARD = (
    *("chain/conv+softmax", "addmm/beta_3", "gelu/approximate_tanh", "conv1d/form_dynamic2", "softmax/shape_rank0"),
    *("conv2d/weight_channels_last", "mean/shape_2x3x1x1-dim_3x2-form_channels_last-values_offset"),
)
OPERANDS = X(1, 3, 4, 65), W(4, 3, 2, 2), W(5, 64)
LAYERS = case("layers", lambda x, k, w: F.linear(F.conv2d(x, k).relu(), w), *OPERANDS, subject="linear")


def run(cases, precision="fp32"):
    """The verdicts, and the ops of the program."""
    lowered = pipeline.lower(cases, BACKEND, precision, 0)
    results = pipeline.execute(lowered, BACKEND)
    verdicts = {part.id: pipeline.conclude(lowered, part, results).verdict for part in lowered.parts}
    return verdicts, [op for graph in read_graphs(lowered.program.files[PTE]) for op in graph.ops]


def test_it_is_right_where_the_real_backend_is_not_and_uses_none_of_it():
    with patch.object(xnnpack_preprocess.XnnpackBackend, "preprocess", side_effect=AssertionError):
        verdicts, ops = run([cases_in(CATALOGUE)[id] for id in HARD])
    assert verdicts == dict.fromkeys(HARD, "pass")
    with_constants = {op.type for op in ops if any(x.data is not None for x in op.inputs)}
    assert "FullyConnected" in with_constants and with_constants <= XnnpackOps.layers.keys()


def test_a_convolution_keeps_its_dynamic_range():
    assert run([cases_in(CATALOGUE)["growth/depthwise_batch"]])[0] == {"growth/depthwise_batch": "pass"}


def test_a_fault_in_a_reference_shows():
    with patch.object(XnnpackOps, "clamp", lambda self, x, low, high: x):
        assert run([LAYERS])[0] == {"layers": "wrong-result"}


@pytest.mark.parametrize(
    ("precision", "types"),
    [("int8", ["qint8", "qcint8"]), ("int8-dynamic", ["qdint8", "qcint8"]), ("8da4w", ["qdint8", "qbint4"])],
)
def test_a_quantized_layer_runs_in_integers(precision, types):
    verdicts, ops = run([LAYERS], precision)
    assert verdicts == {"layers": "pass"}
    assert [[x.dtype.name for x in op.inputs] for op in ops if op.type == "FullyConnected"] == [types]


def test_an_export_script_can_use_it_beside_the_real_partitioner(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 2), torch.nn.Softmax(-1), torch.nn.Tanh()).eval()
    inputs = (torch.randn(1, 3, 5, 6),)
    partitioners = [XnnpackReferencePartitioner(leave_out=["aten.tanh.default"]), XnnpackPartitioner()]
    program = to_edge_transform_and_lower(torch.export.export(model, inputs), partitioner=partitioners).to_executorch()
    (tmp_path / "model.pte").write_bytes(program.buffer)
    ours, real = sorted(read_graphs(program.buffer), key=lambda graph: -len(graph.ops))
    assert "Softmax" in {op.type for op in ours.ops} and [op.type for op in real.ops] == ["Tanh"]
    method = Runtime.get().load_program(tmp_path / "model.pte").load_method("forward")
    torch.testing.assert_close(method.execute(inputs)[0], model(*inputs))


def test_it_is_excused_the_defects_of_kernels_but_not_of_passes():
    causes = {each.cause for each in inherited(shipped_defects()) if each.backend == "xnnpack-reference"}
    assert "log_special" in causes and not causes & {"softmax_layout", "gelu_approximate", "rank7"}


def test_it_runs_only_when_named():
    assert "xnnpack-reference" in known_backends().keys() - default_backends()
