"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option


def _spelled_backend(name: str) -> str:
    from edge_cts.backends.registry import spelled

    return spelled(name)


Backends = Annotated[list[str] | None, Option("--backend", metavar="B,..", help="Names, or module:Class.")]
Backend = Annotated[str, Option("--backend", metavar="B", callback=_spelled_backend, help="A name, or module:Class.")]
BackendOptions = Annotated[
    list[str] | None, Option("--backend-option", metavar="KEY=VALUE", help="Such as soc=SM8550.")
]
Precisions = Annotated[list[str] | None, Option("--precision", metavar="P,..", help="Default: each backend's first.")]
Precision = Annotated[
    str | None, Option("--precision", metavar="P", parser=str.lower, help="Default: the backend's first.")
]
TARGETS_HELP = "host (the default), native, qemu-aarch64:CPU, qemu-x86_64:CPU, ssh://user@host:port or adb://serial."
Targets = Annotated[list[str] | None, Option("--target", metavar="T,..", help=TARGETS_HELP)]
Runners = Annotated[
    list[str] | None, Option("--runner", metavar="[TARGET=]PATH", help="Your own build of the device runner.")
]
Resume = Annotated[bool, Option("--resume", help="Continue the interrupted run in --results DIR.")]
Results = Annotated[Path | None, Option(metavar="DIR", help="Default: a new folder in edge-cts-results/.")]
SaveFailures = Annotated[Path | None, Option(metavar="DIR", help="Keep each failure's program, inputs, outputs, log.")]
Seed = Annotated[int, Option(min=0, help="Changes the data that the suite makes up.")]
CaseTimeout = Annotated[float, Option(metavar="SECONDS", help="To lower a model, and again to run it.")]
CaseMemory = Annotated[int, Option(metavar="MB", help="The resident memory that a model may take.")]
InProcess = Annotated[bool, Option("--in-process", help="No child processes, so that a debugger works.")]
