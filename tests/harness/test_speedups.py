"""What the patches remember is forgotten when it no longer holds. That they change no byte is tested elsewhere."""

import copy
import operator
import random

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.pass_base import ExportPass
from torch.export.graph_signature import InputKind
from torch.fx.passes.infra.partitioner import Partition
from torch.fx.passes.tools_common import legalize_graph
from torch.fx.passes.utils.fuser_utils import validate_partition

from edge_cts.backends import partition_speedups


class Chain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offset", torch.ones(4))

    def forward(self, x):
        return (x + self.offset).sum(1).sin()


@pytest.fixture(scope="module")
def edge():
    shapes = ({0: torch.export.Dim("rows", max=8)},)
    return to_edge(torch.export.export(Chain(), (torch.ones(3, 4),), dynamic_shapes=shapes)).exported_program()


def traced(module):
    return ExportPass()(module).graph_module


def results(module):
    return [node.meta["val"] for node in module.graph.nodes if node.op == "call_function"]


def test_a_graph_is_traced_again_only_after_an_edit_and_then_what_follows_has_new_shapes(edge):
    module = traced(copy.deepcopy(edge.graph_module))
    assert traced(module) is module
    added, summed, _ = (node for node in module.graph.nodes if node.op == "call_function")
    summed.args = added, [0]
    edited = traced(module)
    assert results(edited)[0] is results(module)[0]
    assert [each.shape for each in results(edited)[1:]] == [(4,), (4,)]


def test_a_result_that_a_pass_has_stated_wrongly_is_worked_out_again(edge):
    module = traced(copy.deepcopy(edge.graph_module))
    added, _, sine = (node for node in module.graph.nodes if node.op == "call_function")
    sine.meta["val"] = added.meta["val"]
    assert results(traced(module))[-1].dim() == 1


def test_two_nodes_never_share_a_result(edge):
    class Doubling(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            super().call_operator(op, args, kwargs, meta)
            return super().call_operator(op, args, kwargs, meta)

    assert len({id(each) for each in results(Doubling()(edge.graph_module).graph_module)}) == 6


def test_a_signature_that_is_edited_in_place_says_so(edge):
    signature = copy.deepcopy(edge.graph_signature)
    spec = signature.input_specs[0]
    assert dict(signature.inputs_to_buffers) == {"b_offset": "offset"}
    spec.arg.name = "renamed"
    assert list(signature.inputs_to_buffers) == ["renamed"]
    spec.kind = InputKind.PARAMETER
    assert not signature.inputs_to_buffers and list(signature.inputs_to_parameters) == ["renamed"]
    signature.input_specs.pop(0)
    assert not signature.inputs_to_parameters


def decomposed(function, table):
    module = type("Calling", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    graph = torch.export.export(module, (torch.ones(2, 2),)).run_decompositions(table).graph
    return [str(node.target) for node in graph.nodes if node.op == "call_function"]


def test_an_override_ends_with_its_decomposition_and_a_later_kernel_is_heeded():
    square = torch.ops.aten.square.default
    kernels = dict(square.py_kernels)
    for _ in range(2):
        assert decomposed(square, {}) == ["aten.square.default"]
        assert decomposed(square, None) == ["aten.pow.Tensor_Scalar"]
    assert square.py_kernels == kernels
    square.py_impl(torch._C.DispatchKey.CompositeImplicitAutograd)(lambda x: x * x)
    try:
        assert decomposed(square, {square: torch.sin}) == ["aten.sin.default"]
        assert decomposed(square, {}) == ["aten.square.default"]
        assert len(square.py_kernels) == len(kernels) + 1
    finally:
        square.py_kernels = kernels
        square._dispatch_cache.clear()


def test_a_composite_operator_that_is_defined_late_is_kept_whole_too():
    decomposed(torch.sin, {})
    torch.library.define("speedups::twice", "(Tensor x) -> Tensor")
    torch.library.impl("speedups::twice", "CompositeImplicitAutograd", lambda x: x + x)
    assert decomposed(torch.ops.speedups.twice, {}) == ["speedups.twice.default"]
    assert decomposed(torch.ops.speedups.twice, None) == ["aten.add.Tensor"]


def tangle(seed):
    """Out of order, and with names that are no longer in use."""
    draw, graph = random.Random(seed), torch.fx.Graph()
    nodes = [graph.placeholder("x"), graph.placeholder("y")]
    targets = [torch.add, torch.ops.aten.scalar_tensor.default, torch.sub, operator.mul]
    for _ in range(14):
        nodes.append(graph.call_function(draw.choice(targets), tuple(draw.choices(nodes, k=2))))
        graph.erase_node(graph.call_function(torch.add))
    output = graph.output(nodes[-1])
    module = torch.fx.GraphModule({}, graph)
    for node in draw.sample(nodes, 5):
        output.prepend(node)
    return module


@pytest.mark.parametrize("seed", range(5))
def test_a_graph_is_sorted_as_torch_sorts_it(seed):
    def described(module):
        module.graph.call_function(torch.add)
        return [(node.name, [user.name for user in node.users]) for node in module.graph.nodes]

    partition_speedups.sort_in_place(ours := tangle(seed))
    assert described(ours) == described(legalize_graph(tangle(seed)))


def test_partitions_are_merged_only_where_torch_finds_no_cycle():
    module, draw, answers = legalize_graph(tangle(0)), random.Random(0), set()
    reach = partition_speedups.Reach(module)
    for number in range(0, 200, 2):
        nodes = draw.sample(list(module.graph.nodes), 3)
        answers.add(answer := reach.can_merge(Partition(number, nodes[:1]), Partition(number + 1, nodes[1:])))
        assert answer == validate_partition(nodes)
    assert answers == {True, False}
