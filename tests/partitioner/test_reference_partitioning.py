"""The reference on its own: the table, the options, and the shape of its partitions."""

import itertools
from graphlib import CycleError, TopologicalSorter

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from parameterized import parameterized
from torch.fx.passes.utils.fuser_utils import fuse_by_partitions
from torch.nn import functional as F

from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.partitioner.cases import ROWS
from edge_cts.reference.xnnpack_partitioner import (
    NO_RULE,
    NOT_ENABLED,
    RULES,
    PartitionError,
    claims,
    constraints,
    kept_from_decomposition,
    partition,
)
from edge_cts.reference.xnnpack_partitioner.rules import rules_of


def export(function, *operands):
    model = case("test", function, *operands).model(seed=0)
    return torch.export.export(model.module, model.inputs[0])


def mixed(x, weight, bias):
    y = F.linear(x, weight, bias).relu()
    return y.abs() + y.sort().values


MIXED = (mixed, X(2, 4), W(3, 4), W(3))


def test_each_node_has_its_rule_or_its_reason():
    result = partition(export(*MIXED))
    linear = dict.fromkeys(["linear", "p_w1", "p_w2", "relu"], "aten.linear.default")
    assert result.claims == linear | {"abs_1": "aten.abs.default", "add": "aten.add.Tensor"}
    assert result.refusals == dict.fromkeys(["sort", "getitem", "getitem_1"], NO_RULE)
    assert result.partitions == (("linear", "relu", "abs_1"), ("add",))


@parameterized.expand(
    [
        ("none_is_all", [], None, None),
        ("fp32", ["fp32"], None, None),
        ("fp32_and_more", ["fp32", "dynamic"], None, None),
        ("static", ["static"], claims.OTHER_PRECISION, NOT_ENABLED),
        ("dynamic", ["dynamic"], claims.OTHER_PRECISION, NOT_ENABLED),
    ]
)
def test_precisions(name, asked, linear, absolute):
    refusals = partition(export(*MIXED), precisions=asked).refusals
    assert (refusals.get("linear"), refusals.get("abs_1")) == (linear, absolute)


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="int4"):
        partition(export(*MIXED), precisions=["int4"])


def test_per_op_mode_keeps_only_companions_together():
    assert partition(export(*MIXED), per_op=True).partitions == (("linear", "relu"), ("abs_1",), ("add",))


def test_a_forced_linear_leaves_its_weights_outside():
    claimed = partition(export(*MIXED), force_fp32_dynamic_linear=True).claims
    assert claimed.keys() == {"linear", "relu", "abs_1", "add"}


def test_only_what_would_be_claimed_is_kept_from_decomposition():
    program = export(lambda x, w, v: F.linear(F.linear(x, w), v), X(2, 4), W(4, 4), X(4, 4))
    assert kept_from_decomposition(program) == {"linear"}
    assert kept_from_decomposition(program, force_fp32_dynamic_linear=True) == {"linear", "linear_1"}


def test_an_unfit_node_is_named_and_the_input_is_unchanged():
    program = export(lambda x: x.abs().relu_(), X(2))
    before = str(program), [dict(node.meta) for node in program.graph.nodes]
    with pytest.raises(PartitionError, match=r"node 'relu_'.*writes in place"):
        partition(program)
    assert (str(program), [node.meta for node in program.graph.nodes]) == before


def test_a_node_without_a_shape_is_named():
    program = export(torch.abs, X(2))
    del next(iter(program.graph.nodes)).meta["val"]
    with pytest.raises(PartitionError, match=r"node 'x0'.*meta\['val'\]"):
        partition(program)


@parameterized.expand([(op,) for op in RULES])
def test_the_suite_has_both_sides_of_each_constraint_of(op):
    own = [row for row in ROWS if row.case.subject == op]
    refusals = {row.case.refusal for row in own}
    assert {None, *(constraint.reason for constraint in RULES[op].constraints)} <= refusals
    kinds = {"fp32": "fp32", "fp16": "fp32", "int8": "static", "int8-dynamic": "dynamic"}
    assert {kinds[row.precision] for row in own if row.case.refusal is None} >= RULES[op].precisions


def test_the_suite_breaks_each_common_constraint():
    assert {constraint.reason for constraint in constraints.COMMON} <= {row.case.refusal for row in ROWS}


def has_cycle(graph, partitions):
    unit = {name: part for part in partitions for name in part}
    order = TopologicalSorter()
    for node in graph.nodes:
        own = unit.get(node.name, node.name)
        order.add(own, *({unit.get(source.name, source.name) for source in node.all_input_nodes} - {own}))
    try:
        order.prepare()
    except CycleError:
        return True
    return False


STEPS = {
    "add": lambda a, b, w: a + b,
    "layer": lambda a, b, w: F.linear(a, w).relu(),
    "abs": lambda a, b, w: a.abs(),
    "no_rule": lambda a, b, w: torch.atan2(a, b),
    "refused": lambda a, b, w: torch.add(a, b, alpha=2),
}
steps = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 3), st.integers(0, 30)), min_size=6, max_size=18
)


@settings(max_examples=35, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(steps, st.booleans())
def test_generated_partitions_are_maximal_and_compute_what_eager_does(recipe, per_op):
    def forward(x, y, weight):
        values = [x, y]
        for name, first, second in recipe:
            values.append(STEPS[name](values[-1 - first % len(values)], values[second % len(values)], weight))
        return values[2:]

    program = export(forward, X(2, 4), X(2, 4), W(4, 4))
    result = partition(program, per_op=per_op)
    calls = [node.name for node in program.graph.nodes if node.op == "call_function"]
    assert sorted([*itertools.chain(*result.partitions), *result.refusals]) == sorted(calls)
    assert len(result.refusals) == sum(name in ("no_rule", "refused") for name, *_ in recipe)
    assert not has_cycle(program.graph, result.partitions)
    if not per_op:
        for first, second in itertools.combinations(result.partitions, 2):
            others = [part for part in result.partitions if part not in (first, second)]
            assert has_cycle(program.graph, [first + second, *others])

    # torch's own fuser makes a submodule of each partition, and refuses one that is not convex.
    nodes = {node.name: node for node in program.graph.nodes}
    split = fuse_by_partitions(program.graph_module, [dict.fromkeys(map(nodes.get, p)) for p in result.partitions])
    split.recompile()
    (x, y), (weight,) = program.example_inputs[0], program.state_dict.values()
    torch.testing.assert_close(list(split(weight, x, y)), forward(x, y, weight), rtol=0, atol=0)


def test_a_release_has_the_rules_of_what_its_delegate_can_compute():
    older, newer = rules_of("1.5.1"), rules_of("1.6.0.dev1")
    assert {op for op in newer if newer[op] != older.get(op)} == {
        f"aten.{op}.default" for op in ("elu", "gelu", "silu")
    }
    assert constraints.EXACT_GELU in older["aten.gelu.default"].constraints
