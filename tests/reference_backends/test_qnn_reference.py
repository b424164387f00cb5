"""The backend that is made of references, compiled by QNN and run on its emulator."""

from pathlib import Path

import pytest
from commands import seen_by


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return seen_by(Path(__file__).with_name("qnn_reference_on_emulator.py"), tmp_path_factory.mktemp("qnn"))


def test_it_is_right_where_the_real_backend_is_not_and_uses_none_of_its_builders(seen):
    assert list(seen["hard"]["verdicts"].values()) == ["pass"] * 5


def test_a_quantized_layer_runs_in_integers_and_a_quantize_still_rounds(seen):
    assert seen["int8"]["verdicts"] == {"layer": "pass", "split/dim_0": "pass", "conv_transpose3d/plain": "pass"}
    assert seen["int8"]["layers"] == [["UFIXED_POINT_8", "SFIXED_POINT_8"]]


def test_a_quantize_still_saturates(seen):
    """No verdict shows it, since the bounds let a backend give the true value instead."""
    assert seen["int8"]["errors"]["split/dim_0"] < 0.03 < 0.1 < seen["unsaturated"]["errors"]["split/dim_0"]


def test_the_real_partitioner_is_not_accused_of_taking_a_quantized_convolution(seen):
    assert seen["refused"] == [[]]


def test_a_fault_in_a_reference_shows(seen):
    assert seen["faulty"]["verdicts"] == {"layer": "wrong-result"}
