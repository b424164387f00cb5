"""The backend is given the user's model, rounded to the working precision and otherwise as it was."""

import pytest
import torch

from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.case import Model
from edge_cts.conformance.harness.preparation import at_precision, call_module


class Scales(torch.nn.Module):
    def forward(self, x):
        return x * self.rows


def with_views(whole):
    module = Scales()
    module.register_buffer("rows", whole[2:])
    module.column = torch.nn.Parameter(whole[:, 1])
    module.repeated = whole[0].expand(5, 3)
    return module


def places(module):
    return [(tensor.storage_offset(), tensor.stride()) for tensor in (module.rows, module.column, module.repeated)]


def test_a_weight_that_is_a_view_keeps_its_place_in_memory():
    whole = torch.arange(12.0).view(4, 3)
    whole[3, 1] = subnormal = 1e-40
    module = at_precision(Model(with_views(whole), [()]), XnnpackBackend(), "fp32").module
    assert places(module) == [(6, (3, 1)), (1, (3,)), (0, (0, 1))]
    assert module.rows.untyped_storage() is module.column.untyped_storage()
    assert module.column.tolist() == [1, 4, 7, 0] and whole[3, 1] == pytest.approx(subnormal, rel=1e-3, abs=0)


def test_at_fp16_each_weight_is_what_half_would_make_it():
    whole = torch.arange(12.0).view(4, 3) / 7
    module = at_precision(Model(with_views(whole), [()]), XnnpackBackend(), "fp16").module
    assert places(module)[:2] == places(with_views(whole).half())[:2]
    assert torch.equal(module.rows, whole[2:].half())
    assert torch.export.export(module, (torch.ones(3).half(),)).module()(torch.ones(3).half()).dtype == torch.float16


def test_eager_runs_without_onednn_whose_faults_depend_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", True)

    def model(x):
        return torch.nn.functional.gelu(x), torch.tensor(torch.backends.mkldnn.enabled)

    infinite, with_onednn = call_module(model, [torch.full((64,), torch.inf)])
    assert (infinite.array == torch.inf).all() and not with_onednn.array
    assert torch.backends.mkldnn.enabled
