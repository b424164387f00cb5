from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from edge_cts.commands import options
from edge_cts.conformance.errors import UsageError


def certify(
    manifest: Annotated[Path | None, typer.Argument(metavar="MANIFEST.toml", help="What is claimed.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate to write, a zip.")] = None,
    init: Annotated[bool, typer.Option("--init", help="Print a manifest for --backend to start from.")] = False,
    backend: Annotated[str | None, typer.Option(metavar="B", help="With --init: a name, or module:Class.")] = None,
    sign: Annotated[Path | None, typer.Option(metavar="KEY", help="Sign with this SSH private key.")] = None,
    results: Annotated[Path | None, typer.Option(metavar="DIR", help="The run's folder. Default: FILE.results")] = None,
    resume: options.Resume = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run one part into --results, and stop.")] = None,
    finished: Annotated[
        list[Path] | None, typer.Option("--from", metavar="DIR", help="Run nothing: use this folder, or these shards.")
    ] = None,
    runner: options.Runners = None,
    case_timeout: options.CaseTimeout = 300,
    case_memory: options.CaseMemory = 8192,
) -> None:
    """Run the profiles that a manifest claims, and write one file for a reviewer. Exits 1 if not conformant."""
    from edge_cts.certification.certifying import certify_claim

    if init:
        if not backend or manifest or output:
            raise UsageError("--init prints a manifest: edge-cts certify --init --backend B > manifest.toml")
        from edge_cts.certification.running import manifest_for

        return typer.echo(manifest_for(backend), nl=False)
    if not manifest or backend:
        raise UsageError("give a manifest, which names the backend; edge-cts certify --init --backend B prints one")
    if shard and (output or sign or not results):
        raise UsageError("--shard takes --results DIR and no --output or --sign; join the shards with --from")
    if finished and (shard or resume or results or runner):
        raise UsageError("--from runs nothing, so it takes no --shard, --resume, --results or --runner")
    if not (shard or output):
        raise UsageError("name the certificate with --output FILE")
    if finished:
        raise typer.Exit(certify_claim(manifest, finished, None, output, sign))
    from edge_cts.certification.running import run_claim

    folder = results or Path(f"{output}.results")
    run = partial(
        run_claim,
        manifest,
        shard=shard,
        results=folder,
        resume=resume,
        runner=runner,
        case_timeout=case_timeout,
        case_memory=case_memory,
    )
    status = certify_claim(manifest, [folder], run, output, sign)
    if shard:
        typer.echo(f"Shard {shard} is in {folder}. With all shards done, give each to --from.")
    raise typer.Exit(status)
