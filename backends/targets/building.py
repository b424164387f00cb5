"""Builds the device runner against the libraries in ExecuTorch's wheel for an architecture, once, into the cache."""

import fcntl
import hashlib
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import Version

from edge_cts.backends.base import Platform, Unavailable
from edge_cts.backends.cache_folder import cache_folder

SOURCES = Path(__file__).parent / "device_runner"
RUNNER = "edge-cts-runner"
OWN_RUNNER = f"build a runner with the CMake file in {SOURCES}, and pass it as --runner PATH"
_ARCHITECTURES = ("aarch64", "x86_64")  # those for which ExecuTorch has a Linux wheel
_RUNTIME = ("executorch", "executorch_kernels_optimized", "executorch_kernels_quantized")
_EXTRAS = ("executorch_threadpool", "executorch_etdump")
_FEATURES = ("EDGE_CTS_THREADPOOL", "EDGE_CTS_ETDUMP", "EDGE_CTS_WEIGHTS")
_DEFINED = ("C10_USING_CUSTOM_GENERATED_MACROS", "ET_EVENT_TRACER_ENABLED", *_FEATURES)


def is_native(architecture: str) -> bool:
    return (platform.system(), platform.machine()) == ("Linux", architecture)


def cross_compiler_package(architecture: str) -> str:
    return f"g++-{architecture.replace('_', '-')}-linux-gnu"


def compiler_for(target: Platform) -> str:
    if target.system != "linux" or target.architecture not in _ARCHITECTURES:
        remedy = f"{OWN_RUNNER}; docs/phones.md has every step"
        raise Unavailable(f"ExecuTorch has no wheel for {target.system} on {target.architecture}", remedy)
    native = is_native(target.architecture)
    name = "g++" if native else f"{target.architecture}-linux-gnu-g++"
    if path := shutil.which(name):
        return path
    package = "g++" if native else cross_compiler_package(target.architecture)
    raise Unavailable(f"{name} is not installed", f"apt-get install {package}")


def build_runner(target: Platform, libraries: Sequence[str | Path]) -> list[Path]:
    """The runner, then the shared libraries that it needs."""
    compiler, wheel = compiler_for(target), _wheel(target.architecture)
    linked = [_library(wheel, library) for library in (*_RUNTIME, *_EXTRAS, *libraries)]
    flags = ["-std=c++20", "-O2", *(f"-D{name}" for name in _DEFINED), *_includes(wheel)]
    flags.append(f'-DEDGE_CTS_RUNTIME_VERSION="{runtime_version()}"')
    sources = sorted(SOURCES.glob("*.cpp"))
    texts = [path.read_bytes() for path in (*sources, *sorted(SOURCES.glob("*.h")))]

    def compile_into(folder: Path) -> None:
        _run([compiler, *flags, "-c", *sources], folder, "the device runner does not compile", OWN_RUNNER)

    def link_into(folder: Path) -> None:
        # Kernels and delegates register themselves, so nothing refers to them and the linker would drop them.
        keep = ["-Wl,--no-as-needed,--whole-archive", *map(str, linked), "-Wl,--no-whole-archive"]
        command = [
            compiler,
            *sorted(map(str, objects.glob("*.o"))),
            *keep,
            "-Wl,-rpath,$ORIGIN",
            "-pthread",
            "-s",
            "-o",
            RUNNER,
        ]
        _run(command, folder, "the device runner does not link", OWN_RUNNER)

    objects = _cached("objects", (_stamp(Path(compiler)), _stamp(linked[0]), flags, texts), compile_into)
    built = _cached("runner", (objects.name, [_stamp(path) for path in linked]), link_into)
    return [built / RUNNER, *(path for path in linked if path.suffix != ".a")]


def build_library(source: Path) -> Path:
    """A shared library for this process, linked against the runtime that ExecuTorch's Python bindings use."""
    compiler = shutil.which("c++") or shutil.which("g++")
    if compiler is None:
        raise Unavailable("no C++ compiler is installed", "apt-get install g++")
    wheel = _installed_wheel()
    remedy = "install ExecuTorch's wheel for Linux, and a compiler that knows C++20"
    runtime = wheel / "lib/libexecutorch.so"
    if not runtime.is_file():
        raise Unavailable(f"{source.name} needs {runtime}, which does not exist", remedy)
    command = [compiler, "-std=c++20", "-O1", "-shared", "-fPIC", "-fno-rtti", "-DC10_USING_CUSTOM_GENERATED_MACROS"]
    command += [*_includes(wheel), str(source), str(runtime), "-o", "library.so"]

    def compile_into(folder: Path) -> None:
        _run(command, folder, f"{source.name} does not compile", remedy)

    key = _stamp(Path(compiler)), _stamp(runtime), command[1:7], source.read_bytes()
    return _cached(source.stem, key, compile_into) / "library.so"


def _installed_wheel() -> Path:
    return Path(str(importlib.metadata.distribution("executorch").locate_file("executorch")))


def _includes(wheel: Path) -> list[str]:
    return [f"-isystem{wheel / folder}" for folder in ("include", "include/executorch/runtime/core/portable_type/c10")]


def _library(wheel: Path, library: str | Path) -> Path:
    path = library.absolute() if isinstance(library, Path) else wheel / "lib" / f"lib{library}.so"
    if not path.is_file():
        raise Unavailable(f"the device runner needs {path}, which does not exist", OWN_RUNNER)
    return path


def runtime_version() -> str:
    return Version(importlib.metadata.version("executorch")).public


def _wheel(architecture: str) -> Path:
    """The folder that holds lib/ and include/."""
    if is_native(architecture):
        return _installed_wheel()

    def download_into(folder: Path) -> None:
        wanted = f"executorch=={runtime_version()}"
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-input", "--no-deps", "--only-binary=:all:"]
        command += [f"--platform=manylinux_2_{glibc}_{architecture}" for glibc in (28, 34)]
        remedy = (
            f"let pip reach an index that has it, or name a folder with that wheel in PIP_FIND_LINKS; or {OWN_RUNNER}"
        )
        _run([*command, "--dest", folder, wanted], None, f"pip cannot download {wanted} for {architecture}", remedy)
        (wheel,) = folder.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            needed = ("executorch/lib/", "executorch/include/", "executorch/share/")
            archive.extractall(folder, [name for name in archive.namelist() if name.startswith(needed)])
        wheel.unlink()

    return _cached(f"executorch-{architecture}", runtime_version(), download_into) / "executorch"


def _cached(name: str, key: object, make: Callable[[Path], None]) -> Path:
    """One process makes the folder while the others wait. It appears whole or not at all."""
    root = cache_folder() / "runners"
    folder = root / f"{name}-{hashlib.sha256(ascii(key).encode()).hexdigest()[:16]}"
    if folder.is_dir():
        return folder
    try:
        root.mkdir(parents=True, exist_ok=True)
        with (root / f"{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                with tempfile.TemporaryDirectory(dir=root) as scratch:
                    draft = Path(scratch, "draft")
                    draft.mkdir()
                    make(draft)
                    draft.rename(folder)
    except OSError as error:
        raise Unavailable(f"cannot build in {root}: {error}", "set EDGE_CTS_CACHE to a folder you can write") from error
    return folder


def _stamp(path: Path) -> tuple[object, ...]:
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def _run(command: Sequence[str | os.PathLike[str]], folder: Path | None, failure: str, remedy: str) -> None:
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        errors = [line for line in lines if "error" in line.lower() or "undefined" in line]
        raise Unavailable(f"{failure}: {'; '.join(errors[:2] or lines[-2:])[:600]}", remedy)
