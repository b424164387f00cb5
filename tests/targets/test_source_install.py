"""The runner's CMake file against what `cmake --install` leaves of ExecuTorch, mocked from the wheel's files."""

import importlib.metadata
import shutil
import subprocess
from pathlib import Path

import tools
from edge_cts.backends.targets.building import RUNNER, SOURCES
from edge_cts.conformance.harness.devices import Devices
from edge_cts.conformance.harness.latency.measuring import Contender, Effort, measure
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address

WHEEL = Path(importlib.metadata.distribution("executorch").locate_file("executorch"))
# From the install(DIRECTORY ...) rules of ExecuTorch's CMakeLists.txt, with the options of docs/phones.md.
INSTALLED = (
    *(f"runtime/{name}" for name in ("backend", "core", "executor", "kernel", "platform")),
    *(f"extension/{name}" for name in ("data_loader", "flat_tensor", "kernel_util", "module", "tensor", "threadpool")),
)
# Each target, the wheel's library that stands in for it, and its folder.
TARGETS = {
    "executorch": ("executorch", "lib"),
    "optimized_native_cpu_ops_lib": ("executorch_kernels_optimized", "lib"),
    "xnnpack_backend": ("executorch_backend_xnnpack", "lib"),
    "qnn_executorch_backend": ("executorch_backend_qnn", "lib/executorch/backends/qualcomm"),
    "extension_threadpool": ("executorch_threadpool", "lib"),
    "etdump": ("executorch_etdump", "lib"),
}


def install(prefix):
    for folder in INSTALLED:
        shutil.copytree(WHEEL / "include/executorch" / folder, prefix / "include/executorch" / folder)
    lines = [
        f'set(EXECUTORCH_INCLUDE_DIRS "{prefix}/include" "{prefix}/include/executorch/runtime/core/portable_type/c10")',
        "set(EXECUTORCH_COMPILE_DEFINITIONS ET_EVENT_TRACER_ENABLED)",
        *(f"add_library(extension_{name} INTERFACE IMPORTED)" for name in ("flat_tensor", "named_data_map")),
    ]
    for target, (name, folder) in TARGETS.items():
        library = prefix / folder / f"lib{name}.so"
        library.parent.mkdir(parents=True, exist_ok=True)
        library.symlink_to(WHEEL / "lib" / library.name)
        lines.append(f"add_library({target} SHARED IMPORTED)")
        lines.append(f'set_target_properties({target} PROPERTIES IMPORTED_LOCATION "{library}")')
    (prefix / "lib/cmake/ExecuTorch").mkdir(parents=True)
    (prefix / "lib/cmake/ExecuTorch/executorch-config.cmake").write_text("\n".join(lines))


def cmake(*words):
    done = subprocess.run([tools.require("cmake", "g++", "make"), *words], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_runner_builds_from_the_installed_headers_and_takes_the_rest_from_a_checkout(runner, tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    install(prefix)
    configure = [
        "-S",
        SOURCES,
        "-B",
        build,
        "-DCMAKE_BUILD_TYPE=None",
        f"-Dexecutorch_DIR={prefix}/lib/cmake/ExecuTorch",
    ]
    for words in (configure, ["--build", build]):
        status, output = cmake(*words)
        assert status == 0, output
    assert {path.name for path in build.glob("*.so")} == {f"lib{name}.so" for name, _ in TARGETS.values()}

    runner.devices = Devices(Settings(runners={"native": build / RUNNER}))
    contender, effort = Contender("unstable:Unstable", "fp32", "native"), Effort(1, 1, 0.01, profile=True)
    ((record, _),) = measure(runner, Address("device/linear", "device_cases"), [contender], effort)
    assert (record.verdict, record.profile, record.metrics["rounds"]) == ("pass", [], 1)
    assert "no profile: the runner was built without ETDump's library or its headers" in record.notes

    status, output = cmake(*configure, f"-DEDGE_CTS_CHECKOUT={tmp_path}")
    assert status != 0 and "EDGE_CTS_CHECKOUT must be" in output
    checkout = shutil.copytree(WHEEL / "include/executorch", tmp_path / "my sources/executorch")
    for words in ([*configure, f"-DEDGE_CTS_CHECKOUT={checkout}/"], ["--build", build, "--target", "worker.i"]):
        status, output = cmake(*words)
        assert status == 0, output
    (preprocessed,) = (path.read_text() for path in build.rglob("worker.cpp.i"))
    assert "new executorch::etdump::ETDumpGen" in preprocessed and "Merged::load" in preprocessed
