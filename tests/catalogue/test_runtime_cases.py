"""Cases of control flow and of the runtime tell a faulty adapter from a sound one, at the smoke level too."""

import functools
import gc

import numpy as np
import pytest
import torch
from faulty_runtimes import FAULTS, Drawing, RefusesOtherLayouts, Sound

from edge_cts.backends.base import Inexpressible
from edge_cts.backends.portable import PortableBackend
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.conformance.operands import State, Usage, X, case
from edge_cts.reference.judging import distribution
from edge_cts.reference.judging.expected import Value

CASES = cases_in(CATALOGUE)


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Unloading a program collects garbage. A backend's own process has frozen what it imported, too."""
    gc.freeze()
    yield
    gc.unfreeze()


def verdict_of(lowered, backend):
    return pipeline.conclude(lowered, lowered.parts[0], pipeline.execute(lowered, backend)).verdict


@functools.cache
def passed(case_id):
    lowered = pipeline.lower([CASES[case_id]], Sound(), "fp32", seed=0)
    assert verdict_of(lowered, Sound()) == "pass"
    return lowered


@pytest.mark.parametrize("name", FAULTS)
def test_a_standard_case_catches_the_fault(name):
    adapter, case_id = FAULTS[name]
    assert CASES[case_id].level != "full"
    assert verdict_of(passed(case_id), adapter()) == "wrong-result"


def test_the_smoke_level_catches_a_fault_of_each_kind():
    caught = {name for name, (_, case_id) in FAULTS.items() if CASES[case_id].level == "smoke"}
    assert caught >= {
        *("LayoutUnread", "NeverShrinks", "RoomForEightTimesTheFirst", "LayoutOfFirstCall", "CounterOfOneByte"),
        *("RemainderOfSplitLost", "WeightsCachedByShape", "IntegerOfFirstCall", "BranchOfFirstCall"),
        *("LifetimesOf16Steps", "BiasedDraws"),
    }


def test_methods_that_are_taken_for_each_other_are_caught():
    class Confusing(PortableBackend):
        def load(self, program):
            loaded = super().load(program)
            loaded._methods["decode"] = loaded._methods["encode"]
            return loaded

    methods = CASES["methods/equal_shapes"]
    lowered = pipeline.lower([methods], PortableBackend(), "fp32", seed=0)
    assert [verdict_of(lowered, each) for each in (PortableBackend(), Confusing())] == ["pass", "wrong-result"]
    assert methods.level == "smoke"
    with pytest.raises(Inexpressible, match="cannot follow the methods encode, decode"):
        pipeline.run_here(methods, Sound())


def test_only_the_call_in_another_layout_may_be_refused():
    class RefusesAll(Sound):
        def call(self, loaded, inputs):
            raise ValueError("any layout")

    assert verdict_of(passed("relaid/conv"), RefusesOtherLayouts()) == "pass"
    with pytest.raises(ValueError, match="any layout"):
        verdict_of(passed("relaid/conv"), RefusesAll())


def test_later_cases_have_one_thread_again():
    pipeline.execute(passed("threads/linear"), backend := Sound())
    assert backend.threads == 1


@pytest.mark.parametrize("case_id", ["distribution/rand", "distribution/randn"])
def test_another_sound_generator_passes(case_id):
    assert verdict_of(passed(case_id), Drawing()) == "pass"


def test_false_alarms_are_no_more_frequent_than_is_claimed(monkeypatch):
    def alarms(power):
        def draws(power=1):
            return [[Value(rng.random(256) ** power, "float32")] for _ in range(4)]

        return sum(bool(distribution.Distribution.of([draws()]).faults(draws(power))) for _ in range(100))

    rng = np.random.default_rng(0)
    monkeypatch.setattr(distribution, "FALSE_ALARMS", 0.05)
    assert alarms(1) <= 5 and alarms(2) == 100


def test_a_usage_that_cannot_be_heeded_is_refused():
    with pytest.raises(ValueError, match="threads must be"):
        Usage(threads=0)
    with pytest.raises(ValueError, match="neighbours must be"):
        Usage(neighbours="two")
    with pytest.raises(ValueError, match="no state"):
        case("c", torch.add, X(2, 2), State(2, 2), usage=Usage(relaid=True))
