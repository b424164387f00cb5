import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge_cts.commands import options
from edge_cts.conformance.errors import SuiteError, UsageError

if TYPE_CHECKING:
    from edge_cts.reports.records import Record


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
    from edge_cts.reports.certification.issuing import CannotIssue, issue
    from edge_cts.reports.certification.manifest import read_claim
    from edge_cts.reports.certification.outcome import Outcome
    from edge_cts.reports.certification.signature import KeyTrouble, fingerprints
    from edge_cts.reports.runs import UnreadableResults
    from edge_cts.reports.toml_files import BadFile

    if init:
        if not backend or manifest or output:
            raise UsageError("--init prints a manifest: edge-cts certify --init --backend B > manifest.toml")
        return typer.echo(_starter(backend), nl=False)
    if not manifest or backend:
        raise UsageError("give a manifest, which names the backend; edge-cts certify --init --backend B prints one")
    if shard and (output or sign or not results):
        raise UsageError("--shard takes --results DIR and no --output or --sign; join the shards with --from")
    if finished and (shard or resume or results or runner):
        raise UsageError("--from runs nothing, so it takes no --shard, --resume, --results or --runner")
    if not (shard or output):
        raise UsageError("name the certificate with --output FILE")
    folder = results or Path(f"{output}.results")

    try:
        content, claim, profiles = read_claim(manifest, datetime.now(UTC).date())
        if output:
            _check_output(output)
        if sign:
            fingerprints(sign)
        if not finished:
            from edge_cts.backends.registry import known_backends
            from edge_cts.certification.running import run_claim, settings_for
            from edge_cts.conformance.plugin.plan import parse_shard

            claim = claim.among(known_backends())
            settings = settings_for(manifest, claim, profiles, runner, case_timeout, case_memory)
            run_claim(claim, profiles, settings, folder, parse_shard(shard), resume, _show_progress)
    except (BadFile, KeyTrouble) as error:
        raise UsageError(str(error)) from error
    except SuiteError as error:
        raise SuiteError(f"no certificate, and the run in {folder} is incomplete: {error}") from error
    if not output:
        return typer.echo(f"Shard {shard} is in {folder}. With all shards done, give each to --from.")

    try:
        certificate, packed = issue(finished or [folder], content, claim, profiles, sign)
        with output.open("xb") as file:
            file.write(packed)
    except (CannotIssue, UnreadableResults, KeyTrouble, OSError) as error:
        kept = "" if finished else f". The run is kept: --from {folder} issues it without running it again"
        raise UsageError(f"no certificate: {error}{kept}") from error

    from edge_cts.commands.verify import show, show_face

    show_face(certificate)
    show("", f"Certificate: {output}" + (f", signed by {certificate.signer}" if certificate.signer else ""))
    if certificate.outcome is Outcome.NOT_CONFORMANT:
        raise typer.Exit(1)


def _starter(backend: str) -> str:
    from edge_cts.backends.registry import spelled
    from edge_cts.conformance.harness.runner import Runner
    from edge_cts.conformance.harness.selection import check_names, select
    from edge_cts.conformance.harness.settings import Settings
    from edge_cts.reports.certification.manifest import starter_manifest

    backend = spelled(backend)
    check_names([backend], (), ())
    with Runner(Settings()) as runner:
        info = select(runner, [backend], ()).backends[backend]
    return starter_manifest(backend, info.precisions, info.options)


def _check_output(output: Path) -> None:
    if os.path.lexists(output):
        raise UsageError(f"--output: {output} exists; name a new file, or remove it")
    if not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
        raise UsageError(f"--output: {output.parent} is not a folder that can be written to")


def _show_progress(done: int, total: int, record: "Record") -> None:
    typer.echo(f"[{done}/{total}] {record.id} on {record.variant}: {record.verdict}", err=True)
