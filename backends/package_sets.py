"""The packages of an optional backend, which are kept apart from the environment's own. It imports no torch."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

FOLDER_VARIABLE = "EDGE_CTS_PACKAGES"
_PINS, _SUFFIX = Path(__file__).parent, "_packages.toml"
_DIGITS = 12


class CannotInstall(Exception):
    """Nothing has been changed."""


def names() -> list[str]:
    return sorted(path.name.removesuffix(_SUFFIX) for path in _PINS.glob(f"*{_SUFFIX}"))


@dataclass(frozen=True)
class PackageSet:
    """What NAME_packages.toml says."""

    name: str
    requirements: Sequence[str]  # all that is needed beyond the suite's own, since pip adds nothing
    discard: Sequence[str] = ()  # top-level files and folders of theirs that might hide a user's

    @classmethod
    def of(cls, name: str) -> "PackageSet":
        return cls(name, **tomllib.loads((_PINS / f"{name}{_SUFFIX}").read_text(encoding="utf-8")))

    @property
    def folder(self) -> Path:
        """It exists only once it is whole. Other pins, or another Python, have another."""
        root = Path(os.environ.get(FOLDER_VARIABLE) or Path(sys.prefix, "share", "edge-cts")).absolute()
        made_of = [*self.requirements, *self.discard, sysconfig.get_config_var("SOABI")]
        digest = hashlib.sha256(repr(made_of).encode()).hexdigest()[:_DIGITS]
        # The last name tells fingerprints and tracebacks that these files are not the user's.
        return root / f"{self.name}-{digest}" / "site-packages"

    def install(self) -> None:
        # Not by find_spec: setuptools takes that for pip starting, and then cannot be imported in this process.
        if not any(distributions(name="pip")):
            raise CannotInstall(f"this Python has no pip; get it with {shlex.quote(sys.executable)} -m ensurepip")
        home = self.folder.parent
        try:
            home.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=f".{self.name}-", dir=home.parent) as scratch:
                staged = Path(scratch, home.name)
                self._fill(staged / self.folder.name)
                staged.rename(home)
        except OSError as error:
            if not self.folder.is_dir():  # else another install has finished first
                advice = f"set {FOLDER_VARIABLE} to another folder, for this command and for every run"
                raise CannotInstall(f"cannot write to {home.parent}: {error.strerror}; {advice}") from error

    def _fill(self, target: Path) -> None:
        options = ["--no-deps", "--only-binary=:all:", "--no-user", "--disable-pip-version-check", "--quiet"]
        command = [sys.executable, "-P", "-m", "pip", "install", *options, "--target", str(target), *self.requirements]
        if status := subprocess.run(command).returncode:
            raise CannotInstall(f"pip ended with status {status}, for the reason above")
        for path in (target / name for name in self.discard):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
