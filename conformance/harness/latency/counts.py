"""What an emulator gives in place of a time: qemu's count of instructions."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from edge_cts.backends.cache_folder import cache_folder

T = TypeVar("T")
_SOURCE = Path(__file__).with_name("count.c")
_PLUGIN_API = {7: 1, 8: 1, 9: 2, 10: 2}  # by qemu's major version: the oldest that it accepts
_OTHER_QEMU = (
    "To mend it: put a qemu of version {} to {} with plugins first on PATH, such as Debian 12's qemu-user, or one "
    "built with `./configure --target-list={}-linux-user --enable-plugins` and without --static"
)


class CannotCount(Exception):
    """The emulator runs programs, but not the plugin."""


def count_instructions(emulator: str | Path, run: Callable[[list[str]], T]) -> tuple[T, list[int]]:
    """`run` starts the emulator with the words that it is given. There is one count for each call that it made."""
    plugin = _plugin(emulator)
    with tempfile.NamedTemporaryFile("r") as counts:
        # In qemu's options, a doubled comma stands for a comma.
        option = ",".join(word.replace(",", ",,") for word in (f"file={plugin}", f"out={counts.name}"))
        return run(["-plugin", option]), [int(line) for line in counts]


def _plugin(emulator: str | Path) -> Path:
    remedy = _OTHER_QEMU.format(min(_PLUGIN_API), max(_PLUGIN_API), Path(emulator).name.removeprefix("qemu-"))
    if "-plugin" not in _says(emulator, "-h"):
        raise CannotCount(f"{emulator} was built without plugins, as every static qemu is. {remedy}")
    version = re.search(r"version (\d+)", _says(emulator, "--version"))
    if not version or int(version[1]) not in _PLUGIN_API:
        raise CannotCount(f"the counting plugin is not for the version of {emulator}. {remedy}")
    api = _PLUGIN_API[int(version[1])]
    plugin = cache_folder() / "qemu-plugin" / f"count-{api}-{hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:16]}.so"
    if not plugin.exists():
        plugin.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=plugin.parent) as folder:
            draft = Path(folder, plugin.name)
            command = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", f"-DAPI_VERSION={api}", str(_SOURCE)]
            try:
                subprocess.run([*command, "-o", draft], capture_output=True, check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                raise CannotCount(f"{command[0]} cannot build the counting plugin: apt-get install gcc") from error
            draft.replace(plugin)
    return plugin


def _says(emulator: str | Path, option: str) -> str:
    return subprocess.run([emulator, option], capture_output=True, text=True, check=False).stdout
