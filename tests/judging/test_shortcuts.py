"""What makes the ensemble fast on a decoder changes no bound."""

import dataclasses

import numpy as np
import torch
from partitioned import PARTITIONED

from edge_cts.backends.four_bits import quantize_in_groups
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.harness.adapters import arithmetic_of
from edge_cts.conformance.harness.preparation import export
from edge_cts.conformance.harness.quantized_run import run_quantized
from edge_cts.reference.judging import disturbances, ensemble, single_op


def test_the_bounds_are_those_of_the_plain_way(monkeypatch):
    model = PARTITIONED.model(0)
    steps = [(torch.randn(1, 1, 32), torch.tensor([position])) for position in range(8)]
    graph = quantize_in_groups(export(model).module(check_guards=False))
    model = dataclasses.replace(model, inputs=[*model.inputs, *steps])

    def bounds():
        calls = run_quantized(graph, model, [], arithmetic_of(XnnpackBackend(), "8da4w")).expectation.calls
        return np.concatenate([each.bound.ravel() for call in calls for each in call])

    monkeypatch.setattr(ensemble, "_LARGE_WEIGHT", 64)
    monkeypatch.setattr(single_op, "_BLOCK", 320)
    fast = bounds()
    monkeypatch.setattr(ensemble, "_KEPT_BYTES", 0)
    monkeypatch.setattr(ensemble, "_AFFINE", ())
    monkeypatch.setattr(single_op, "_BLOCK", 2**30)
    monkeypatch.setattr(disturbances, "_SMALL", 0)
    assert fast.any()
    np.testing.assert_allclose(fast, bounds(), rtol=1e-6)
