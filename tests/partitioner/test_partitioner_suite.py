"""The suite's verdicts on partitioners with a planted fault, and the table against the real one's configuration."""

import sys
import types

import pytest
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.config.generic_node_configs import AddConfig, NegConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from parameterized import parameterized

from edge_cts.conformance.suites.partitioner import checks
from edge_cts.conformance.suites.partitioner.cases import CASES
from edge_cts.conformance.suites.partitioner.judging import check
from edge_cts.conformance.suites.partitioner.spec import PREFIX
from edge_cts.reference.xnnpack_partitioner import RULES

# The edge dialect's own names for two ATen operators.
DIM_ORDER = {"_clone_dim_order.default": "clone.default", "_to_dim_order_copy.default": "_to_copy.default"}
ROWS = {op.partition(".")[2]: rule for op, rule in RULES.items()}
CONFIGS = [(DIM_ORDER.get(config.target_name, config.target_name), config) for config in ALL_PARTITIONER_CONFIGS]


@parameterized.expand(CONFIGS)
def test_the_table_has_the_real_row(name, config):
    real, rule = config(), ROWS[name]
    assert {kind.name.removesuffix("_QUANT").lower() for kind in real.supported_precision_types()} == rule.precisions
    assert (real.get_original_aten() is not None) == rule.kept_whole
    assert {f"aten.{op}" for op in getattr(real, "fused_acts", ())} == set(rule.activations)


def test_the_table_has_no_other_rows():
    assert ROWS.keys() == {name for name, _ in CONFIGS}


class Idle(XnnpackPartitioner):
    def __init__(self):
        super().__init__()
        self.target_partitioner_configs.clear()


class AnyAlpha(AddConfig):
    def check_constraints(self, node, ep):
        return True


class NeverKeeps(XnnpackPartitioner):
    def ops_to_not_decompose(self, ep):
        return [], None


@pytest.fixture(autouse=True)
def planted(monkeypatch):
    module = types.ModuleType("planted")
    vars(module).update(
        Idle=Idle,
        NeverKeeps=NeverKeeps,
        greedy=lambda: XnnpackPartitioner([AnyAlpha, NegConfig]),
        deaf=lambda **options: XnnpackPartitioner(),
        scattered=lambda: XnnpackPartitioner(per_op_mode=True),
        not_a_partitioner=lambda: 3,
    )
    monkeypatch.setitem(sys.modules, "planted", module)


@parameterized.expand(
    [
        ("reference", "abs/crossed", "pass", ""),
        ("XnnpackPartitioner", "add/alpha", "pass", ""),
        ("planted:Idle", "add/plain", "declined", "left out aten.add.Tensor"),
        ("planted:Idle", "add/alpha", "declined", "left out aten.neg.default"),
        ("planted:Idle", "linear/per_op", "declined", "does not take this case's options"),
        ("planted:NeverKeeps", "linear/plain", "declined", "was decomposed"),
        ("planted:greedy", "add/alpha", "wrong-result", "over-claim: took aten.add.Tensor"),
        ("planted:deaf", "linear/per_op", "wrong-result", "merged several operators"),
        ("planted:deaf", "abs/only_dynamic", "wrong-result", "precisions is enabled"),
        ("planted:scattered", "abs/side_by_side", "declined", "2 partitions, where 1 would do"),
    ]
)
def test_verdict(implementation, name, verdict, detail):
    outcome = check(CASES[PREFIX + name], implementation)
    assert (outcome.verdict, detail in outcome.detail) == (verdict, True), outcome.detail


def test_something_that_is_no_partitioner_gets_a_clear_error():
    with pytest.raises(TypeError, match="must give an ExecuTorch Partitioner, and gave int"):
        check(CASES[PREFIX + "add/plain"], "planted:not_a_partitioner")


def test_a_users_partitioner_takes_the_place_of_the_built_in_ones():
    assert [(c.id, c.implementation) for c in checks(["vendor:Mine"])] == [(id, "vendor:Mine") for id in CASES]
