"""Run by test_openvino.py in a process of its own, since OpenVINO's packages and libraries cannot be unloaded."""

import ctypes
import json
import os
import sys
from pathlib import Path

import torch
import torch.nn.functional as F

from edge_cts.backends.base import Platform
from edge_cts.backends.import_speedups import apply_import_speedups
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.programs.opening import backend_of
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.operands import W, X, case

report = Path(sys.argv[1])
torch.set_num_threads(1)
(report.parent / "openvino_telemetry.py").write_text("raise SystemExit('openvino_telemetry was imported')")
sys.path.append(str(report.parent))

apply_import_speedups()
backend, layer = adapter_named("openvino"), case("layer", F.linear, X(256, 128), W(256, 128), W(256))
lowered = pipeline.lower([layer], backend, "fp32", seed=0)
(pte := report.with_name("model.pte")).write_bytes(lowered.program.files["model.pte"])


def parallelism_with(count):
    """As the oneTBB that OpenVINO has loaded reports it."""
    backend.set_threads(count)
    return ctypes.CDLL("libtbb.so.12")["_ZN3tbb6detail2r127global_control_active_valueEi"](0)


depthwise = case("depthwise", F.conv2d, X(1, 8, 6, 6), W(8, 1, 3, 3), groups=8)  # It saturates on no CPU.
needs = backend.target_needs(Platform("linux", os.uname().machine))
seen = {
    "fp32": pipeline.conclude(lowered, lowered.parts[0], pipeline.execute(lowered, backend)).verdict,
    "int8": pipeline.run_here(depthwise, backend, "int8").verdict,
    "hint": sys.modules["openvino"].Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name(),
    "threads": [parallelism_with(count) for count in (3, 1)],
    "program": backend_of(Given(program=str(pte)), []),
    "to a target": [path.name for path in needs.files if path.is_file()],
    "on android": backend.target_needs(Platform("android", "aarch64")),
}
report.write_text(json.dumps(seen))
