"""The mutants of benchmarks/backend_mutants.py, on a toy in the place of a backend."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from mutation.mutants import drawn, mutants_of, plant
from mutation.sources import PARTS, evidence_for, files_in, text_of

TOY = """
LIMIT = 3

class Base:
    def __init__(self):
        self.sizes = []

class Pad(Base):
    def __init__(self):
        super().__init__()

    def padded(self, size):
        assert size >= 0, "negative"
        logger.debug(size == 1)
        if size < LIMIT:
            return size + 1
        return size
"""
MUTANTS = {f"{each.before} -> {each.after}": each for each in mutants_of("toy.py", TOY)}


def toy(mutant=None):
    names = {"logger": type("Silent", (), {"debug": bool})}
    exec(compile(TOY, "toy.py", "exec"), names)
    if mutant:
        plant(MUTANTS[mutant], TOY, [names["Base"].__init__, names["Pad"].__init__, names["Pad"].padded])
    return names["Pad"]()


def test_assertions_messages_and_tables_have_no_mutants():
    assert sorted(each.line for each in MUTANTS.values()) == [6, 10, 15, 16, 16]


@pytest.mark.parametrize(
    ("mutant", "results"),
    [
        (None, [3, 3]),
        ("size < LIMIT -> size <= LIMIT", [3, 4]),
        ("size + 1 -> size - 1", [1, 3]),
        ("1 -> 2", [4, 3]),
    ],
)
def test_a_planted_mutant_changes_one_thing_in_a_loaded_function(mutant, results):
    assert list(map(toy(mutant).padded, (2, 3))) == results


def test_a_function_keeps_its_closure_when_it_loses_its_call_of_super():
    assert vars(toy()) == {"sizes": []}
    assert vars(toy("super().__init__() -> if False:")) == {}


def test_a_draw_goes_by_its_seed_alone():
    mutants = list(MUTANTS.values())
    assert drawn(mutants, 2, seed=0) == drawn(mutants[::-1], 5, seed=0)[:2] != drawn(mutants, 2, seed=1)


def test_each_mutant_that_is_set_aside_exists():
    named = evidence_for("xnnpack").equivalent
    if not named:
        pytest.skip("none is set aside for this release of executorch")
    files = [file for file in files_in(*PARTS["xnnpack"].values()) if any(id.startswith(file) for id in named)]
    assert named.keys() <= {each.id for file in files for each in mutants_of(file, text_of(file))}
