import numpy as np
import pytest
from parameterized import parameterized

from edge_cts.reference.emitted.graph import Encoding, Graph, Op, OtherEncoding, Tensor
from edge_cts.reference.qnn import DataType, InvalidGraph, NotInterpretable, interpret

F32, I32, I64, BOOL, Q8 = DataType.FLOAT_32, DataType.INT_32, DataType.INT_64, DataType.BOOL_8, DataType.UFIXED_POINT_8
HALVES, WHOLES = Encoding(0.5, -10), Encoding(1.0, 0)


def given(values, dtype=F32, encoding=None):
    data = np.array(values, dtype.storage)
    return dtype, data.shape, encoding, data


def zeros(*shape):
    return given(np.zeros(shape))


def run(op_type, inputs, output, params):
    tensors = tuple(Tensor(f"in{number}", *spec) for number, spec in enumerate(inputs))
    out = Tensor("out", *output)
    return interpret(Graph((), (Op(op_type, "the_op", tensors, (out,), params),), (out,)), [])[0]


SCATTER = [given([1, 2, 3]), given([[2], [2]], I32), given([4, 5])]

# name, op, inputs, declared output, parameters, result
RESULTS = [
    ("reshape", "Reshape", [given([1, 2])], (F32, (2, 1)), {}, [[1], [2]]),
    ("transpose", "Transpose", [given([[1, 2], [3, 4]])], (F32, (2, 2)), {"perm": [1, 0]}, [[1, 3], [2, 4]]),
    ("tile", "Tile", [given([[1, 2]])], (F32, (2, 4)), {"multiples": [2, 2]}, [[1, 2, 1, 2]] * 2),
    ("concat", "Concat", [given([[1]]), given([[2, 3]])], (F32, (1, 3)), {"axis": 1}, [[1, 2, 3]]),
    ("scatter", "ScatterNd", [zeros(2, 2), given([[1]], I32), given([[4, 5]])], (F32, (2, 2)), {}, [[0, 0], [4, 5]]),
    ("scatter_add", "ScatterNd", SCATTER, (F32, (3,)), {"reduction": 1}, [1, 2, 12]),
    ("scatter_multiply", "ScatterNd", SCATTER, (F32, (3,)), {"reduction": 2}, [1, 2, 60]),
    (
        "scatter_adds_real_values",
        "ScatterNd",
        [given([12, 14], Q8, HALVES), given([[0]], I32), given([16], Q8, HALVES)],
        (Q8, (2,), HALVES),
        {"reduction": 1},
        [18, 14],
    ),
    ("add", "ElementWiseAdd", [given([1, -2], I32), given([5], I32)], (I32, (2,)), {}, [6, 3]),
    ("less", "ElementWiseLess", [given([-1, 0], I32), given([0], I32)], (BOOL, (2,)), {}, [True, False]),
    ("select", "ElementWiseSelect", [given([1, 0], BOOL), given([7]), given([8, 9])], (F32, (2,)), {}, [7, 9]),
    ("cast", "Cast", [given([-3], I64)], (I32, (1,)), {}, [-3]),
    ("quantize_saturates", "Quantize", [given([-9, 0.7, 500])], (Q8, (3,), HALVES), {}, [0, 11, 255]),
    ("dequantize", "Dequantize", [given([0, 13], Q8, HALVES)], (F32, (2,)), {}, [-5, 1.5]),
    ("convert", "Convert", [given([14], Q8, HALVES)], (Q8, (1,), WHOLES), {}, [2]),
]


def scatter(indices, updates, params=None, index_type=I32):
    return "ScatterNd", [zeros(3, 2), given(indices, index_type), updates], (F32, (3, 2)), params or {}


# name, op, inputs, declared output, parameters, complaint
BREACHES = [
    ("reshape_count", "Reshape", [zeros(4)], (F32, (3,)), {}, "cannot reshape"),
    ("reshape_type", "Reshape", [zeros(4)], (I32, (4,)), {}, "types differ"),
    ("reshape_encoding", "Reshape", [given([1], Q8, HALVES)], (Q8, (1,), WHOLES), {}, "encoding is not"),
    ("transpose_perm", "Transpose", [zeros(2, 2)], (F32, (2, 2)), {"perm": [0, 0]}, "no permutation"),
    ("tile_rank", "Tile", [zeros(2, 1)], (F32, (2, 2)), {"multiples": [2]}, "1 multiples"),
    ("tile_zero", "Tile", [zeros(2)], (F32, (2,)), {"multiples": [0]}, "not all positive"),
    ("tile_declared", "Tile", [zeros(2)], (F32, (2,)), {"multiples": [2]}, r"gives shape \[4\]"),
    ("concat_axis", "Concat", [zeros(2)], (F32, (2,)), {"axis": -1}, "out of range"),
    ("concat_shapes", "Concat", [zeros(2, 1), zeros(3, 1)], (F32, (2, 2)), {"axis": 1}, "differ off axis"),
    ("concat_types", "Concat", [zeros(1), given([1], I32)], (F32, (2,)), {"axis": 0}, "types differ"),
    ("updates_do_not_broadcast", *scatter([[0], [1]], zeros(1, 2)), r"need \[2, 2\]"),
    ("updates_of_the_right_size", *scatter([[0], [1]], zeros(4)), r"need \[2, 2\]"),
    ("updates_with_an_extra_axis", *scatter([[0]], zeros(1, 1, 2)), r"need \[1, 2\]"),
    ("updates_type", *scatter([[0]], given([[1, 2]], I32)), "types differ"),
    ("negative_index", *scatter([[-1]], zeros(1, 2)), r"\[-1\] lies outside"),
    ("large_index", *scatter([[0, 2]], zeros(1)), r"\[0, 2\] lies outside"),
    ("deep_index", *scatter([[0, 0, 0]], zeros(1)), "address 3 axes"),
    ("int64_index", *scatter([[0]], zeros(1, 2), index_type=I64), "not of 32 bits"),
    ("reduction", *scatter([[0]], zeros(1, 2), {"reduction": 7}), "no reduction 7"),
    ("add_shapes", "ElementWiseAdd", [zeros(2), zeros(3)], (F32, (3,)), {}, "do not broadcast"),
    ("less_type", "ElementWiseLess", [zeros(1), zeros(1)], (F32, (1,)), {}, "not BOOL_8"),
    ("select_type", "ElementWiseSelect", [zeros(1)] * 3, (F32, (1,)), {}, "not BOOL_8"),
    ("quantize_integers", "Quantize", [given([1], I32)], (Q8, (1,), HALVES), {}, "not float"),
    ("no_encoding", "Quantize", [zeros(1)], (Q8, (1,)), {}, "must have an encoding"),
    ("zero_scale", "Quantize", [zeros(1)], (Q8, (1,), Encoding(0, 0)), {}, "positive scale"),
    ("empty", "Reshape", [zeros(0)], (F32, (0,)), {}, "empty or of rank 0"),
    ("rank_0", "Reshape", [zeros(1)], (F32, ()), {}, "empty or of rank 0"),
    ("arity", "Reshape", [zeros(1), zeros(1)], (F32, (1,)), {}, "cannot have 2 inputs"),
    ("missing_parameter", "Tile", [zeros(1)], (F32, (1,)), {}, "lacks the parameters"),
    ("unknown_parameter", "Reshape", [zeros(1)], (F32, (1,)), {"axis": 0}, "has no parameters"),
    ("unwritten_input", "Reshape", [(F32, (1,))], (F32, (1,)), {}, "read before it is written"),
    ("static_output", "Reshape", [zeros(1)], zeros(1), {}, "already has a value"),
    ("short_static", "Reshape", [(F32, (2,), None, np.float32([1]))], (F32, (2,)), {}, r"holds float32\[1\]"),
]


@parameterized.expand(RESULTS)
def test_result(_, op_type, inputs, output, params, expected):
    result = run(op_type, inputs, output, params)
    assert (result.dtype, result.tolist()) == (output[0].storage, expected)


@parameterized.expand(BREACHES)
def test_breach_is_named(_, op_type, inputs, output, params, complaint):
    with pytest.raises(InvalidGraph, match=f"{op_type} 'the_op': .*{complaint}"):
        run(op_type, inputs, output, params)


def test_what_the_interpreter_lacks_is_not_called_invalid():
    with pytest.raises(NotInterpretable, match="NonMaxSuppression 'the_op'"):
        run("NonMaxSuppression", [zeros(1)], (F32, (1,)), {})
    with pytest.raises(NotInterpretable, match="AXIS_SCALE_OFFSET"):
        run("Dequantize", [given([1], Q8, OtherEncoding("AXIS_SCALE_OFFSET", {}))], (F32, (1,)), {})


def test_rules_of_the_whole_graph():
    x, twin, y = Tensor("x", F32, (1,)), Tensor("x", F32, (1,)), Tensor("y", F32, (1,))
    with pytest.raises(InvalidGraph, match="2 tensors are named x"):
        interpret(Graph((x,), (Op("Reshape", "r", (x,), (twin,)),), (twin,)), [np.float32([1])])
    for output in (x, y):
        with pytest.raises(InvalidGraph, match="no op writes the output"):
            interpret(Graph((x,), (), (output,)), [np.float32([1])])
    with pytest.raises(ValueError, match=r"takes \(x: FLOAT_32\[1\]\), and is given \(float64\[1\]\)"):
        interpret(Graph((x,), (), ()), [np.float64([1])])
