"""Options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from edge_cts.conformance.errors import UsageError

if TYPE_CHECKING:
    from edge_cts.conformance.harness.selection import Request

Backends = Annotated[list[str] | None, Option("--backend", metavar="B,..", help="Names, or module:Class.")]
Backend = Annotated[str, Option("--backend", metavar="B", help="A name, or module:Class.")]
BackendOptions = Annotated[
    list[str] | None, Option("--backend-option", metavar="KEY=VALUE", help="One of the adapter's own options.")
]
Precisions = Annotated[list[str] | None, Option("--precision", metavar="P,..", help="Default: each backend's first.")]
Precision = Annotated[str | None, Option("--precision", metavar="P", help="Default: the backend's first.")]
TARGETS_HELP = (
    "host (the default), native, qemu-aarch64:CPU, qemu-x86_64:CPU, ssh://user@host:port, adb://serial or your own."
)
Targets = Annotated[list[str] | None, Option("--target", metavar="T,..", help=TARGETS_HELP)]
Runners = Annotated[
    list[str] | None, Option("--runner", metavar="[TARGET=]PATH", help="Your own build of the device runner.")
]
Resume = Annotated[bool, Option("--resume", help="Continue the interrupted run in --results DIR.")]
Results = Annotated[Path | None, Option(metavar="DIR", help="Default: a new folder in edge-cts-results/.")]
SaveFailures = Annotated[Path | None, Option(metavar="DIR", help="Keep each failure's program, inputs, outputs, log.")]
Program = Annotated[str | None, Option(metavar="FILE.pte", help="Judge this very program against the model.")]
Weights = Annotated[
    list[str] | None, Option(metavar="FILE.ptd", help="The weights of --program, if it has them apart.")
]
Data = Annotated[str | None, Option(metavar="PATH", help="A folder of images, a text file or an .npz, to evaluate on.")]
MaxLoss = Annotated[float | None, Option(metavar="LOSS", help="Fail if the metric is worse than float's by more.")]
Imports = Annotated[
    list[str] | None, Option("--import", metavar="MODULE|FILE", help="What defines the model's custom operators.")
]
AfterPass = Annotated[str | None, Option(metavar="NAME", help="Fold constants with this pass first.")]
LiftLimits = Annotated[
    bool, Option("--lift-limits", help="Also try what is beyond the limits that a backend declares.")
]
Seed = Annotated[int, Option(min=0, help="Changes the data that the suite makes up.")]
CaseTimeout = Annotated[float, Option(metavar="SECONDS", help="To lower a model, and again to run it.")]
CaseMemory = Annotated[int, Option(metavar="MB", help="The resident memory that a model may take.")]
Cores = Annotated[str, Option(metavar="fastest|all|LIST", help="The cores on which latency is measured, as in 4-7.")]
InProcess = Annotated[bool, Option("--in-process", help="No child processes, so that a debugger works.")]


def positive_minutes(minutes: float) -> float:
    if not 0 < minutes < float("inf"):
        raise UsageError("--minutes must be a positive number")
    return minutes


def request(parameters: dict[str, Any]) -> "Request":
    """Give it a command's `locals()`. It reads the shared options by their names."""
    from edge_cts.conformance.harness.selection import parse_request

    return parse_request(**parameters)
