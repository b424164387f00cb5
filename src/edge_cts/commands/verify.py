from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from edge_cts.commands import options
from edge_cts.conformance.errors import UsageError


def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A certificate, as certify wrote it.")],
    signer: Annotated[Path | None, typer.Option(metavar="KEY.pub", help="It must be signed by this SSH key.")] = None,
    extract: Annotated[
        Path | None, typer.Option(metavar="DIR", help="If sound, unpack it into this new folder.")
    ] = None,
    profile: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.toml", help="It must claim this profile of the vendor's own.")
    ] = None,
    rerun: Annotated[int | None, typer.Option(metavar="N", min=1, help="Repeat N cases, drawn at random.")] = None,
    backend: Annotated[str | None, typer.Option(metavar="B", help="Let --rerun load the code that FILE names.")] = None,
    target: options.Targets = None,
    runner: options.Runners = None,
) -> None:
    """Check a certificate and work out its outcome again. Exits 0 if it is sound, conformant or not, and 1 if not."""
    from edge_cts.certification.verifying import verify_file

    if not rerun:
        if backend or target or runner:
            raise UsageError("--backend, --target and --runner are for --rerun N")
        raise typer.Exit(verify_file(file, signer, extract, profile or (), None))
    try:
        from edge_cts.certification import rerunning
    except ModuleNotFoundError as error:
        raise UsageError(f"--rerun needs the whole of edge-cts, and {error.name} is not installed") from error
    repeat = partial(rerunning.rerun, count=rerun, backend=backend, targets=target, runners=runner)
    raise typer.Exit(verify_file(file, signer, extract, profile or (), repeat))
