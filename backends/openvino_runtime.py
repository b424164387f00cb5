"""Loads OpenVINO so that it reports to nobody, computes in float32, and keeps to a number of threads.

ExecuTorch's delegate passes OpenVINO no settings, so each is made from outside.
"""

import ctypes
import functools
import os
import platform
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from executorch.runtime import Runtime

from edge_cts.backends.base import Platform, TargetNeeds, Unavailable
from edge_cts.backends.cache_folder import cache_folder

INFERENCE_PRECISIONS = ("f32", "default")  # The default is bf16 or f16 where the CPU has them.
_CORE, _C_API, _PLUGIN, _TBB = "libopenvino.so.*", "libopenvino_c.so.*", "libopenvino_*_cpu_plugin.so", "libtbb.so.*"
_TO_RUN = _CORE, _C_API, _PLUGIN, "libopenvino_ir_frontend.so.*", "libtbb*.so.*", "libhwloc.so.*"
_SETTINGS = "plugins.xml"
_IN_FLOAT32 = """\
<ie><plugins><plugin name="CPU" location="{plugin}">
<properties><property key="INFERENCE_PRECISION_HINT" value="f32"/></properties>
</plugin></plugins></ie>
"""


def load_openvino(inference_precision: str) -> Path:
    """Call before anything imports openvino or nncf. Gives the folder of the libraries in use."""
    if "OpenvinoBackend" not in Runtime.get().backend_registry.registered_backend_names:
        raise Unavailable("this build of executorch has no OpenVINO delegate", "use its wheel for x86-64 Linux")
    # Both would send usage data as they are imported, if the environment has this package. Now they take their stubs.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    package = find_spec("openvino")
    assert package and package.origin
    wheels, in_float32 = Path(package.origin).with_name("libs"), inference_precision == "f32"
    folder = _set_to_float32(wheels) if in_float32 else wheels
    ctypes.CDLL(str(_one(folder, _CORE)))  # Whatever needs a library of that name now gets this one.
    os.environ["OPENVINO_LIB_PATH"] = str(_one(folder, _C_API))

    from openvino import Core, Type

    if in_float32 and (found := Core().get_property("CPU", "INFERENCE_PRECISION_HINT")) != Type.f32:
        cause = f"OpenVINO was loaded before the adapter, and would compute in {found.get_type_name()}"
        raise Unavailable(cause, "import openvino and nncf only once the adapter's prepare() has run")
    return folder


def needs_on(target: Platform, libraries: Path) -> TargetNeeds | None:
    """The wheel's libraries are for machines like this one."""
    if (target.system, target.architecture) != ("linux", platform.machine()):
        return None
    files = [path for pattern in (*_TO_RUN, _SETTINGS) for path in sorted(libraries.glob(pattern))]
    return TargetNeeds(["executorch_backend_openvino"], files, {"OPENVINO_LIB_PATH": _one(libraries, _C_API).name})


def limit_threads(libraries: Path, count: int) -> None:
    """OpenVINO's threads are oneTBB's. This is what a `tbb::global_control` of `max_allowed_parallelism` does."""
    tbb, control = ctypes.CDLL(str(_one(libraries, _TBB))), _global_control()
    if control[0]:
        tbb["_ZN3tbb6detail2r17destroyERNS0_2d114global_controlE"](control)
    control[0] = count
    tbb["_ZN3tbb6detail2r16createERNS0_2d114global_controlE"](control)


@functools.cache
def _global_control() -> ctypes.Array[ctypes.c_size_t]:
    """Its value, a reserved word, and which parameter it sets. oneTBB keeps its address."""
    return (ctypes.c_size_t * 3)()


def _set_to_float32(wheels: Path) -> Path:
    """The same libraries with a plugins.xml, which OpenVINO looks for beside the real file of its core library."""
    folder = cache_folder() / "openvino" / wheels.relative_to(wheels.anchor)
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, folder.name)
            staged.mkdir()
            core = Path(shutil.copy(_one(wheels, _CORE), staged))
            for path in wheels.iterdir():
                if path.name != core.name:
                    (staged / path.name).symlink_to(path)
            (staged / _SETTINGS).write_text(_IN_FLOAT32.format(plugin=_one(wheels, _PLUGIN).name))
            try:
                staged.rename(folder)
            except OSError:
                if not folder.is_dir():  # else another server has made it meanwhile
                    raise
    return folder


def _one(folder: Path, pattern: str) -> Path:
    return min(folder.glob(pattern))
