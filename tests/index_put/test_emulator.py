import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    report = tmp_path_factory.mktemp("emulator") / "seen.json"
    subprocess.run([sys.executable, Path(__file__).with_name("on_emulator.py"), report], check=True)
    seen = json.loads(report.read_text())
    if "unavailable" in seen:
        pytest.skip(seen["unavailable"])
    return seen


def test_capture_reads_a_model_that_has_no_index_put(seen):
    capture = seen["capture"]
    assert (capture["partitions"], capture["inputs"]) == (2, ["image"])
    assert capture["weight"] == np.arange(24).reshape(3, 2, 2, 2).transpose(2, 3, 1, 0).tolist()
    assert (capture["params"]["stride"], capture["params"]["group"]) == ([2, 2], 1)
    assert capture["restored"].startswith("executorch.")


def test_functions_and_builders_are_compiled_with_the_runs_options(seen):
    assert seen["chips"] == ["SM8550", "SM8550"]


@pytest.mark.parametrize(
    ("name", "verdict", "detail"),
    [
        ("vendor_function", "pass", "$"),
        ("vendor_builder", "wrong-result", "wrong lowering: .* the emulator agrees with the interpreter\n"),
        ("decorated_builder", "lowering-error", "TypeError: .* is None, not a function or an undecorated"),
        ("real_builder", "pass", "$"),
        ("wrong_kernel", "wrong-result", "wrong kernel: the graph is right in the interpreter"),
    ],
)
def test_a_wrong_lowering_is_told_from_a_wrong_kernel(seen, name, verdict, detail):
    assert seen[name][0] == verdict
    assert re.match(detail, seen[name][1])
