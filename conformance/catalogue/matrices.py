"""Linear layers, matrix products and attention."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.inputs import BATCH_FORMS, FORMS, INPUT_FIRST, ROLES, Change, dynamic, values
from edge_cts.conformance.catalogue.variation import OMITTED, Call, call, family
from edge_cts.conformance.operands import W, X, case

_LEADING = [(3,), (), (1,), (2, 3), (2, 3, 4), (2, 1, 3, 2), (2, 1, 2, 1, 2), (2, 1, 2, 1, 2, 1), (0,)]
_BIAS_SHAPES = {
    "vector": "n",
    "scalar": "",
    "one": "1",
    "row": "1n",
    "column": "m1",
    "matrix": "mn",
    "one_by_one": "11",
}


def _linear(
    leading: tuple[int, ...],
    features: tuple[int, int],
    weight: Change,
    bias: str | None,
    bias_role: Change,
    form: Change,
) -> Call | None:
    inputs, outputs = features
    if (bias is None and bias_role is not ROLES["constant"]) or (bias and "m" in bias and len(leading) != 1):
        return None
    if form is not FORMS["contiguous"] and (not leading or "m" in (bias or "")):
        return None
    sizes = {"n": outputs, "m": leading[0] if leading else 1, "1": 1}
    if bias is not None and len(bias) > len(leading) + 1:
        return None
    added = None if bias is None else bias_role(X(*(sizes[letter] for letter in bias)))
    return call(F.linear, form(X(*leading, inputs)), weight(W(outputs, inputs)), added)


def _addmm(bias: str, first: Change, second: Change, bias_role: Change, size: Any, **scalars: Any) -> Call | None:
    if not _has_input(first, second, bias_role):
        return None
    m, k, n = size
    added = bias_role(X(*({"m": m, "n": n, "1": 1}[letter] for letter in bias)))
    return call(torch.addmm, added, first(X(m, k)), second(X(k, n)), **scalars)


def _product(function: Any, shapes: Any, first: Change, second: Change, form: Change) -> Call | None:
    if not _has_input(first, second) or (form is not FORMS["contiguous"] and first is ROLES["constant"]):
        return None
    batched = len(shapes[1]) > 2 and len(shapes[0]) == len(shapes[1]) and shapes[1][0] > 1
    if form is FORMS["dynamic1"] and (len(shapes[0]) < 2 or (batched and second is ROLES["constant"])):
        return None
    right = form(X(*shapes[1])) if batched and form is FORMS["dynamic1"] else second(X(*shapes[1]))
    return call(function, form(first(X(*shapes[0]))), right)


def _has_input(*roles: Change) -> bool:
    return ROLES["input"] in roles


def _attention(
    leading: Any, lengths: Any, mask: Any, causal: bool, scale: Any, value_width: int, grouped: bool
) -> Call | None:
    queries, keys = lengths
    if (causal and mask is not None) or (grouped and len(leading) != 2):
        return None
    shared = (leading[0], leading[1] // 2) if grouped else leading
    tensors = X(*leading, queries, 8), X(*shared, keys, 8), X(*shared, keys, value_width)
    given = mask(queries, keys) if mask else None
    function = F.scaled_dot_product_attention
    return call(function, *tensors, given, is_causal=causal, scale=scale, enable_gqa=grouped or OMITTED)


def cases() -> Iterator[Case]:
    yield from family(
        "linear",
        _linear,
        leading=_LEADING,
        features=[(12, 7), (8, 8), (1, 5), (9, 1), (65, 33)],
        weight=ROLES,
        bias={"vector": "n", "none": None} | _BIAS_SHAPES,
        bias_role=ROLES,
        form=BATCH_FORMS,
    )
    yield case("linear/terms_1152", F.linear, X(8, 1152), W(32, 1152), W(32))
    yield case("linear/terms_4099", F.linear, X(2, 4099), W(17, 4099))
    yield case("linear/values_signs", F.linear, X(5, 1153).among(1, -1), W(19, 1153).among(1, -1))
    yield case("linear/positive_terms", F.linear, X(4, 300).uniform(0, 1), W(9, 300).uniform(0, 1))
    yield case("linear/dynamic2", F.linear, dynamic(0, 1)(X(2, 3, 6)), W(5, 6), W(5))
    yield case("linear/vector_weight", F.linear, X(3, 6), W(6))
    yield case("linear/zero_row", F.linear, X(3, 4), W(3, 4).exactly([1, -2, 0.5, 1, 0, 0, 0, 0, 2, 1, -1, 0.25]), W(3))
    yield case("linear/transposed_weight", lambda x, w: F.linear(x, w.t()), X(3, 6), W(6, 6))
    for name, change in values("zeros", "negative", "offset", "large", "infinite", "nan").items():
        yield case(f"linear/small-values_{name}", F.linear, change(X(12, 2)), W(5, 2), W(5))
    yield from family(
        "addmm",
        _addmm,
        bias=_BIAS_SHAPES,
        first=INPUT_FIRST,
        second=ROLES,
        bias_role=ROLES,
        size=[(3, 5, 4), (4, 4, 4)],
        alpha=[OMITTED, 2, -0.5],
        beta=[OMITTED, 3, 0],
    )
    roles: dict[str, Any] = {"first": INPUT_FIRST, "second": INPUT_FIRST, "form": BATCH_FORMS}
    for name, function, shapes in (
        ("mm", torch.mm, [((3, 5), (5, 4)), ((4, 4), (4, 4)), ((1, 7), (7, 1)), ((17, 33), (33, 9)), ((3, 0), (0, 4))]),
        (
            "bmm",
            torch.bmm,
            [((2, 3, 5), (2, 5, 4)), ((3, 4, 4), (3, 4, 4)), ((1, 1, 7), (1, 7, 1)), ((2, 9, 65), (2, 65, 17))],
        ),
        ("matmul", torch.matmul, [((2, 3, 4, 5), (2, 3, 5, 6)), ((5,), (5,)), ((3, 5), (5,)), ((5,), (5, 4))]),
        ("matmul_broadcast", torch.matmul, [((2, 3, 5), (5, 4)), ((3, 5), (2, 5, 4)), ((2, 3, 4, 5), (1, 3, 5, 2))]),
    ):
        labelled = {"_by_".join("x".join(map(str, shape)) for shape in pair): pair for pair in shapes}
        yield from family(name, functools.partial(_product, function), shapes=labelled, **roles)
    # Alone, a product of no terms that is never written is right, since fresh memory holds zeros.
    dirtying = X(64), X(3, 0), X(0, 4)
    yield case(
        "mm/empty_in_used_memory",
        lambda x, a, b: (x.neg().abs().amax(), a.mm(b)),
        *dirtying,
        subject="mm",
        tags=["alone"],
    )
    yield case("bmm/values_signs", torch.bmm, X(2, 3, 259).among(1, -1), X(2, 259, 5).among(1, -1))
    yield case("bmm/same_operand", lambda x: torch.bmm(x, x), X(2, 4, 4))
    yield case("baddbmm/plain", torch.baddbmm, X(2, 3, 4), X(2, 3, 5), X(2, 5, 4))
    yield case("baddbmm/scalars", torch.baddbmm, W(4), X(2, 3, 5), X(2, 5, 4), alpha=0.5, beta=-2)
    yield case("einsum/batched", torch.einsum, "bij,bkj->bik", X(2, 3, 5), X(2, 4, 5))
    yield case("einsum/outer", torch.einsum, "i,j->ij", X(3), X(5))
    yield case("cdist/plain", torch.cdist, X(2, 3, 5), X(2, 4, 5))
    yield case("cdist/p_1", torch.cdist, X(3, 5), X(4, 5), p=1)
    yield case("pdist/plain", F.pdist, X(5, 4))
    yield case("pdist/p_3", F.pdist, X(5, 4), p=3)
    yield from family(
        "attention",
        _attention,
        leading=[(2, 4), (3,), ()],
        lengths=[(5, 5), (1, 7), (6, 3)],
        mask={
            "none": None,
            "additive": lambda q, k: X(q, k),
            "constant": lambda q, k: X(q, k).as_constant(),
            "one_row": lambda q, k: X(1, k),
            "boolean": lambda q, k: X(q, k).exactly([1] + [0, 1] * ((k - 1) // 2) + [1] * ((k - 1) % 2)).of(torch.bool),
        },
        causal=[False, True],
        scale=[OMITTED, 0.7],
        value_width=[8, 3],
        grouped=[False, True],
    )
