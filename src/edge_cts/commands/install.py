from typing import Annotated

import typer

from edge_cts.backends import package_sets
from edge_cts.conformance.errors import UsageError

_CHOICES = " or ".join(package_sets.names())


def install(backends: Annotated[list[str], typer.Argument(metavar="BACKEND...", help=f"{_CHOICES}.")]) -> None:
    """Install an optional backend's packages, in a folder that only that backend imports from."""
    if unknown := [name for name in backends if name.lower() not in package_sets.names()]:
        raise UsageError(f"{unknown[0]!r} is no optional backend; choose {_CHOICES}")
    for packages in (package_sets.PackageSet.of(name.lower()) for name in backends):
        if not packages.folder.is_dir():
            print(f"Installing {', '.join(packages.requirements)}", flush=True)
            try:
                packages.install()
            except package_sets.CannotInstall as error:
                raise UsageError(f"{packages.name} was not installed: {error}") from error
        print(f"{packages.name} is in {packages.folder.parent}. Try it: edge-cts doctor --backend {packages.name}")
