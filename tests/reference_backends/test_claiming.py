"""Which nodes a backend of references takes, and sizes that vary."""

import pytest
import torch
import torch.nn.functional as F

from edge_cts.conformance.operands import Dynamic, State, W, X, case
from edge_cts.reference.lowerings import Refused, rule_for
from edge_cts.reference.lowerings.claiming import claim
from edge_cts.reference.lowerings.sizes import size_of
from edge_cts.reference.xnnpack.lowering import XnnpackOps

BATCH, LENGTH = Dynamic("batch", (3, 5, 2)), Dynamic("length", (6, 9, 4))


def exported(function, *operands):
    model = case("any", function, *operands).model(0)
    return torch.export.export(model.module, model.inputs[0], dynamic_shapes=model.dynamic_shapes)


def claims_of(function, *operands):
    return claim(exported(function, *operands), XnnpackOps, rule_for, lambda node: False)


def test_what_has_no_lowering_parts_the_partitions():
    claims = claims_of(lambda x: x.neg().erf().abs() + x.cos(), X(3))
    assert claims.partitions == [["neg", "cos"], ["abs_1", "add"]]
    assert claims.refusals == {"erf": "there is no lowering of aten.erf.default"}


def test_a_constant_is_computed_with_its_reader_by_any_operator():
    claims = claims_of(lambda x, w: F.conv2d(x.neg().erf(), w.erf()), X(1, 2, 3, 3), W(2, 2, 1, 1))
    assert claims.partitions == [["neg"], ["erf_1", "conv2d"]]


def test_a_layer_is_left_out_once_its_weight_proves_to_be_computed_on_the_cpu():
    claims = claims_of(lambda x, w: (F.conv2d(x, v := w.neg()), v), X(1, 2, 3, 3), W(2, 2, 1, 1))
    assert not claims.partitions and claims.refusals["conv2d"] == "its weight is not a constant"


def test_a_buffer_that_another_method_may_update_is_not_frozen():
    assert not claims_of(torch.add, X(3), State(3)).constants
    assert claims_of(torch.add, X(3), W(3)).constants


def test_two_dynamic_sizes_can_be_merged_but_not_parted():
    claims = claims_of(lambda x: x.flatten(0, 1).neg().reshape(x.shape), X(BATCH, LENGTH, 2))
    assert claims.partitions == [["flatten", "neg"]]
    assert "one dynamic size" in claims.refusals["reshape"]


def test_sizes_are_equal_however_they_are_written():
    *_, result, _ = exported(lambda x: x[..., 1:], X(BATCH, 2, LENGTH)).graph.nodes
    batch, _, length = map(size_of, result.all_input_nodes[0].meta["val"].shape)
    assert size_of(result.meta["val"].shape[2]) == (2 * length - 1) // 2 != length
    assert batch != length and (length + 3) - length == 3
    with pytest.raises(Refused, match="dynamic"):
        range(length)
