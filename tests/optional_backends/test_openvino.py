"""The adapter, on the real OpenVINO. Its smoke level covers the fork server."""

from pathlib import Path

import pytest
from commands import seen_by

from edge_cts.backends.openvino import OpenvinoBackend
from tools import require_backend


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """The script ends in an error if anything imports the openvino_telemetry that it has put on the path."""
    require_backend("openvino")
    return seen_by(Path(__file__).with_name("openvino_in_use.py"), tmp_path_factory.mktemp("openvino"))


def test_it_computes_in_float32_whatever_the_cpu_prefers(seen):
    assert (seen["hint"], seen["fp32"], seen["int8"]) == ("f32", "pass", "pass")


def test_openvinos_own_threads_follow_the_count(seen):
    assert seen["threads"] == [3, 1]


def test_a_users_program_finds_it(seen):
    assert seen["program"] == ["openvino"]


def test_a_target_like_the_host_gets_the_setting_with_the_libraries(seen):
    assert {"plugins.xml", "libopenvino_intel_cpu_plugin.so"} <= set(seen["to a target"]) and seen["on android"] is None


def test_an_unknown_inference_precision_is_refused():
    with pytest.raises(ValueError, match="unknown inference_precision 'bf16'; choose from f32, default"):
        OpenvinoBackend({"inference_precision": "bf16"}).prepare()
