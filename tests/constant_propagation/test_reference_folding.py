"""The reference on exported graphs as torch gives them, which are not functional, against eager PyTorch."""

import copy
import io

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from parameterized import parameterized
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.suites.constant_propagation import CASES as FOLDINGS
from edge_cts.conformance.suites.constant_propagation import folding
from edge_cts.reference.constant_propagation import MAX_GROWTH, FoldError, propagate_constants
from edge_cts.reference.programs.queries import base_name

CASES = {each.case.id: each for each in FOLDINGS}


def export(case):
    model = case.case.model(seed=0)
    return torch.export.export(model.module, model.inputs[0], dynamic_shapes=model.dynamic_shapes)


def operators(program):
    return [base_name(str(n.target)) for n in program.graph.nodes if isinstance(n.target, torch._ops.OpOverload)]


def size(program):
    return sum(t.numel() * t.element_size() for t in [*program.state_dict.values(), *program.constants.values()])


def snapshot(program):
    state = {name: value.tolist() for name, value in {**program.state_dict, **program.constants}.items()}
    return str(program.graph), str(program.graph_signature), state, dict(program.graph_module.meta)


def assert_agrees_with_eager(case, program):
    model = case.case.model(seed=0)
    module = copy.deepcopy(program.module())
    for seed, (x,) in enumerate(model.inputs):
        results = []
        for callee in (module, model.module):
            torch.manual_seed(seed)
            with torch.no_grad():
                results.append([value.clone() for value in tree_leaves(callee(x.clone()))])
        torch.testing.assert_close(*results, rtol=0, atol=0)


def fold_and_verify(case, **options):
    program = export(case)
    before = snapshot(program)
    folded = propagate_constants(program, **options)
    assert snapshot(program) == before
    assert snapshot(propagate_constants(folded, **options)) == snapshot(folded)
    assert folded.graph_signature.user_inputs == program.graph_signature.user_inputs
    assert folded.graph_signature.user_outputs == program.graph_signature.user_outputs
    assert_agrees_with_eager(case, folded)
    return folded


@parameterized.expand([(name,) for name in CASES])
def test_conformance_case_before_decomposition(name):
    case = CASES[name]
    folded = fold_and_verify(case, propagate_quant=case.propagate_quant)
    assert any(spec.arg.name.startswith("c_") and spec.target != "c" for spec in folded.graph_signature.input_specs)


def written_through(view):
    def forward(m, x):
        before = m.b.abs()
        view(m.b).add_(1)
        return x + before

    return forward


def scratch(m, x):
    total = torch.zeros(4, 4)
    total += x
    return total.abs()


def without_grad(m, x):
    before = m.w.abs()
    with torch.no_grad():
        m.w.add_(1)
    return x + before


def statistics(m, x):
    before = m.b.abs()
    return F.batch_norm(x, m.b, m.n, training=True) + before


def asserts(m, x):
    torch._assert_async(m.w.abs().sum() > 0)
    return x


@parameterized.expand(
    [
        ("view", written_through(lambda b: b.view(16)), "abs", {}),
        ("split", written_through(lambda b: b.split(2)[1]), "abs", {}),
        ("reshape", written_through(lambda b: b.reshape(16)), "abs", {}),
        ("undeclared_alias", written_through(lambda b: b.type_as(b)), "abs", {}),
        ("idle_dropout", written_through(lambda b: F.dropout(b, training=False)), "abs", {}),
        ("scratch_tensor", scratch, "zeros", {}),
        ("nested_graph", without_grad, "abs", {}),
        ("running_statistics", statistics, "abs", {"b": (4,), "n": (4,)}),
        ("assertion", asserts, "_assert_async", {}),
        ("dropout", lambda m, x: x + F.dropout(m.w), "dropout", {}),
        ("data_dependent_size", lambda m, x: x + m.w.nonzero().sum(), "nonzero", {}),
        ("read_by_address", lambda m, x: m.w[1:].as_strided((4,), (1,), 0) + x, "slice", {}),
        ("layout", lambda m, x: (m.w.expand(4, 4) + x.t()).t().view(16), "expand", {"w": (1, 4)}),
    ]
)
def test_left_alone(name, forward, kept, shapes):
    assert kept in operators(fold_and_verify(folding(name, forward, "", shapes)))


@parameterized.expand(
    [
        ("tensor_literal", lambda m, x: x + torch.tensor([1.0, 2, 3, 4]).abs(), ["add"]),
        ("cast", lambda m, x: x + m.w.half(), ["add"]),
        ("before_an_in_place_activation", lambda m, x: F.linear(x, m.w.abs()).relu_(), ["linear", "relu"]),
        ("layout_kept", lambda m, x: (m.w.t() * x).t().view(16), ["mul", "t", "view"]),
        ("keyword_tensor", lambda m, x: x + torch.searchsorted(m.w, m.b, sorter=m.w.argsort()), ["add"]),
    ]
)
def test_folded(name, forward, remains):
    folded = fold_and_verify(folding(name, forward, ""))
    assert operators(folded) == remains
    assert not folded.state_dict


def test_a_caller_may_write_to_a_constant_output():
    module = propagate_constants(export(CASES["float/output/only_constant"])).module()
    module(torch.zeros(4, 4)).fill_(-1)
    assert module(torch.zeros(4, 4)).min() >= 0


def test_an_input_called_input_keeps_its_name():
    program = torch.export.export(nn.Linear(2, 2), (torch.ones(2),))
    assert propagate_constants(program).graph_signature.user_inputs == program.graph_signature.user_inputs


def test_the_limit_is_exact():
    case = folding("limit", lambda m, x: x + torch.ones(4, 4), "")
    assert operators(fold_and_verify(case, max_growth=64)) == ["add"]
    assert operators(fold_and_verify(case, max_growth=63)) == ["ones", "add"]


def test_the_limit_is_for_all_folds_and_outlives_saving():
    case = folding("many", lambda m, x: [x + m.w * factor for factor in range(2, 12)], "", {"w": (1024, 4, 1)})
    folded = fold_and_verify(case)
    assert size(folded) <= size(export(case)) + MAX_GROWTH
    assert operators(folded).count("mul") == 6
    file = io.BytesIO()
    torch.export.save(folded, file)
    assert operators(propagate_constants(torch.export.load(file))) == operators(folded)


def test_a_negative_limit_is_refused():
    with pytest.raises(ValueError, match="max_growth"):
        propagate_constants(export(CASES["float/source/buffer"]), max_growth=-1)


def test_a_failing_operator_is_named_and_the_input_is_unchanged():
    program = export(folding("bad", lambda m, x: x + m.b.abs() + m.w.index_select(0, torch.tensor([9])), ""))
    before = snapshot(program)
    with pytest.raises(FoldError, match=r"node 'index_select'.*out of range"):
        propagate_constants(program)
    assert snapshot(program) == before


def test_a_node_without_a_shape_is_named():
    program = export(CASES["float/source/buffer"])
    del program.graph.find_nodes(op="call_function", target=torch.ops.aten.abs.default)[0].meta["val"]
    with pytest.raises(FoldError, match=r"node 'abs_1'.*meta\['val'\]"):
        propagate_constants(program)


STEPS = {
    "add": lambda a, b: a + b,
    "maximum": torch.maximum,
    "transpose": lambda a, b: a.t(),
    "cat": lambda a, b: torch.cat([a[:2], b[2:]]),
    "sort": lambda a, b: a.sort(0).values,
    "broadcast": lambda a, b: a[:1].expand(4, 4) - b,
    "repeat": lambda a, b: a.repeat(8, 8)[3:7, 2:6].clone(),
    "literal": lambda a, b: torch.full((4, 4), 0.5),
    "random": lambda a, b: a + torch.randint(8, (4, 4)),
    "write": lambda a, b: a.add_(b.clone()),
}
steps = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 30), st.integers(0, 30)), min_size=2, max_size=9
)


def generated(recipe):
    def forward(m, x):
        values = [x.clone(), m.b, m.n, m.c.clone()]
        for name, first, second in recipe:
            values.append(STEPS[name](values[-1 - first % len(values)], values[second % len(values)]))
        return x + values[-2], values[-1].abs()

    return folding("generated", forward, "")


@settings(max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(steps, st.sampled_from([0, 64, 1000, MAX_GROWTH]))
def test_generated_programs_keep_their_results_within_the_limit(recipe, limit):
    case = generated(recipe)
    folded = fold_and_verify(case, max_growth=limit)
    read = {
        spec.target
        for node, spec in zip(folded.graph.nodes, folded.graph_signature.input_specs, strict=False)
        if node.users
    }
    assert read >= {*folded.state_dict, *folded.constants}
    assert size(folded) <= 3 * 64 + limit


@settings(max_examples=15, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(steps.map(lambda recipe: [step for step in recipe if step[0] not in ("random", "write", "broadcast")]))
def test_in_generated_pure_programs_all_that_remains_depends_on_the_input(recipe):
    folded = propagate_constants(export(generated(recipe)))
    varying = set()
    for node in folded.graph.nodes:
        if node.name == "x" or not varying.isdisjoint(node.all_input_nodes):
            varying.add(node)
        elif node.op == "call_function":
            assert node.target is torch.ops.aten.clone.default
            assert [user.op for user in node.users] == ["output"]
