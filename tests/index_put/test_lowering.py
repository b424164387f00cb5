import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from parameterized import parameterized
from torch.fx.experimental.proxy_tensor import make_fx

from edge_cts.conformance.suites.index_put.catalogue import NAMED, generate
from edge_cts.reference.qnn import DataType, Refused, interpret, lower_index_put

index_put = torch.ops.aten.index_put.default
X, V, I = torch.arange(20.0).reshape(5, 4), -torch.arange(1.0, 9.0).reshape(2, 4), torch.tensor([3, -1])  # noqa: E741


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(function, *inputs, **options):
    return torch.export.export(Call(function), inputs, **options)


def trace(module, inputs):
    """Several times quicker than export, which matters for thousands of forms."""
    traced = torch.fx.symbolic_trace(Call(module), concrete_args=(torch.fx.PH,) * len(inputs))
    interpreter = torch.fx.Interpreter(traced, garbage_collect_values=False)
    interpreter.run(*inputs)
    for node, value in interpreter.env.items():
        node.meta["val"] = value
    return traced


def assert_agrees(program, function, *input_sets):
    graph = lower_index_put(program)
    for inputs in input_sets:
        results = interpret(graph, [tensor.numpy() for tensor in inputs])
        for result, expected in zip(results, torch.utils._pytree.tree_leaves(function(*inputs)), strict=True):
            np.testing.assert_array_equal(result, expected.numpy(), strict=True, err_msg=str(graph))
    return graph


def scatter_of(graph):
    (op,) = (op for op in graph.ops if op.type == "ScatterNd")
    return op


@parameterized.expand([(name, form) for name, form in NAMED.items() if not name.startswith("mask")])
def test_named_form(_, form):
    model, _ = form.exact(0)
    assert_agrees(torch.export.export(model.module, model.inputs[0]), model.module, *model.inputs)


def test_2000_generated_forms_agree_exactly_with_eager():
    forms, seed = set(), 0
    while len(forms) < 2000:
        form, seed = generate(seed), seed + 1
        if form not in forms:
            forms.add(form)
            model, _ = form.exact(0)
            assert_agrees(trace(model.module, model.inputs[0]), model.module, *model.inputs)


@st.composite
def calls(draw):
    """Shares nothing with the suite's generator, and also draws other dtypes and indices that alias."""
    shape = draw(arrays.array_shapes(max_dims=5, max_side=3))
    axes = sorted(draw(st.sets(st.sampled_from(range(len(shape))), min_size=1)))
    shapes, _ = draw(arrays.mutually_broadcastable_shapes(num_shapes=len(axes), max_dims=3, min_side=0, max_side=3))
    indices = [None] * draw(st.integers(axes[-1] + 1, len(shape)))
    for axis, index_shape in zip(axes, shapes, strict=True):
        entries = st.integers(-shape[axis], shape[axis] - 1)
        dtype = draw(st.sampled_from([np.int32, np.int64]))
        indices[axis] = torch.tensor(draw(arrays.arrays(dtype, index_shape, elements=entries, fill=st.nothing())))
    dtype = draw(st.sampled_from([torch.float32, torch.int32]))
    x = torch.arange(np.prod(shape)).reshape(shape).to(dtype)
    selected = torch.ops.aten.index(x, indices)
    value_shape = [draw(st.sampled_from([size, 1])) for size in selected.shape[draw(st.integers(0, selected.ndim)) :]]
    values = -1 - torch.arange(np.prod(value_shape)).reshape(value_shape).to(dtype)
    has_duplicates = selected.unique().numel() < selected.numel()
    return x, indices, values, has_duplicates or draw(st.booleans())


@given(calls())
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
def test_any_call_agrees_with_eager(call):
    x, indices, values, accumulate = call

    def function(x, values, *tensors):
        remaining = list(tensors)
        return index_put(x, [index if index is None else remaining.pop(0) for index in indices], values, accumulate)

    inputs = (x, values, *(index for index in indices if index is not None))
    assert_agrees(make_fx(function)(*inputs), function, inputs)


def rounded(tensor, scale, zero_point=128, lowest=0):
    ops, encoding = torch.ops.quantized_decomposed, (scale, zero_point, lowest, 255, torch.uint8)
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(tensor, *encoding), *encoding)


@parameterized.expand(
    [
        ("one_encoding", (0.25, 0.25, 0.25), DataType.UFIXED_POINT_8),
        ("finer_values", (0.25, 1 / 16, 0.25), DataType.FLOAT_32),
        ("coarser_result", (0.25, 0.25, 0.5), DataType.FLOAT_32),
    ]
)
def test_untouched_elements_survive_quantization(_, scales, scatter_type):
    def function(x, v, i):
        return rounded(index_put(rounded(x, scales[0]), [i], rounded(v, scales[1])), scales[2])

    graph = assert_agrees(export(function, X, V, I), function, (X, V, I))
    assert scatter_of(graph).outputs[0].dtype is scatter_type
    assert interpret(graph, [X.numpy(), V.numpy(), I.numpy()])[0][:3].tolist() == X[:3].tolist()


def test_chains_constants_and_repeated_outputs():
    stored = torch.full((4,), 130, dtype=torch.uint8)

    def function(x, v, i):
        constant = torch.ops.quantized_decomposed.dequantize_per_tensor(stored, 0.5, 128, 0, 255, torch.uint8)
        y = index_put(index_put(x.clone(), [i], v), [i], constant, accumulate=True)
        return y, y, x

    assert_agrees(export(function, X, V, I), function, (X, V, I))


def assign(x, v, i):
    y = x.clone()
    y[i] = v
    return y


def put(x, v, i):
    return index_put(x, [i], v)


def test_an_assignment_once_it_is_functional():
    assert_agrees(make_fx(torch.func.functionalize(assign))(X, V, I), assign, (X, V, I))


FAR = torch.tensor([0, 5])
DYNAMIC = {"dynamic_shapes": (({0: torch.export.Dim.DYNAMIC}, None, None),)}


@parameterized.expand(
    [
        ("mask", put, (X, V[0], X[:, 0] > 9), {}, "'index_put': index 0 is a boolean mask"),
        ("other_operator", lambda *a: put(*a).relu(), (X, V, I), {}, "'relu': there is no lowering"),
        ("in_place", assign, (X, V, I), {}, "'index_put_': it works in place"),
        ("dynamic", put, (X, V, I), DYNAMIC, "'inputs_0': .* is dynamic"),
        ("float64", put, (X.double(), V.double(), I), {}, "'inputs_0': QNN has no torch.float64"),
        ("empty_target", put, (X[:, :0], V[:, :0], I), {}, "'index_put': it writes to an empty tensor"),
        ("constant_out_of_range", lambda x, v: put(x, v, FAR), (X, V), {}, "'index_put': index 0 is out of range"),
        ("values_too_large", put, (X, V, I[:1]), {}, "'index_put': .* larger than the selection"),
        ("values_misshapen", put, (X, V[:, :3], I), {}, "'index_put': its indices and values do not fit"),
        ("too_many_indices", lambda x, i: index_put(x, [i, i], x), (V[0, :2], I), {}, "'index_put': it has 2 indices"),
        ("narrow_range", lambda x: rounded(x, 1.0, lowest=1), (X,), {}, "'quantize_per_tensor': it saturates"),
    ]
)
def test_refusal_names_the_node_and_changes_nothing(_, function, inputs, options, message):
    program = export(function, *inputs, **options)
    before = str(program)
    with pytest.raises(Refused, match=message):
        lower_index_put(program)
    assert str(program) == before


def test_lowering_leaves_the_program_and_its_constants_alone():
    model, _ = NAMED["constant_negative"].exact(0)
    program = torch.export.export(model.module, model.inputs[0])
    before = str(program), program.state_dict["index_0"].tolist()
    lower_index_put(program)
    assert (str(program), program.state_dict["index_0"].tolist()) == before
