"""`edge-cts certify`: from a manifest to a certificate, by way of a run or of finished ones."""

import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from edge_cts.certification.verifying import show, show_face
from edge_cts.conformance.errors import SuiteError, UsageError
from edge_cts.reports.certification.issuing import CannotIssue, issue
from edge_cts.reports.certification.manifest import Manifest, read_claim
from edge_cts.reports.certification.outcome import Outcome
from edge_cts.reports.certification.profile import Profile
from edge_cts.reports.certification.signature import KeyTrouble, fingerprints
from edge_cts.reports.runs import UnreadableResults
from edge_cts.reports.toml_files import BadFile

RunClaim = Callable[[Manifest, Sequence[Profile]], None]


def certify_claim(
    manifest: Path, folders: Sequence[Path], run: RunClaim | None, output: Path | None, key: Path | None
) -> int:
    """Gives the exit status. `run` fills the one folder; without it, the folders hold finished runs."""
    try:
        content, claim, profiles = read_claim(manifest, datetime.now(UTC).date())
        if output:
            _check_output(output)
        if key:
            fingerprints(key)
        if run:
            run(claim, profiles)
    except (BadFile, KeyTrouble) as error:
        raise UsageError(str(error)) from error
    except SuiteError as error:
        raise SuiteError(f"no certificate, and the run in {folders[0]} is incomplete: {error}") from error
    if not output:
        return 0
    try:
        certificate, packed = issue(folders, content, claim, profiles, key)
        with output.open("xb") as file:
            file.write(packed)
    except (CannotIssue, UnreadableResults, KeyTrouble, OSError) as error:
        kept = f". The run is kept: --from {folders[0]} issues it without running it again" if run else ""
        raise UsageError(f"no certificate: {error}{kept}") from error
    show_face(certificate)
    show("", f"Certificate: {output}" + (f", signed by {certificate.signer}" if certificate.signer else ""))
    return int(certificate.outcome is Outcome.NOT_CONFORMANT)


def _check_output(output: Path) -> None:
    if os.path.lexists(output):
        raise UsageError(f"--output: {output} exists; name a new file, or remove it")
    if not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
        raise UsageError(f"--output: {output.parent} is not a folder that can be written to")
