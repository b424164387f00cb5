"""A reference in a builder's place mends that builder's fault, and no other."""

from unittest.mock import patch

import pytest
import torch.nn.functional as F
from executorch.backends.xnnpack._passes.channels_last_tagged_reshape_pass import ChannelsLastTaggedReshapePass
from faulty_builders import XnnpackNegates, XnnpackSubtracts, verdict_with_reference

from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.operands import W, X, case
from edge_cts.reference.emitted.errors import Refused

CONV, ADD, SIGMOID = "Conv2d (aten.convolution.default)", "AddVisitor", "Sigmoid (aten.sigmoid.default)"
CUBE = X(1, 4, 4, 4)  # It has one shape in every layout, so that only its values show a wrong one.
BLOCK = case("block", lambda x, w: (F.conv2d(x, w) + x).relu().sigmoid(), CUBE, W(4, 4, 1, 1), subject="add")


@pytest.mark.parametrize(
    ("backend", "precision", "guilty", "innocent"),
    [(XnnpackNegates, "fp32", SIGMOID, ADD), (XnnpackSubtracts, "int8", ADD, CONV)],
)
def test_only_the_faulty_builders_reference_mends_it(backend, precision, guilty, innocent):
    verdicts = [verdict_with_reference(BLOCK, backend(), precision, name) for name in (guilty, innocent)]
    assert verdicts == ["pass", "wrong-result"]


def test_a_layer_reads_what_a_real_builder_has_quantized_dynamically():
    layer = case("layer", F.conv2d, X(1, 2, 4, 5), W(3, 2, 3, 3))
    assert verdict_with_reference(layer, XnnpackBackend(), "int8-dynamic", CONV) == "pass"


def test_a_fault_of_the_layout_pass_stays():
    layer = case("layer", F.conv2d, CUBE, W(4, 4, 1, 1))
    with patch.object(ChannelsLastTaggedReshapePass, "input_to_nhwc", lambda *_: None):
        assert verdict_with_reference(layer, XnnpackBackend(), "fp32", CONV) == "wrong-result"


def test_a_constant_that_another_builder_has_rearranged_is_that_builders_fault():
    shared = case("shared", lambda x, w: (F.conv2d(x, w), x + w), X(4, 4, 3, 3), W(4, 4, 3, 3))
    assert verdict_with_reference(shared, XnnpackBackend(), "fp32", CONV) == "pass"
    with pytest.raises(Refused, match="is defined as"):
        verdict_with_reference(shared, XnnpackBackend(), "fp32", ADD)


def test_what_the_reference_refuses_is_not_left_to_the_real_builder():
    uneven = case("uneven", F.interpolate, X(1, 2, 5, 5), scale_factor=1.5, mode="bilinear")
    with pytest.raises(Refused, match="ratio of the sizes"):
        verdict_with_reference(uneven, XnnpackBackend(), "fp32", "StaticResizeBilinear2DVisitor")


@pytest.mark.parametrize(("name", "why"), [("Add", "there is no builder"), ("OpGetItem", "has no reference")])
def test_a_builder_that_cannot_be_replaced_is_said_to_be(name, why):
    with pytest.raises(LookupError, match=why):
        XnnpackBackend().inspector().builders.with_reference(name)
