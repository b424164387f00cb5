"""The reference lowerings, on the suite's cases and on arguments that those leave out."""

import pkgutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from checks import checks

from edge_cts.conformance.operands import Dynamic, State, W, X, case
from edge_cts.conformance.suites.lowerings import PRECISIONS, REFERENCES, SMOKE
from edge_cts.conformance.suites.lowerings import ROWS as CHECKS
from edge_cts.reference import qnn, xnnpack
from edge_cts.reference.lowerings import Refused, lower, rule_for
from edge_cts.reference.lowerings.driver import Layouts, lower_with
from edge_cts.reference.xnnpack.lowering import XnnpackOps

IMAGE, ROWS = X(2, 4, 7, 6), X(3, 5)
BY_NAME = {row.case.id: row.case for row in CHECKS}
IN_FLOAT = [{row.case.id for row in CHECKS if (row.backend, row.precision) == each} for each in PRECISIONS.items()]
CASES = [BY_NAME[id] for id in sorted(set.intersection(*IN_FLOAT)) if not id.startswith("outside/")]
NEGATIVE = IMAGE.uniform(-3, -1)


def pools(x):
    results = []
    for ceil_mode in (False, True):
        for size, stride, padding in ((3, 2, 1), ((2, 3), (2, 1), (1, 0)), (2, 2, 1), (4, 3, 2), ([3], [1], [0])):
            results.append(F.max_pool2d(x, size, stride, padding, ceil_mode=ceil_mode))
            for counted, divisor in ((True, None), (False, None), (True, 5)):
                results.append(F.avg_pool2d(x, size, stride, padding, ceil_mode, counted, divisor))
    return results


def transposed(x, w, b):
    forms = [(2, 0, 1, 1), (2, 2, 1, 1), (1, 1, 2, 3), ((3, 1), (0, 1), (2, 0), (1, 2))]
    return [F.conv_transpose2d(x, w, b, stride, pad, extra, 2, dilation) for stride, pad, extra, dilation in forms]


def products(a, b, v):
    return a @ b, v @ b, b.transpose(1, 2) @ v, v @ v, a[0] @ b[0], a @ b[:1], F.linear(v, a[0], v[:3])


MORE = [
    case("pools", pools, NEGATIVE),
    case("pools_of_lines", lambda x: (F.max_pool1d(x, 3, 2, 1), F.avg_pool1d(x[0], 2, 2, 1, True)), X(2, 3, 8)),
    case("transposed", transposed, IMAGE, W(4, 3, 3, 2), W(6)),
    case("transposed_line", F.conv_transpose1d, X(4, 9), W(4, 2, 3), X(2), 2, 1, 1),
    case("valid", F.conv2d, X(1, 7, 6), W(3, 1, 2, 2), padding="valid"),
    case("products", products, X(2, 3, 5), X(2, 5, 4), X(5)),
    case("beta_0", torch.addmm, W(3, 1).exactly(np.nan), ROWS, W(5, 4), beta=0),
    case("reductions", lambda x: (x.mean(), x.mean((0, -1)), x.amax((1, 3)), x[:1].amax(0)), IMAGE),
    case("scalars", lambda x, s: (s + 2, x * s, s.softmax(0), s.permute(()), x.add(3, alpha=2), x.t()), ROWS, X()),
    case("limits", lambda x, y: (x.clamp(1, -1), x.clamp(y, y + 1), F.relu6(9 * x), x.clamp_min(0.5)), ROWS, X(5)),
    case("elus", lambda x: (torch.ops.aten.elu(x, 2, 3, 0.5), F.elu(x, -2.0), F.silu(x)), ROWS),
    case("cut_by_padding", F.pad, IMAGE, (-1, 2, 1, -3)),
    case("many_parts", torch.cat, [X(1, 2)] * 27),
    case("in_place", lambda x: (x + 1).relu_().chunk(2, -1), ROWS),
    case("passed_through", lambda x, w: (x, w, x.clone()), ROWS, W(2)),
    case("half", F.linear, ROWS.of(torch.float16), W(4, 5).of(torch.float16)),
]


def exported(example):
    model = example.model(0)
    return torch.export.export(model.module, model.inputs[0], dynamic_shapes=model.dynamic_shapes), model


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("example", [*CASES, *MORE], ids=lambda example: example.id)
def test_both_op_sets_compute_what_eager_does(example):
    program, model = exported(example)
    expected = torch.utils._pytree.tree_leaves(model.module(*model.inputs[1]))
    tolerance = 2e-3 if example.id == "half" else 2e-5
    for op_set, library in (("xnnpack", xnnpack), ("qnn", qnn)):
        results = library.interpret(lower(program, op_set), [np.atleast_1d(x.numpy()) for x in model.inputs[1]])
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(got, np.atleast_1d(wanted.numpy()), tolerance, tolerance, strict=True)


def test_a_runtimes_layouts_and_scalars_are_kept():
    program, model = exported(case("laid_out", lambda x, s: (x * x, s.neg()), IMAGE.channels_last(), X()))
    last, (x, s) = (0, 2, 3, 1), model.inputs[1]
    graph = lower_with(program, XnnpackOps(), rule_for, Layouts({"x0": last, "x1": ()}, [last, ()]))
    product, negated = xnnpack.interpret(graph, [x.permute(last).numpy(), s.numpy()])
    np.testing.assert_allclose(product, (x * x).permute(last).numpy(), 1e-6, strict=True)
    assert (negated.shape, negated) == ((), -s.numpy())
    assert "StaticTranspose" not in [op.type for op in graph.ops]


@pytest.mark.parametrize(("name", "weights"), [("int8/one_scale", "qcint8"), ("8da4w/by_token", "qbint4")])
def test_a_quantized_layer_gets_integer_weights(name, weights):
    (layer,) = (op for op in lower(exported(BY_NAME[name])[0], "xnnpack").ops if op.type == "FullyConnected")
    assert layer.inputs[1].dtype.name == weights


def test_nothing_stands_between_two_layers_that_want_channels_last():
    program, _ = exported(BY_NAME["convolution/shared_weight"])
    assert [op.type for op in lower(program, "qnn").ops] == ["Transpose", "Conv2d", "TransposeConv2d", "Transpose"]


@pytest.mark.parametrize(
    ("example", "op_set", "reason"),
    [
        (case("unknown", torch.erf, ROWS), "xnnpack", "node 'erf': there is no lowering of aten.erf"),
        (case("dynamic", torch.neg, X(Dynamic("n", (2, 3, 4)))), "qnn", "is dynamic"),
        (case("integers", torch.neg, ROWS.integers(0, 9)), "xnnpack", "not int64"),
        (case("widening", torch.softmax, ROWS, 0, torch.float16), "qnn", "changes the type"),
        (case("rank", torch.neg, X(*[1] * 6)), "qnn", "more than 5 axes"),
        (case("empty", lambda x: x[:0], ROWS), "xnnpack", "no tensor of shape"),
        (case("weight", F.conv2d, IMAGE, X(1, 4, 1, 1)), "xnnpack", "weight is not a constant"),
        (case("indices", F.max_pool2d, IMAGE, 2, return_indices=True), "xnnpack", "result 1"),
        (case("dilation", F.max_pool2d, IMAGE, 2, dilation=2), "qnn", "no dilation"),
        (
            case("state", lambda x, total: total.add_(x) * 2, ROWS, State(3, 5)),
            "qnn",
            "updates its inputs or its state",
        ),
    ],
    ids=lambda value: getattr(value, "id", ""),
)
def test_what_has_no_rule_is_refused(example, op_set, reason):
    with pytest.raises(Refused, match=reason):
        lower(exported(example)[0], op_set)


def test_references_name_documented_rules():
    assert REFERENCES["xnnpack:aten.convolution.default"].endswith("convolution.convolution")
    assert all(pkgutil.resolve_name(name).__doc__ for name in REFERENCES.values())


def test_the_reference_and_the_builders_get_the_same_cases():
    found = (checks("lowerings", "--lowering", name) for name in ("reference", "builders", "acme:lower"))
    of_reference, of_builders, of_vendor = ([check.row.id for check in each] for each in found)
    assert of_reference == of_builders == of_vendor
    assert len(set(of_builders)) == len(CHECKS)
    assert set(SMOKE) <= set(BY_NAME)
