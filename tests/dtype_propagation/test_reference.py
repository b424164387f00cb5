import pytest
import torch

from edge_cts.reference.dtype_propagation import DtypeConflict, propagate_dtypes
from edge_cts.reference.torchscript import api, graphs

HALF, FLOAT, DOUBLE, INT, LONG = torch.float16, torch.float32, torch.float64, torch.int32, torch.int64


def typed(body, x, y=(None, None), prelude=""):
    """`x` and `y` are each a dtype, and a rank or a list of sizes."""
    lines = ["def forward(x, y, flag: bool, n: int):", *body.splitlines()]
    graph = api.script(prelude + "\n    ".join(lines) + "\n")
    for value, (dtype, shape) in zip(graph.inputs(), (x, y), strict=False):
        value.setType(api.tensor_type(dtype, [None] * shape if isinstance(shape, int) else shape))
    return graph


CASES = {
    "no_dimensions_gives_way": ("return x + y", (HALF, 1), (DOUBLE, 0), HALF),
    "dimensions_promote": ("return x + y", (HALF, 1), (DOUBLE, 1), DOUBLE),
    "unknown_rank_matters": ("return x + y", (HALF, 1), (DOUBLE, None), None),
    "unknown_rank_does_not_matter": ("return x + y", (HALF, None), (LONG, None), HALF),
    "unknown_dtype": ("return (x + y).relu()", (HALF, 1), (None, 1), None),
    "rule_needs_no_sizes": ("return x.view([7, 3]).t() + y", (HALF, 1), (DOUBLE, 0), HALF),
    "string_argument": ("return torch.div(x, y, rounding_mode='floor')", (INT, 1), (INT, 1), INT),
    "unknown_string": ("return torch.div(x, y, rounding_mode=str(n))", (INT, 1), (INT, 1), None),
    "dtype_argument": ("return torch.view_copy(x, dtype=torch.int32)", (FLOAT, 1), (None, None), INT),
    "unknown_dtype_argument": ("return x.to(dtype=n)", (FLOAT, 1), (None, None), None),
    "unknown_flag_matters": ("return x.sum([0], flag) + y", (DOUBLE, 1), (HALF, 1), None),
    "unknown_dimension": ("return x.flatten(n).sum([0]) + y", (DOUBLE, 2), (HALF, 1), None),
    "second_output": ("return x.topk(5)[1]", (HALF, 2), (None, None), LONG),
    "unpack": ("a, b, c = x.chunk(3)\nreturn c", (HALF, 2), (None, None), HALF),
    "appended_list": ("l = [x]\nl.append(y)\nreturn torch.cat(l)", (HALF, 1), (DOUBLE, 1), None),
    "branches_agree": ("return x.sin() if flag else x.cos()", (INT, 1), (None, None), FLOAT),
    "branches_differ": ("return x if flag else y", (INT, 1), (HALF, 1), None),
    "branches_differ_then_agree": ("return (x if flag else y).sum()", (INT, 1), (torch.bool, 1), LONG),
    "branch_raises": ("if flag:\n    return x + y\nassert False", (INT, 1), (HALF, 1), HALF),
    "loop_keeps": ("for _ in range(n):\n    x = x * y\nreturn x", (HALF, 1), (INT, 1), HALF),
    "loop_changes": ("for _ in range(n):\n    x = x * y\nreturn x", (INT, 1), (HALF, 1), None),
    "loop_changes_late": (
        "z = x\nfor _ in range(n):\n    z, x = x, y\nreturn z",
        *((INT, 1), (HALF, 1), None),
    ),
    "loop_adds_dimensions": ("for _ in range(n):\n    x.unsqueeze_(0)\nreturn x + y", (DOUBLE, 0), (HALF, 1), None),
    "unsqueeze_": ("x.unsqueeze_(0)\nreturn x + y", (DOUBLE, 0), (HALF, 1), DOUBLE),
    "unsqueeze_by_another_name": ("x.add_(1).unsqueeze_(0)\nreturn x + y", (DOUBLE, 0), (HALF, 1), DOUBLE),
    "unsqueeze_maybe_the_same": ("x.contiguous().unsqueeze_(0)\nreturn x + y", (DOUBLE, 0), (HALF, 1), None),
    "unsqueeze_in_a_list": ("l = [x, x]\nx.unsqueeze_(0)\nreturn l[n] + y", (DOUBLE, 0), (HALF, 1), DOUBLE),
    "squeeze_with_sizes": ("x.squeeze_()\nreturn x + y", (DOUBLE, [1]), (HALF, [3]), HALF),
    "squeeze_without_sizes": ("x.squeeze_()\nreturn x + y", (DOUBLE, 1), (HALF, 1), None),
    "out_argument_is_resized": ("torch.sin(y.double(), out=x)\nreturn x + y", (DOUBLE, 0), (HALF, 1), DOUBLE),
    "in_place_keeps_the_target": ("return x.add_(y)", (HALF, 1), (None, None), HALF),
    "sizes_decide_the_dtype": ("return x.sum_to_size([1])", (INT, 1), (None, None), None),
}


@pytest.mark.parametrize("name", CASES)
def test_the_result_has_its_dtype_or_stays_unknown(name):
    body, x, y, expected = CASES[name]
    graph = typed(body, x, y)
    propagate_dtypes(graph)
    assert next(graph.outputs()).type().dtype() == expected


def test_each_call_of_a_function_gets_its_own_dtype_and_stays_a_call():
    graph = typed("return twice(x), twice(y)", (HALF, 1), (INT, 1), prelude="def twice(v):\n    return v * 2\n")
    propagate_dtypes(graph)
    assert [call.output().type().dtype() for call in graph.findAllNodes("prim::CallFunction")] == [HALF, INT]


def test_it_says_whether_it_changed_anything():
    graph = typed("return x.sin()", (INT, 1))
    assert [propagate_dtypes(graph), propagate_dtypes(graph)] == [True, False]
    assert propagate_dtypes(typed("return x.sin()", (None, 1))) is False


def test_a_conflict_names_the_value_and_changes_nothing():
    graph = typed("first = x.sin()\nsecond = first.cos()\nreturn second", (INT, 1))
    next(graph.outputs()).setType(api.tensor_type(HALF))
    with pytest.raises(DtypeConflict, match=r"%second.*float16.*float32"):
        propagate_dtypes(graph)
    assert graph.findNode("aten::sin").output().type().dtype() is None


def test_a_declared_dtype_fills_a_gap():
    graph = typed("return x.sin().cos()", (None, 1))
    graph.findNode("aten::sin").output().setType(api.tensor_type(HALF))
    propagate_dtypes(graph)
    assert next(graph.outputs()).type().dtype() == HALF


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_it_restores_the_dtypes_of_a_traced_and_frozen_model():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.linear = torch.nn.Conv2d(3, 4, 3), torch.nn.Linear(36, 5)

        def forward(self, pixels):
            features = torch.nn.functional.max_pool2d(self.conv(pixels * 0.5).relu(), 2)
            return self.linear(features.view(features.size(0), -1)).argmax(1)

    module = torch.jit.trace(Model().eval(), torch.ones(2, 3, 8, 8, dtype=torch.uint8))
    graph = torch.jit.freeze(module, optimize_numerics=False).graph
    list(graph.inputs())[1].setType(api.tensor_type(torch.uint8, [None] * 4))
    propagate_dtypes(graph)
    found = {node.kind(): node.output().type().dtype() for node in graph.nodes() if graphs.is_tensor(node.output())}
    assert [found[f"aten::{name}"] for name in ("mul", "_convolution", "linear", "argmax")] == [FLOAT] * 3 + [LONG]


def test_it_draws_no_random_numbers():
    before = torch.get_rng_state()
    assert propagate_dtypes(typed("return torch.rand([3]) + torch.randn_like(x)", (HALF, 1)))
    assert torch.equal(before, torch.get_rng_state())
