"""System tools that some tests need. A missing one is a skip, or a failure where EDGE_CTS_REQUIRE_TOOLS=1, as in CI."""

import os
import shutil

import pytest

from edge_cts.backends.registry import is_installed

_DEBIAN_PACKAGES = {
    "qemu-aarch64": "qemu-user",
    "qemu-x86_64": "qemu-user",
    "aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "sshd": "openssh-server",
}
QEMU_AARCH64 = ("qemu-aarch64", "aarch64-linux-gnu-g++")


def missing(reason):
    """Ends the test, or the fixture, for want of something that is no program on PATH."""
    if os.environ.get("EDGE_CTS_REQUIRE_TOOLS") == "1":
        pytest.fail(f"{reason}, and EDGE_CTS_REQUIRE_TOOLS=1", pytrace=False)
    pytest.skip(reason)


def require(*names):
    """Call it in a test or a fixture. Gives the path of the first tool."""
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
    paths = [shutil.which(name, path=search) for name in names]
    for name, path in zip(names, paths, strict=True):
        if path is None:
            missing(f"{name} is not installed (apt-get install {_DEBIAN_PACKAGES.get(name, name)})")
    return paths[0]


def require_backend(optional):
    if not is_installed(optional):
        missing(f"{optional} is not installed (edge-cts install {optional})")
