import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from edge_cts.commands import options
from edge_cts.conformance.errors import UsageError

if TYPE_CHECKING:
    from edge_cts.reports.certification.archive import Archive
    from edge_cts.reports.certification.certificate import Certificate

_REFUTED = "The records were checked by --rerun, and do not hold."


def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A certificate, as certify wrote it.")],
    signer: Annotated[Path | None, typer.Option(metavar="KEY.pub", help="It must be signed by this SSH key.")] = None,
    extract: Annotated[
        Path | None, typer.Option(metavar="DIR", help="If sound, unpack it into this new folder.")
    ] = None,
    rerun: Annotated[int | None, typer.Option(metavar="N", min=1, help="Repeat N cases, drawn at random.")] = None,
    backend: Annotated[str | None, typer.Option(metavar="B", help="Let --rerun load the code that FILE names.")] = None,
    target: options.Targets = None,
    runner: options.Runners = None,
) -> None:
    """Check a certificate and work out its outcome again. Exits 0 if it is sound, conformant or not, and 1 if not."""
    from edge_cts.reports.certification import archive, signature, verification

    if not rerun and (backend or target or runner):
        raise UsageError("--backend, --target and --runner are for --rerun N")
    if extract:
        _check_folder(extract)
    try:
        trusted_keys = signature.fingerprints(signer) if signer else None
        opened = archive.unpack(archive.read_file(file))
        certificate = verification.verify(opened, trusted_keys)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from error
    except (signature.KeyTrouble, verification.NewerFormat) as error:
        raise UsageError(f"{file}: {error}") from error
    except archive.Unsound as error:
        _refuse(f"{file} is not sound:", error.args)

    show_face(certificate)
    whose = f", which is the key in {signer}" if signer else "; give --signer KEY.pub to check whose key that is"
    signed = f"signed by {certificate.signer}{whose}" if certificate.signer else "not signed: anyone could have made it"
    show("", f"{file} is sound, and {signed}.")
    repeated = _rerun(certificate, rerun, backend, target, runner) if rerun else 0
    if extract:
        _extract(opened, certificate, extract)
    if repeated:
        total = len(certificate.records)
        show(f"All {repeated} cases that were run again agree: {repeated} of {total} records were checked by --rerun.")
    else:
        show("The records were not checked by --rerun: that they are true is the vendor's word.")


def show(*lines: str) -> None:
    """A vendor's text can neither start a line of its own nor steer the terminal."""
    for line in lines:
        typer.echo("".join(character if character.isprintable() else " " for character in line))


def show_face(certificate: "Certificate") -> None:
    from edge_cts.reports.certification.face import text_lines

    show(*text_lines(certificate, datetime.now(UTC).date()))


def _refuse(heading: str, causes: Sequence[str], *last: str) -> NoReturn:
    show(heading, *(f"  {cause}" for cause in causes), *last)
    raise typer.Exit(1)


def _check_folder(folder: Path) -> None:
    try:
        if os.path.lexists(folder) and any(folder.iterdir()):
            raise UsageError(f"--extract: {folder} is not empty; name a new folder")
    except OSError as error:
        raise UsageError(f"--extract: {folder}: {error.strerror}") from error


def _extract(opened: "Archive", certificate: "Certificate", folder: Path) -> None:
    """The pages in the file are only the vendor's word: nothing ties them to the records."""
    try:
        from edge_cts.reports.certification.pages import pages
    except ModuleNotFoundError as error:
        raise UsageError("--extract makes the pages anew, which needs jinja2: pip install jinja2") from error
    made_anew = pages(certificate)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        opened.extract(folder, made_anew)
    except OSError as error:
        raise UsageError(f"--extract: {error.filename or folder}: {error.strerror}") from error
    show(f"Its face, made anew from the records: {folder / 'certificate.html'}")


def _rerun(
    certificate: "Certificate", count: int, backend: str | None, targets: list[str] | None, runners: list[str] | None
) -> int:
    """Gives the number of cases that were run again, if all agree."""
    try:
        from edge_cts.certification.rerunning import rerun
        from edge_cts.conformance.harness.selection import split_commas
    except ModuleNotFoundError as error:
        raise UsageError(f"--rerun needs the whole of edge-cts, and {error.name} is not installed") from error

    differences, repeated = [], 0
    for repeat in rerun(certificate, count, backend, split_commas(targets), runners):
        case, repeated = f"{repeat.recorded.id} on {repeat.recorded.variant}", repeated + 1
        show(f"  rerun {case}: {repeat.now}")
        if not repeat.agrees:
            differences.append(f"{case} is recorded as {repeat.then}, and gives {repeat.now} here. {repeat.why}")
    if differences:
        _refuse(f"{len(differences)} of the {repeated} cases that were run again differ:", differences, _REFUTED)
    return repeated
