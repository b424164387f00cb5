"""Cases for QNN's transformations, but for the layouts and decompositions."""

from collections.abc import Iterator

from torch.nn import functional as F

from edge_cts.conformance.operands import W, X
from edge_cts.conformance.suites.transforms.cases.writing import (
    BIAS,
    INT8,
    TransformCase,
    integer_weight,
    per_channel,
    qdq,
    quantized,
    writer,
)


def cases() -> Iterator[TransformCase]:
    x, weight = X(5, 4), integer_weight(3, 4)

    write = writer("quantization_folding")
    yield write("linear", lambda x, w: qdq(F.linear(qdq(x), per_channel(w)), 1 / 8), x, weight, sites=4)
    yield write("two_readers", lambda x: qdq((y := qdq(x)).abs(), 1 / 4) + qdq(y.neg(), 1 / 8), x, sites=6)
    yield write("requantized", lambda x: qdq(qdq(x.abs()), 1 / 2).neg(), x, sites=4)
    yield write("two_encodings", lambda x: qdq(y := x.abs(), 1 / 2).neg() + qdq(y).relu(), x, sites=4)
    yield write("float_reader", lambda x: (qdq(y := x.abs(), 1 / 2).neg(), y.sqrt()), x, sites=2)
    yield write("integers_returned", lambda x: quantized.quantize_per_tensor(x.abs(), 0.125, 0, *INT8), x, sites=0)

    write, ids = writer("int32"), X(6).integers(0, 5)
    yield write("embedding", F.embedding, ids, W(5, 4))
    yield write("argmax_arithmetic", lambda x: x.argmax(1) * 3 + 1, x, sites=2)
    yield write("mask_positions", lambda x: (x > 0).long() * 7, x)
    yield write("topk_indices", lambda x: x.topk(2)[1] + 1, x)
    yield write("gather", lambda x, i: x.gather(0, i), X(5), ids, sites=0)
    yield write("large_input", lambda i: i + i, X(6).integers(2**33, 2**34), sites=0)
    yield write("large_product", lambda x: x.argmax(1) * 2**30, x, sites=0)
    yield write("embedding_bag", lambda i, w: F.embedding_bag(i, w), X(2, 3).integers(0, 5), W(5, 4), sites=0)

    write = writer("linear_as_conv2d")
    for name, shape in {
        "vector": (),
        "matrix": (5,),
        "rank3": (2, 5),
        "rank4": (2, 3, 5),
        "rank5": (2, 3, 1, 2),
    }.items():
        yield write(name, F.linear, X(*shape, 3), W(4, 3), BIAS)
    yield write("shared_weight", lambda x, w: F.linear(F.linear(x, w), w), x, W(4, 4), sites=2)
    yield write("input_weight", F.linear, x, X(3, 4))
    yield write("matrix_bias", F.linear, x, W(3, 4), W(5, 3))
    yield write("quantized", lambda x, w: qdq(F.linear(qdq(x), per_channel(w)), 1 / 8), x, weight)
    yield write("vector_weight", F.linear, x, W(4), sites=0)
