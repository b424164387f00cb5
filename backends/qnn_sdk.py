"""Finds Qualcomm's libraries and loads them in the order that works."""

import contextlib
import ctypes
import functools
import importlib.metadata
import importlib.util
import os
import platform
from pathlib import Path

import torch  # noqa: F401  Loading QNN before torch ends in a segfault on the first C++ exception.

from edge_cts.backends.base import Platform, TargetNeeds, Unavailable
from edge_cts.backends.cache_folder import cache_folder
from edge_cts.reference.tried_versions import TORCH_BY_EXECUTORCH, release

HOST_LIBRARIES = Path("lib/x86_64-linux-clang")
_CORE_LIBRARIES = "libQnnHtp.so", "libQnnSystem.so"
_DEVICE_LIBRARIES = {
    ("android", "aarch64"): Path("lib/aarch64-android"),
    ("linux", "aarch64"): Path("lib/aarch64-oe-linux-gcc11.2"),
}
_WHEEL = "onnxruntime-qnn"
_WHEEL_BY_EXECUTORCH = {"1.5.1": "2.5.0", "1.6.0": "2.7.0"}  # known to work


@functools.cache
def load_sdk() -> Path:
    """Call before importing executorch.backends.qualcomm, which downloads the SDK unless QNN_SDK_ROOT is set."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Unavailable("the HTP emulator runs on x86-64 Linux only", "use such a machine")
    own_root = os.environ.get("QNN_SDK_ROOT")
    root = Path(own_root) if own_root else _root_from_wheel()
    for name in _CORE_LIBRARIES:
        try:
            ctypes.CDLL(str(root / HOST_LIBRARIES / name))
        except OSError as error:
            remedy = "point QNN_SDK_ROOT at a QNN SDK, or unset QNN_SDK_ROOT" if own_root else _install()
            raise Unavailable(f"cannot load {name}: {error}", remedy) from error
    # ExecuTorch will open QNN again with RTLD_GLOBAL, and LLVM's C++ runtime with it. Unless GNU's comes first, a
    # library that a model imports later mixes the two, and the next C++ exception ends in a segfault.
    ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
    os.environ["QNN_SDK_ROOT"] = str(root)
    wheel = None if own_root else importlib.metadata.version(_WHEEL)
    if not (wheel and wheel == _WHEEL_BY_EXECUTORCH.get(_executorch())) and not _opens_device():
        if own_root:
            sdk, remedy = "the SDK at QNN_SDK_ROOT", f"unset QNN_SDK_ROOT and {_install()}"
            remedy = f"point QNN_SDK_ROOT at the SDK that this executorch was built for, or {remedy}"
        else:
            del os.environ["QNN_SDK_ROOT"]  # or a second call would take it for the user's
            sdk, remedy = f"{_WHEEL} {wheel}", _install()
        raise Unavailable(f"executorch {_executorch()} cannot open the HTP emulator of {sdk}", remedy)
    return root


def htp_needs(root: Path, target: Platform, htp_architecture: int) -> TargetNeeds | None:
    """The files and search paths that ExecuTorch's own scripts give a device; on x86, the emulator."""
    delegate, kind = ["executorch_backend_qnn"], (target.system, target.architecture)
    if target.emulated:
        return None
    if kind == ("linux", "x86_64"):
        folder = (root / HOST_LIBRARIES).resolve()
        bundled = sorted(folder.with_name(f"{folder.name}.libs").glob("*.so*"))  # the wheel's own C++ runtime
        return TargetNeeds(delegate, [*(folder / name for name in _CORE_LIBRARIES), *bundled], emulated=True)
    if kind not in _DEVICE_LIBRARIES:
        return None
    names = *_CORE_LIBRARIES, "libQnnHtpPrepare.so", f"libQnnHtpV{htp_architecture}Stub.so"
    files = [root / _DEVICE_LIBRARIES[kind] / name for name in names]
    files.append(root / f"lib/hexagon-v{htp_architecture}/unsigned/libQnnHtpV{htp_architecture}Skel.so")
    if missing := [str(path.relative_to(root)) for path in files if not path.is_file()]:
        remedy = "point QNN_SDK_ROOT at Qualcomm's whole SDK, since the wheel has the x86 emulator only"
        raise Unavailable(f"the QNN SDK in use lacks {', '.join(missing)}", remedy)
    return TargetNeeds(delegate, files, {"ADSP_LIBRARY_PATH": "."})


def _opens_device() -> bool:
    """With an SDK that ExecuTorch does not fit, every lowering raises, as if the backend were at fault."""
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils
    from executorch.backends.qualcomm.utils.qnn_manager_lifecycle import QnnManagerContext

    specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, utils.generate_htp_compiler_spec(True))
    try:
        with QnnManagerContext({"forward": specs}):
            return True
    except RuntimeError:
        return False


def _install() -> str:
    if wheel := _WHEEL_BY_EXECUTORCH.get(_executorch()):
        return f"pip install {_WHEEL}=={wheel}"
    executorch, wheel = list(_WHEEL_BY_EXECUTORCH.items())[-1]
    return f"pip install executorch=={executorch} torch=={TORCH_BY_EXECUTORCH[executorch]} {_WHEEL}=={wheel}"


def _executorch() -> str:
    return release(importlib.metadata.version("executorch"))


def _root_from_wheel() -> Path:
    """A folder laid out like the SDK, whose libraries are those of the onnxruntime-qnn wheel."""
    wheel = importlib.util.find_spec("onnxruntime_qnn")
    if wheel is None or wheel.origin is None:
        raise Unavailable("the HTP emulator is not installed", _install())
    libraries = Path(wheel.origin).parent
    root = cache_folder() / "qnn-sdk" / libraries.relative_to(libraries.anchor)
    link = root / HOST_LIBRARIES
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(libraries)
    return root
