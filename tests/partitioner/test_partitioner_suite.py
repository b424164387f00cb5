"""The suite's verdicts on partitioners with a planted fault, and the table against the real one's configuration."""

import sys
import types

import pytest
from checks import checks, outcome
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.config.generic_node_configs import AddConfig, NegConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from parameterized import parameterized

from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.backends.xnnpack_partitioning import ATEN_NAMES
from edge_cts.reference.xnnpack_partitioner import RULES

ROWS = {op.partition(".")[2]: rule for op, rule in RULES.items()}
CONFIGS = [(ATEN_NAMES.get(config.target_name, config.target_name), config) for config in ALL_PARTITIONER_CONFIGS]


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


def outcome_of(implementation, name, **how):
    named = checks("partitioner", "--partitioner", implementation)
    (check,) = [check for check in named if check.row.id == f"passes/partitioner/{name}"]
    return outcome(check, **how)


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
        ("planted:not_a_partitioner", "add/plain", "lowering-error", "an ExecuTorch Partitioner, and gave int"),
    ]
)
def test_verdict(implementation, name, verdict, detail):
    found = outcome_of(implementation, name)
    assert (found.verdict, detail in found.detail) == (verdict, True), found.detail


def test_the_seed_changes_the_data():
    first, again, other = (outcome_of("planted:greedy", "add/alpha", seed=seed).detail for seed in (0, 0, 1))
    assert first == again != other


def test_the_case_is_lowered_by_the_runs_adapter_which_is_left_as_it_was():
    class Refusing(XnnpackBackend):
        def to_edge(self, *arguments):
            raise ValueError(f"lowered with {self.options}")

    backend = Refusing({"soc": "mine"})
    assert "lowered with {'soc': 'mine'}" in outcome_of("reference", "add/plain", backend=backend).detail
    assert vars(backend).keys().isdisjoint({"export", "quantizer", "partitioners"})


def test_a_users_partitioner_takes_the_place_of_the_built_in_ones():
    ids = dict.fromkeys(check.row.id for check in checks("partitioner"))
    found = checks("partitioner", "--partitioner", "vendor:Mine")
    assert [(check.row.id, check.implementation) for check in found] == [(id, "vendor:Mine") for id in ids]
