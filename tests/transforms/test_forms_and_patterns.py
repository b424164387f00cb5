"""The references that change an operator's form or recognize a pattern, on arguments that their cases lack."""

import itertools

import pytest
import torch
from torch.nn import functional as F
from transforming import assert_like_eager, export, names

from edge_cts.conformance.operands import Dynamic, W, X, case
from edge_cts.conformance.suites.transforms.shared import qdq, quantized
from edge_cts.reference import transforms
from edge_cts.reference.transforms.casts import _can_be_skipped
from edge_cts.reference.transforms.nodes import calls, name_of

ROWS = Dynamic("rows", (3, 5, 2))


def transformed(reference, function, *operands, **keywords):
    model = case("made", function, *operands, **keywords).model(0)
    result = reference(export(model))
    assert_like_eager(result, model)
    return result


def test_a_cast_is_skipped_only_where_no_value_shows_it():
    integers = [torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
    dtypes = [*integers, torch.float16, torch.bfloat16, torch.float32, torch.float64]
    whole = torch.tensor(
        [0, 1, -1, 127, 200, 256, 257, -300, 2049, 32767, 70000, 2**24 + 1, 2**31 - 1, 2**32, 2**53 + 1]
    )
    skipped = [each for each in itertools.product(dtypes, repeat=3) if _can_be_skipped(*each)]
    for first, middle, last in skipped:
        x = (torch.cat([whole, torch.tensor([0.1, -2.7, 1e-9])]) if first.is_floating_point else whole).to(first)
        if first.is_floating_point and last in integers[1:]:
            x = x[(x >= 0) & (x < 128)]  # Beyond the range, the result is undefined.
        assert torch.equal(x.to(middle).to(last), x.to(last)), (first, middle, last)
    assert {(torch.int64, torch.int32, torch.int8), (torch.int16, torch.float32, torch.int32)} <= set(skipped)


def test_a_max_pool_is_padded_beforehand_with_any_geometry():
    geometries = [(k, s, 1, d, ceil) for k, s, d, ceil in itertools.product((2, 3), (2, 3), (1, 2), (False, True))]
    result = transformed(
        transforms.pad_before_max_pool, lambda x: [F.max_pool2d(x, *each) for each in geometries], X(2, 5, 6).normal(-3)
    )
    assert sum(calls(node, "constant_pad_nd") for node in result.graph.nodes) == len(geometries)


def test_a_kernel_with_a_zero_point_for_each_channel_is_dilated_and_stays_quantized():
    def deconv(x, integers, scales, zero_points):
        weight = quantized.dequantize_per_channel(integers, scales, zero_points, 1, -128, 127, torch.int8)
        return F.conv_transpose2d(x, weight, None, (1, 3), 1, (1, 2), 1, (2, 3))

    weight = W(2, 3, 2, 2).integers(-9, 9, torch.int8), W(3).uniform(0.1, 1), W(3).exactly([1, -4, 7]).of(torch.int64)
    result = transformed(transforms.canonicalize_convolutions, deconv, X(1, 2, 4, 4), *weight)
    (conv,) = [node for node in result.graph.nodes if calls(node, "conv_transpose2d")]
    assert (name_of(conv.args[1]), conv.args[-1]) == ("dequantize_per_channel", [1, 1])


@pytest.mark.parametrize(
    ("reference", "function", "operands", "new"),
    [
        ("lift_scalars", lambda x: x / x.shape[0] + torch.rsub(x, 2, alpha=3), [X(ROWS, 4)], "sub"),
        ("lift_scalars", lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]) - 1, [X(3)], None),
        ("lift_scalars", lambda x: (x == -1, x < 300), [X(4).exactly([0, 44, 255, 7]).of(torch.uint8)], None),
        ("equalize_ranks", torch.maximum, [X(2, ROWS, 4), X(ROWS, 1)], "reshape"),
        ("flatten_linear_inputs", F.linear, [X(2, ROWS, 4), W(3, 4), W(3)], "reshape"),
        ("keep_selected_axis", lambda x, s: (x * s[-1], s[1]), [X(2, 4), X(ROWS)], "slice"),
        ("fuse_reshapes", lambda x: qdq(qdq(x).view(-1, 2)).view(-1).abs(), [X(ROWS, 4)], "reshape"),
        ("recognize_rms_norm", lambda x: (1e-5 + x.square().mean(1, True)).rsqrt() * x, [X(ROWS, 4)], "rms_norm"),
        ("recognize_hadamard", torch.matmul, [X(ROWS, 2), W(2, 2).exactly([-3, -3, -3, 3])], "cat"),
        ("decompose", lambda x: x.argmax(keepdim=True), [X(ROWS, 4)], "view"),
    ],
)
def test_a_reference_is_right_at_any_size_and_on_other_forms(reference, function, operands, new):
    result = transformed(getattr(transforms, reference), function, *operands)
    assert new is None or new in names(result)


def test_a_reshape_that_is_rounded_anew_is_not_passed_over():
    transformed(transforms.fuse_reshapes, lambda x: qdq(qdq(x).view(-1, 2), 0.5).view(-1).abs(), X(3, 4))
