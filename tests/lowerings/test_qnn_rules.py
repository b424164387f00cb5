"""QNN's own rules against eager PyTorch, in the interpreter. A case holds many forms, since each export takes long."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.operands import W, X, case
from edge_cts.reference import qnn
from edge_cts.reference.lowerings import Refused, lower
from edge_cts.reference.lowerings.site import Site
from edge_cts.reference.qnn.lowering import QnnOps
from edge_cts.reference.qnn.rules import RULES

aten = torch.ops.aten
IMAGE, VOLUME, ROWS = X(2, 4, 7, 6), X(2, 3, 5, 6, 4), X(3, 5)
INTEGERS, MASK = ROWS.integers(-3, 4, torch.int32), ROWS.mask()


def promotions(x, n, mask):
    mixed = x * mask, n + x, n / 2, n * 0.5, n.sub(n, alpha=3), n + mask, torch.max(n, x), n**2, n.reciprocal()
    casts = x.int().float(), x.long(), x.relu().bool(), mask.long().float(), n.half(), n.long().int(), n.type_as(x)
    return mixed, casts


def functions(x, y):
    return x.asin(), x.atan(), x.sign(), y**x, 2**x, y**0.5, y**-0.5, x**4, (9 * x) // y, x * torch.arange(5), x // 0.25


def logic(x, n, mask):
    compared = x == x.relu(), n != 1, n >= 0.5, n < x, x <= 0, mask > n, mask == (x > 0), x.argmax(1) == 2
    combined = mask & (x > 0), mask | (n > 0), mask ^ (n > 0), ~mask, x.relu().logical_and(n), n.logical_not()
    chosen = torch.where(mask, x.log(), n), torch.where(mask[0], 1.0, x), x.masked_fill(mask, -torch.inf)
    return compared, combined, chosen, x.log().isnan(), (x / n).isinf()


def reductions(x, mask):
    sums = x.sum(), x.sum((0, -1)), mask.sum(1), mask.cumsum(0), mask.sum(dtype=torch.float32), x.cumsum(-2)
    extremes = x.amin((1, 3), True), x.min(), *x.max(-1), *x.min(2, True), x.argmax(), x.argmin(keepdim=True)
    quantified = mask.any(), mask.all(0), x.relu().any((0, 1)), aten.any.dims(mask, [])
    return sums, extremes, quantified, x.transpose(1, 3).argmax(1), x.log_softmax(1), x[0].log_softmax(-1)


def rankings(x):
    return *x.topk(2), *x.topk(3, 1, False), *x.sort(0), *x[0, 0, 0].sort(descending=True), x.sort(stable=True)[0]


def norms(x, w, b, v):
    layers = F.layer_norm(x, (7, 6), eps=0.5), F.layer_norm(x[0, 0, 0, :4], (4,), w, v), F.rms_norm(x, (7, 6))
    groups = F.group_norm(x, 2, w, b, 0.5), F.group_norm(x[..., 0], 4, v), F.instance_norm(x, None, None, w, b, eps=0.5)
    return layers, groups, F.batch_norm(x, None, None, w, v, True, eps=0.5), F.instance_norm(x, b, w, None, b, False)


def reading(x, i, j, k):
    tuples = x[i], x[:, i, :, j], x[:, :, i, j], x[k, :, j], x[:, i, k], x[k, k], x[0, :, j.int()]
    return tuples, x.index_select(-1, k), F.embedding(k.view(1, 3), x[0, 0]), x.gather(2, k.expand(1, 2, 3, 3))


def writing(x, source, i, j):
    scattered = x.scatter(1, j, source), x.scatter(-1, j, 2.5), x.scatter(1, j, 0), x.scatter_add(0, i, source)
    reduced = x.scatter_reduce(1, i, source, "sum", include_self=False)
    return scattered, reduced, x.index_put((i.int() - 3,), source[0, :5], True), x.index_copy(1, j[0], source[:, :3])


def repeating(x, mask):
    grown = x[:, :1].expand(2, 3, 4), mask.expand(2, 3, 5), x.repeat(2, 1, 3), aten.copy(x, mask[0])
    overwritten = x.slice_scatter(x[:, :2] + 1, 1, -4, 3), x.slice_scatter(-x[:, :3], 1, step=2)
    return grown, overwritten, x.select_scatter(x[0], 0, -1), x.flip(0, -1), x + torch.full_like(x, 2)


def borders(x):
    padded = [F.pad(x, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular", "constant")]
    shuffled = F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[0, :, :6], 3), F.channel_shuffle(x.repeat(1, 2, 1, 1), 2)
    unfolded = F.unfold(x, (3, 2), (1, 2), (1, 0), (2, 1)), F.unfold(x[0], 2)
    return padded, shuffled, unfolded, F.pad(x[0], (-1, 2), "reflect"), aten.replication_pad2d(x, (-1, 2, 1, -2))


def boxes(x):
    forms = [(2, None, 0, False, True), ((3, 2, 3), (2, 1, 3), 1, True, False), (3, 2, (1, 0, 1), True, True, 5)]
    largest = F.max_pool3d(x, (3, 2, 2), 2, 1, ceil_mode=True), F.max_pool3d(x[0], 2)
    adaptive = F.adaptive_avg_pool3d(x, (3, 2, 6)), F.adaptive_max_pool2d(x[0], (4, 3)), F.adaptive_max_pool2d(x[0], 2)
    return [F.avg_pool3d(x, *form) for form in forms], largest, adaptive, F.adaptive_avg_pool1d(x[0, 0], 3)


def volumes(x, w, b, v):
    transposed = F.conv_transpose3d(x, w, v, (2, 1, 2), (1, 0, 1))
    return F.conv3d(x, w, b, (2, 1, 2), (1, 0, 1)), F.conv3d(x[0], w, v, padding="same"), transposed


def resizing(x):
    forms = [{"scale_factor": 2}, {"size": (5, 13)}, {"size": (1, 1)}]
    nearest = [
        {**form, "mode": mode} for form in [*forms, {"scale_factor": 1.7}] for mode in ("nearest", "nearest-exact")
    ]
    smooth = [
        {**form, "mode": f"bi{m}", "align_corners": c}
        for form in forms
        for m in ("linear", "cubic")
        for c in (False, True)
    ]
    lines = F.interpolate(x[0], 9), F.interpolate(x[0], 9, mode="linear")
    return [F.interpolate(x, **form) for form in nearest + smooth], lines


def sampling(x, grid):
    forms = [("bilinear", "zeros", False), ("nearest", "border", True), ("bilinear", "reflection", True)]
    return [(F.grid_sample(x, grid, *form), F.grid_sample(x[:, :, 0], grid[:, 0, ..., :2], *form)) for form in forms]


def spectra(x, window):
    return (
        torch.stft(x, 8, return_complex=False),
        torch.stft(x[0], 8, 3, 5, window, center=False, normalized=True, onesided=False, return_complex=False),
    )


EXAMPLES = [
    case("promotions", promotions, ROWS.normal(0, 3), INTEGERS, MASK),
    case("functions", functions, ROWS.uniform(-1, 1), ROWS.uniform(0.5, 2)),
    case("ties", torch.round, X(12).exactly([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49, -0.51, 3, 7.7, np.inf, np.nan])),
    case("logic", logic, ROWS, INTEGERS, MASK),
    case("reductions", reductions, VOLUME, MASK),
    case("rankings", rankings, IMAGE),
    case("norms", norms, IMAGE, W(4).uniform(0.5, 2), W(4), X(4)),
    case("reading", reading, IMAGE, X(2, 1).integers(-2, 2), X(3).integers(-6, 6), W(3).integers(0, 2)),
    case("writing", writing, ROWS, X(3, 6), X(2, 4).integers(0, 3), X(2, 3).exactly([4, 0, 2]).of(torch.int64)),
    case("repeating", repeating, ROWS, MASK),
    case("borders", borders, IMAGE),
    case("boxes", boxes, VOLUME.uniform(-3, -1)),
    case("volumes", volumes, VOLUME, W(3, 3, 3, 2, 3), W(3), X(3)),
    case("resizing", resizing, IMAGE),
    case("sampling", sampling, VOLUME, X(2, 2, 3, 4, 3)),
    case("spectra", spectra, X(2, 20), W(5)),
]


def lowered(example):
    model = example.model(0)
    program = torch.export.export(model.module, model.inputs[0])
    return lower(program, "qnn"), model


@pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:.*(stft|window).*")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.id)
def test_a_rule_computes_what_eager_does(example):
    graph, model = lowered(example)
    results = qnn.interpret(graph, [x.numpy() for x in model.inputs[1]])
    expected = tree_leaves(model.module(*model.inputs[1]))
    for at, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        np.testing.assert_allclose(got, np.atleast_1d(wanted.numpy()), 2e-5, 2e-5, err_msg=f"output {at}", strict=True)


def test_the_transform_that_a_pass_makes_of_a_layer_is_lowered_to_that_layer():
    ops, x = QnnOps(), np.float32([[1, 2, 3, 5]])
    given = ops.tensor("x", "float32", x.shape)
    result = RULES["hadamard_transform"](ops, Site(None, {"input": given, "scale": 2.0}, [x.shape]))
    assert qnn.interpret(qnn.Graph((given,), tuple(ops.ops), (result,)), [x])[0].tolist() == [[11, -3, -5, 1]]


def test_noise_has_its_distribution_and_is_drawn_anew():
    graph, model = lowered(case("noise", lambda x: (torch.rand_like(x), torch.randn(x.shape)), X(100, 100)))
    (uniform, normal), (again, _) = (qnn.interpret(graph, [x.numpy()]) for (x,) in model.inputs[:2])
    moments = uniform.min(), uniform.mean(), uniform.max(), normal.mean(), normal.std()
    np.testing.assert_allclose(moments, (0, 0.5, 1, 0, 1), atol=0.05)
    assert not np.array_equal(uniform, again)


@pytest.mark.parametrize(
    ("example", "reason"),
    [
        (case("wide_comparison", torch.eq, ROWS.integers(0, 9), 3), "int64 values in 32 bits"),
        (case("wide_sum", torch.sum, INTEGERS), "int64 values in 32 bits"),
        (case("wide_product", lambda x: x.argmax(0) * 2**30, ROWS), "int64 values in 32 bits"),
        (case("wide_number", lambda x: x.argmax(0) < 2**40, ROWS), "int64 values in 32 bits"),
        (case("bits", torch.bitwise_and, INTEGERS, INTEGERS), "bits of integers"),
        (case("integer_quotient", torch.floor_divide, INTEGERS, 2), "not floats"),
        (case("decimals", torch.round, ROWS, decimals=1), "keeps decimals"),
        (case("stable", torch.sort, ROWS, stable=True), "result 1"),
        (case("largest", torch.scatter_reduce, ROWS, 0, ROWS.integers(0, 3), ROWS, "amax"), "with amax"),
        (case("rounded_size", F.interpolate, IMAGE, scale_factor=1.7, mode="bicubic"), "ratio of the sizes"),
        (case("idle_factor", F.interpolate, IMAGE, scale_factor=1.1), "some of its kernels"),
        (case("cubic_grid", F.grid_sample, IMAGE, X(2, 3, 3, 2), "bicubic", align_corners=True), "cubics"),
    ],
    ids=lambda value: getattr(value, "id", ""),
)
def test_what_the_htp_would_get_wrong_is_refused(example, reason):
    with pytest.raises(Refused, match=reason):
        lowered(example)
