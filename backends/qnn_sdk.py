"""Finds Qualcomm's libraries and loads them in the order that works."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import platform
from pathlib import Path

import torch  # noqa: F401  Loading QNN before torch ends in a segfault on the first C++ exception.

from edge_cts.backends.base import Unavailable
from edge_cts.backends.cache_folder import cache_folder

HOST_LIBRARIES = Path("lib/x86_64-linux-clang")
INSTALL = "pip install onnxruntime-qnn==2.5.0 (beside executorch 1.5), or onnxruntime-qnn==2.7.0 (beside 1.6)"


@functools.cache
def load_sdk() -> Path:
    """Call before importing executorch.backends.qualcomm, which downloads the SDK unless QNN_SDK_ROOT is set."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Unavailable("the HTP emulator runs on x86-64 Linux only", "use such a machine")
    own_root = os.environ.get("QNN_SDK_ROOT")
    root = Path(own_root) if own_root else _root_from_wheel()
    for name in ("libQnnHtp.so", "libQnnSystem.so"):
        try:
            ctypes.CDLL(str(root / HOST_LIBRARIES / name))
        except OSError as error:
            remedy = "point QNN_SDK_ROOT at a QNN SDK, or unset QNN_SDK_ROOT" if own_root else INSTALL
            raise Unavailable(f"cannot load {name}: {error}", remedy) from error
    os.environ["QNN_SDK_ROOT"] = str(root)
    return root


def _root_from_wheel() -> Path:
    """A folder laid out like the SDK, whose libraries are those of the onnxruntime-qnn wheel."""
    wheel = importlib.util.find_spec("onnxruntime_qnn")
    if wheel is None or wheel.origin is None:
        raise Unavailable("the HTP emulator is not installed", INSTALL)
    libraries = Path(wheel.origin).parent
    root = cache_folder() / "qnn-sdk" / libraries.relative_to(libraries.anchor)
    link = root / HOST_LIBRARIES
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(libraries)
    return root
