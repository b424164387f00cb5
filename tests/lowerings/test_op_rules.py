"""Each op of both interpreters against PyTorch. Those that the reference lowerings emit are tested with these too."""

import ast
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from edge_cts.reference import qnn, xnnpack
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable
from edge_cts.reference.emitted.graph import ChannelEncoding, DynamicEncoding, Encoding, Graph, Op, Tensor
from edge_cts.reference.qnn.datatypes import DATA_TYPES
from edge_cts.reference.qnn.op_rules import OPS

RNG = np.random.default_rng(0)
XNN = xnnpack.DataType


def draw(*shape):
    return torch.from_numpy(RNG.standard_normal(shape)).float()


A, B, ROW = draw(3, 4), draw(3, 4), draw(4)
UNIT, P, Q = A.sigmoid(), A > 0, B > 0
IMAGE, VOLUME, W2, W3 = draw(2, 4, 6, 4), draw(1, 4, 3, 4, 5), draw(4, 2, 3, 2), draw(4, 2, 2, 1, 2)
INDEX = torch.tensor([[2, 0, 1, 0], [2, 1, 1, 2]], dtype=torch.int32)
BUTTERFLY = torch.tensor([[1.0, 1], [1, -1]])
WILD = torch.tensor([1, np.inf, -np.inf, np.nan])


def last(x):
    return x.movedim(1, -1)


def steps(rank, stride=1, pad=0, **others):
    return {"stride": [stride] * rank, "pad_amount": [[pad, pad]] * rank, **others}


def table(prefix, inputs, **functions):
    return [(prefix + name, inputs, {}, function(*inputs)) for name, function in functions.items()]


NHWC = last(IMAGE)
# op, inputs, parameters, PyTorch's result
QNN_RESULTS = [
    *table("ElementWise", [A], Abs=abs, Atan=torch.atan, Ceil=torch.ceil, Cos=torch.cos, Exp=torch.exp, Neg=torch.neg),
    *table("ElementWise", [A], Floor=torch.floor, Round=torch.round, Sign=torch.sign, Sin=torch.sin),
    *table("ElementWise", [UNIT], Asin=torch.asin, Log=torch.log, Rsqrt=torch.rsqrt, SquareRoot=torch.sqrt),
    *table("ElementWise", [UNIT, ROW], Add=torch.add, Subtract=torch.sub, Multiply=torch.mul, Divide=torch.div),
    *table("ElementWise", [UNIT, ROW], Maximum=torch.maximum, Minimum=torch.minimum, Power=torch.pow),
    *table("ElementWise", [A.round(), B.round()], Equal=torch.eq, NotEqual=torch.ne, Less=torch.lt, Greater=torch.gt),
    *table("ElementWise", [A.round(), B.round()], LessEqual=torch.le, GreaterEqual=torch.ge),
    *table("ElementWise", [P, Q], And=torch.logical_and, Or=torch.logical_or, Xor=torch.logical_xor),
    *table("ElementWise", [P], Not=torch.logical_not),
    *table("ElementWise", [P, A, ROW], Select=torch.where),
    *table("", [A], Gelu=F.gelu, HardSwish=F.hardswish, Relu=F.relu, Sigmoid=F.sigmoid, Tanh=F.tanh, Elu=F.elu),
    *table("", [WILD], IsNan=torch.isnan, IsInf=torch.isinf),
    *table("", [A, ROW], Prelu=F.prelu),
    ("ElementWiseUnary", [A], {"operation": 10}, 1 / A),
    ("ElementWiseBinary", [A, B], {"operation": 4}, A // B),
    ("ElementWiseNeuron", [A], {"operation": 2, "alpha": 1 / 6, "beta": 0.5}, F.hardsigmoid(A)),
    ("ReluMinMax", [A], {"max_value": 0.5, "min_value": -1}, A.clamp(-1, 0.5)),
    ("Cast", [3 * A], {}, (3 * A).int()),
    ("FullyConnected", [A, B, ROW[:3]], {}, F.linear(A, B, ROW[:3])),
    ("MatMul", [A, B], {"transpose_in0": True}, A.T @ B),
    (
        "Conv2d",
        [NHWC, W2.permute(2, 3, 1, 0), ROW],
        steps(2, 2, 1, group=2, dilation=[2, 1]),
        last(F.conv2d(IMAGE, W2, ROW, 2, 1, (2, 1), 2)),
    ),
    ("Conv3d", [last(VOLUME), W3.permute(2, 3, 4, 1, 0)], steps(3, group=2), last(F.conv3d(VOLUME, W3, groups=2))),
    ("DepthWiseConv2d", [NHWC, W2[:, :1].permute(2, 3, 1, 0)], steps(2), last(F.conv2d(IMAGE, W2[:, :1], groups=4))),
    (
        "TransposeConv2d",
        [NHWC, W2.permute(2, 3, 0, 1)],
        steps(2, 2, 1, group=2, output_padding=[1, 0]),
        last(F.conv_transpose2d(IMAGE, W2, None, 2, 1, (1, 0), 2)),
    ),
    ("TransposeConv3d", [last(VOLUME), W3.permute(2, 3, 4, 0, 1)], steps(3), last(F.conv_transpose3d(VOLUME, W3))),
    (
        "PoolMax2d",
        [NHWC],
        steps(2, 2, filter_size=[3, 3], rounding_mode=1),
        last(F.max_pool2d(IMAGE, 3, 2, ceil_mode=True)),
    ),
    (
        "PoolAvg2d",
        [NHWC],
        steps(2, 2, 1, filter_size=[3, 3], count_pad_for_edges=True),
        last(F.avg_pool2d(IMAGE, 3, 2, 1)),
    ),
    (
        "PoolAvg3d",
        [last(VOLUME)],
        steps(3, 2, 1, filter_size=[2, 2, 2]),
        last(F.avg_pool3d(VOLUME, 2, 2, 1, count_include_pad=False)),
    ),
    ("ResizeBilinear", [NHWC], {"half_pixel_centers": True}, last(F.interpolate(IMAGE, (9, 3), mode="bilinear"))),
    ("ResizeNearestNeighbor", [NHWC], {}, last(F.interpolate(IMAGE, (9, 7)))),
    (
        "ResizeNearestNeighbor",
        [NHWC],
        {"half_pixel_centers": True},
        last(F.interpolate(IMAGE, (7, 7), mode="nearest-exact")),
    ),
    ("ReduceMax", [A], {"axes": [0]}, A.amax(0)),
    ("ReduceMin", [A], {"axes": [1], "keep_dims": True}, A.amin(1, True)),
    ("ReduceMean", [A], {"axes": [0, 1]}, A.mean()[None]),
    ("ReduceSum", [A], {"axes": [1]}, A.sum(1)),
    ("Argmax", [A], {"axis": 1}, A.argmax(1).int()),
    ("Argmin", [A], {"axis": 0}, A.argmin(0).int()),
    ("TopK", [A], {"k": 2, "largest": False}, tuple(A.topk(2, largest=False))),
    ("CumulativeSum", [A], {"axis": 1, "exclusive": True, "reverse": True}, A.flip(1).cumsum(1).flip(1) - A),
    ("Softmax", [A], {"axis": 0, "beta": 2}, (2 * A).softmax(0)),
    ("LogSoftmax", [A], {}, A.log_softmax(1)),
    ("Batchnorm", [A, ROW, B[0]], {}, A * ROW + B[0]),
    ("LayerNorm", [A, ROW, B[0]], {"axes": [1], "epsilon": 0.1}, F.layer_norm(A, [4], ROW, B[0], 0.1)),
    ("RmsNorm", [A, ROW], {"axes": [1], "epsilon": 0.1}, F.rms_norm(A, [4], ROW, 0.1)),
    ("GroupNorm", [NHWC, ROW], {"group": 2, "epsilon": 0.1}, last(F.group_norm(IMAGE, 2, ROW, eps=0.1))),
    ("InstanceNorm", [NHWC, ROW], {"epsilon": 0.1}, last(F.instance_norm(IMAGE, weight=ROW, eps=0.1))),
    ("Pack", [A, B], {"axis": 2}, torch.stack([A, B], 2)),
    ("UnPack", [A], {"axis": 1}, A.unbind(1)),
    ("Split", [A], {"axis": 1, "split_index": [1]}, A.split([1, 3], 1)),
    ("StridedSlice", [A], {"ranges": [[1, 1, 1], [3, -1, -2]], "shrink_axes": 1}, A[1].flip(0)[::2]),
    (
        "Pad",
        [A],
        {"scheme": 0, "pad_amount": [[0, 1], [2, 0]], "pad_constant_value": 7},
        F.pad(A, (2, 0, 0, 1), value=7),
    ),
    ("Pad", [A], {"scheme": 2, "pad_amount": [[0, 0], [2, 1]]}, F.pad(A, (2, 1), "reflect")),
    (
        "DepthToSpace",
        [NHWC.repeat(1, 1, 1, 2)],
        {"block_size": [2, 2], "mode": 1},
        last(F.pixel_shuffle(IMAGE, 2)).repeat(1, 1, 1, 2),
    ),
    ("SpaceToDepth", [NHWC], {"block_size": [2, 2], "mode": 1}, last(F.pixel_unshuffle(IMAGE, 2))),
    (
        "ChannelShuffle",
        [IMAGE.mT.transpose(1, 3)],
        {"num_groups": 2, "axis": 1},
        F.channel_shuffle(IMAGE.mT.transpose(1, 3).contiguous(), 2),
    ),
    ("Gather", [A, INDEX], {"axis": 1}, A[:, INDEX]),
    ("Gather", [A, -INDEX], {}, A[-INDEX]),
    ("GatherElements", [A, INDEX], {}, A.gather(0, INDEX.long())),
    ("ScatterElements", [A, INDEX, B[:2]], {"reduction": 1}, A.scatter_add(0, INDEX.long(), B[:2])),
    ("Resize", [NHWC], {"interpolation_mode": 1}, last(F.interpolate(IMAGE, (9, 1), mode="bilinear"))),
    ("HadamardTransform", [A], {"scale": 2}, A @ torch.kron(BUTTERFLY, BUTTERFLY)),
    (
        "Stft",
        [A.view(1, -1, 1), ROW],
        {"frame_length": 4, "frame_step": 3},
        torch.view_as_real(A.view(1, -1).stft(4, 3, window=ROW, center=False, return_complex=True).mT),
    ),
]
# These are in tests/index_put/test_interpreter.py.
QNN_ELSEWHERE = {"Concat", "Convert", "Dequantize", "Quantize", "Reshape", "ScatterNd", "Tile", "Transpose"}
QNN_ELSEWHERE |= {"GridSample", "RandomNormalLike", "RandomUniformLike"}  # and these in test_qnn_rules.py


def window(size, stride, height, width, step=1, **others):
    sides = {f"{stem}_{side}": step for stem in (stride, "dilation") for side in ("height", "width")}
    return {**sides, f"{size}_height": height, f"{size}_width": width, **others}


GROUPS = {"groups": 2, "group_input_channels": 2, "group_output_channels": 2}
XNN_RESULTS = [
    *table("", [A], Abs=abs, Ceiling=torch.ceil, Cos=torch.cos, Exp=torch.exp, Floor=torch.floor, Gelu=F.gelu),
    *table("", [A], Hardswish=F.hardswish, Negate=torch.neg, Sigmoid=F.sigmoid, Sin=torch.sin, Square=torch.square),
    *table("", [A], Tanh=F.tanh, Copy=torch.clone, Convert=torch.clone, Softmax=lambda x: x.softmax(-1)),
    *table("", [UNIT], Log=torch.log, ReciprocalSquareRoot=torch.rsqrt, SquareRoot=torch.sqrt),
    *table("", [A, ROW], Add=torch.add, Subtract=torch.sub, Multiply=torch.mul, Div=torch.div, PReLU=F.prelu),
    *table("", [A, ROW], Maximum=torch.maximum, Minimum=torch.minimum),
    *((f"Concatenate{n}", [A, *[B] * (n - 1)], {"axis": 1}, torch.cat([A, *[B] * (n - 1)], 1)) for n in range(2, 6)),
    ("Clamp", [A], {"output_min": -1, "output_max": 0.5}, A.clamp(-1, 0.5)),
    ("Add", [A, B], {"output_min": 0}, (A + B).relu()),
    ("Maximum", [A, B], {"output_min": 0}, A.maximum(B)),
    ("ApproxGelu", [A], {}, F.gelu(A, approximate="tanh")),
    ("ELU", [A], {"alpha": 2}, F.elu(A, 2.0)),
    ("LeakyReLU", [A], {"negative_slope": 0.3}, F.leaky_relu(A, 0.3)),
    ("FullyConnected", [A, B.T, ROW[:3]], {"flags": 1}, F.linear(A, B, ROW[:3])),
    ("BatchMatrixMultiply", [IMAGE, IMAGE[:1]], {"flags": 1}, IMAGE @ IMAGE[:1].mT),
    (
        "Conv2d",
        [NHWC, last(W2), ROW],
        window("kernel", "subsampling", 3, 2, 2, padding_left=1, **GROUPS),
        last(F.conv2d(F.pad(IMAGE, (1, 0)), W2, ROW, 2, 0, 2, 2)),
    ),
    (
        "DepthwiseConv2d",
        [NHWC[..., :2], W2[:, :1].permute(1, 2, 3, 0)],
        window("kernel", "subsampling", 3, 2, **GROUPS | {"group_input_channels": 1}),
        last(F.conv2d(IMAGE[:, :2], W2[:, :1], groups=2)),
    ),
    (
        "ConvTranspose2d",
        [NHWC, W2.reshape(2, 2, 2, 3, 2).permute(0, 2, 3, 4, 1).flatten(0, 1)],
        window("kernel", "subsampling", 3, 2, 2, adjustment_width=1, **GROUPS),
        last(F.conv_transpose2d(IMAGE, W2, None, 2, 0, (0, 1), 2, 2)),
    ),
    ("MaxPooling2d", [NHWC], window("pooling", "stride", 3, 2, 2), last(F.max_pool2d(IMAGE, (3, 2), 2, 0, 2))),
    (
        "AvgPooling2d",
        [NHWC],
        window("pooling", "stride", 3, 2, padding_top=1, padding_bottom=1),
        last(F.avg_pool2d(IMAGE, (3, 2), 1, (1, 0), count_include_pad=False)),
    ),
    ("GlobalAvgPooling2d", [NHWC], {}, IMAGE.mean((2, 3))),
    ("ArgMaxPooling2d", [NHWC], {"pooling_height": 6, "pooling_width": 1}, tuple(x.float() for x in NHWC.max(1, True))),
    (
        "StaticResizeBilinear2D",
        [NHWC],
        {"new_height": 9, "new_width": 3, "flags": 8},
        last(F.interpolate(IMAGE, (9, 3), mode="bilinear", align_corners=True)),
    ),
    ("StaticTranspose", [IMAGE], {"perm": [0, 2, 3, 1]}, NHWC),
    ("StaticReshape", [A], {"new_shape": [2, 0]}, A.reshape(2, -1)),
    ("StaticSlice", [A], {"offsets": [1, 0], "sizes": [2, 3]}, A[1:, :3]),
    ("StaticSlice", [A], {"offsets": [0, 1], "sizes": [0, 2]}, A[:, 1:3]),
    (
        "StaticConstantPad",
        [A],
        {"pre_paddings": [0, 2], "post_paddings": [1, 0], "padding_value": 7},
        F.pad(A, (2, 0, 0, 1), value=7),
    ),
]


def run(library, op_type, inputs, params, like):
    def tensor(name, value, static):
        if isinstance(value, Tensor):
            return value
        array = value.numpy()
        dtype = DATA_TYPES[array.dtype.name, False] if library is qnn else XNN.fp32
        return Tensor(name, dtype, array.shape, data=array if static else None)

    operands = tuple(tensor(f"in{at}", value, True) for at, value in enumerate(inputs))
    outputs = tuple(tensor(f"out{at}", value, False) for at, value in enumerate(like))
    return library.interpret(Graph((), (Op(op_type, "it", operands, outputs, params),), outputs), [])


@pytest.mark.parametrize(
    ("library", "op_type", "inputs", "params", "result"),
    [
        pytest.param(library, *row, id=f"{name}-{row[0]}")
        for name, library, rows in (("qnn", qnn, QNN_RESULTS), ("xnnpack", xnnpack, XNN_RESULTS))
        for row in rows
    ],
)
def test_op_computes_what_pytorch_does(library, op_type, inputs, params, result):
    expected = result if isinstance(result, tuple) else (result,)
    for got, wanted in zip(run(library, op_type, inputs, params, expected), expected, strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-5, atol=1e-5, strict=True)


def test_every_op_has_a_result():
    assert {row[0] for row in QNN_RESULTS} | QNN_ELSEWHERE == set(OPS)
    assert {row[0] for row in XNN_RESULTS} == set(xnnpack.NODES)


def test_every_node_type_of_the_installed_xnnpack_builders_has_a_rule():
    folder = Path(metadata.distribution("executorch").locate_file("executorch/backends/xnnpack"))
    schema = ast.parse((folder / "serialization/xnnpack_graph_schema.py").read_text())
    (union,) = (line.value for line in schema.body if ast.unparse(line).startswith("XNodeUnion ="))

    def names(tree):
        return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id.startswith("XNN")}

    used = set().union(*(names(ast.parse(file.read_text())) for file in folder.glob("operators/*.py")))
    emitted = {name.removeprefix("XNN") for name in used & names(union)}
    assert {"Conv2d", "Concatenate5", "Convert"} <= emitted
    assert emitted <= set(xnnpack.NODES)


@pytest.mark.parametrize(
    ("library", "op_type", "inputs", "params", "like"),
    [
        (qnn, "Lstm", [A], {}, A),
        (qnn, "Resize", [NHWC], {"interpolation_mode": 0}, NHWC),
        (qnn, "GridSample", [NHWC, torch.zeros(2, 6, 4, 2)], {"mode": 1}, NHWC),
        (xnnpack, "StaticSlice", [A], {"offsets": [1, 0], "sizes": [0, 4]}, A),
        (qnn, "Relu", [A], {"new_in_this_release": 1}, A),
        (qnn, "ElementWiseUnary", [A], {"operation": 3}, A),
        (qnn, "ElementWiseRound", [A.round() + 0.5], {}, A),
        (qnn, "ElementWiseAnd", [INDEX, INDEX], {}, INDEX),
        (qnn, "GatherElements", [A, -INDEX], {}, A),
        (qnn, "PoolMax2d", [-NHWC.abs()], steps(2, 1, 1, filter_size=[3, 3]), NHWC),
        (xnnpack, "ScaledDotProductAttention", [A], {}, A),
        (xnnpack, "Abs", [A], {"flags": 4}, A),
        (xnnpack, "Abs", [A], {"new_in_this_release": 1}, A),
    ],
)
def test_what_is_not_known_is_not_guessed(library, op_type, inputs, params, like):
    with pytest.raises(NotInterpretable, match=op_type):
        run(library, op_type, inputs, params, [like])


def quantized(name, dtype, stored, encoding):
    data = np.array(stored, dtype.storage)
    return Tensor(name, dtype, data.shape, encoding, data)


@pytest.mark.parametrize(
    ("op_type", "inputs", "params", "complaint"),
    [
        ("Abs", [torch.ones([1] * 7)], {}, "more than 6 axes"),
        ("FullyConnected", [A, B, ROW[:1]], {}, "reads 3 numbers from a bias of 1"),
        ("StaticSlice", [A], {"offsets": [2, 0], "sizes": [2, 4]}, "lies outside"),
        ("StaticTranspose", [A], {"perm": [0, 0]}, "no permutation"),
        ("Conv2d", [NHWC, W2[:1]], window("kernel", "subsampling", 3, 2, **GROUPS), "from a filter of shape"),
        ("ConvTranspose2d", [NHWC, W2], window("kernel", "subsampling", 3, 2, adjustment_width=1), "not below"),
        ("StaticReshape", [quantized("q", XNN.qint8, [1], Encoding(1, 0))], {"new_shape": [1]}, "types differ"),
    ],
)
def test_a_broken_rule_of_xnnpack_is_named(op_type, inputs, params, complaint):
    with pytest.raises(InvalidGraph, match=complaint):
        run(xnnpack, op_type, inputs, params, [A])


@pytest.mark.parametrize(
    ("encoding", "real"),
    [
        (ChannelEncoding((1, 10), (0, -1), 0), [[1, 2], [20, 30]]),
        (ChannelEncoding((1, 10), (0, -1), 1), [[1, 10], [3, 30]]),
        (ChannelEncoding((1, 2, 3, 4), (0,) * 4, 0, block=1), [[1, 4], [9, 16]]),
    ],
)
def test_scales_go_along_their_axis(encoding, real):
    weights = quantized("w", qnn.DataType.SFIXED_POINT_8, [[1, 2], [3, 4]], encoding)
    assert run(qnn, "Dequantize", [weights], {}, [A[:2, :2]])[0].tolist() == real


def test_xnnpack_adds_an_integer_bias_at_the_scale_of_the_products():
    x = quantized("x", XNN.qint8, [[2]], Encoding(0.5, 0))
    weights = quantized("w", XNN.qcint8, [[1], [1]], ChannelEncoding((1, 4), (0, 0), 0))
    bias = quantized("b", XNN.qcint32, [10, 10], ChannelEncoding((99, 99), (0, 0), 0))
    output = Tensor("y", XNN.qint8, (1, 2), Encoding(1, 0))
    assert run(xnnpack, "FullyConnected", [x, weights, bias], {}, [output])[0].tolist() == [[6, 24]]


def test_dynamic_quantization_spans_each_row():
    rows = torch.tensor([[0.3, 1.7, 255], [-0.003, -0.017, -2.55]])
    (result,) = run(xnnpack, "Convert", [rows], {}, [Tensor("y", XNN.qdint8, (2, 3), DynamicEncoding(1))])
    np.testing.assert_allclose(result, [[0, 2, 255], [0, -0.02, -2.55]], atol=1e-6)
