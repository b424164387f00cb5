"""`edge-cts verify`: says whether a certificate is sound, and what it states."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from edge_cts.conformance.errors import UsageError
from edge_cts.reports.certification import archive, signature, verification
from edge_cts.reports.certification.certificate import Certificate
from edge_cts.reports.certification.face import pages, text_lines
from edge_cts.reports.certification.own_profile import parse_own_profile
from edge_cts.reports.certification.profile import Profile, Terms
from edge_cts.reports.toml_files import BadFile, read_bytes

if TYPE_CHECKING:
    from edge_cts.certification.rerunning import Repeat

Rerun = Callable[[Certificate, Collection[str]], Iterable["Repeat"]]
_UNSEEN = "may ask very little: read it with --extract, or hold it against your copy with --profile FILE"


def verify_file(
    file: Path, signer: Path | None, extract: Path | None, profiles: Sequence[Path], rerun: Rerun | None
) -> int:
    """Gives the exit status."""
    try:
        given = {path: parse_own_profile(path, read_bytes(path)) for path in profiles}
    except BadFile as error:
        raise UsageError(f"--profile: {error}") from error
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
        return _refused(f"{file} is not sound:", error.args)
    if others := list(_not_certified(certificate, given)):
        return _refused(f"{file} is not for the profile that you gave:", others)

    show_face(certificate)
    whose = f", which is the key in {signer}" if signer else "; give --signer KEY.pub to check whose key that is"
    signed = f"signed by {certificate.signer}{whose}" if certificate.signer else "not signed: anyone could have made it"
    show("", f"{file} is sound, and {signed}.")
    paths = {profile.digest: path for path, profile in given.items()}
    for profile in certificate.own_profiles:
        held = f"is the one in {paths[profile.digest]}" if profile.digest in paths else _UNSEEN
        show(f"{profile.label} is the vendor's own profile, not one of edge-cts's, and {held}.")
    repeated, differences = _repeat(rerun(certificate, paths) if rerun else ())
    if differences:
        heading = f"{len(differences)} of the {repeated} cases that were run again differ:"
        return _refused(heading, differences, "The records were checked by --rerun, and do not hold.")
    if extract:
        _extract(opened, certificate, extract)
    if repeated:
        total = len(certificate.records)
        show(f"All {repeated} cases that were run again agree: {repeated} of {total} records were checked by --rerun.")
    else:
        show("The records were not checked by --rerun: that they are true is the vendor's word.")
    return 0


def show(*lines: str) -> None:
    """A vendor's text can neither start a line of its own nor steer the terminal."""
    for line in lines:
        print("".join(character if character.isprintable() else " " for character in line), flush=True)


def show_face(certificate: Certificate) -> None:
    show(*text_lines(certificate, datetime.now(UTC).date()))


def _not_certified(certificate: Certificate, given: dict[Path, Profile]) -> Iterator[str]:
    held = {profile.name: profile for profile in certificate.own_profiles}
    for path, profile in given.items():
        if (theirs := held.get(profile.name)) is None:
            yield f"{path} is {profile.label}, and it claims {', '.join(each.label for each in certificate.profiles)}"
        elif theirs.digest != profile.digest:
            as_written = parse_own_profile(path, theirs.file)
            keys = [key for key in Terms.model_fields if getattr(as_written, key) != getattr(profile, key)]
            yield f"its {theirs.label} differs from {path} in {', '.join(keys)}; --extract without --profile shows it"


def _refused(heading: str, causes: Sequence[str], *last: str) -> int:
    show(heading, *(f"  {cause}" for cause in causes), *last)
    return 1


def _check_folder(folder: Path) -> None:
    try:
        if os.path.lexists(folder) and any(folder.iterdir()):
            raise UsageError(f"--extract: {folder} is not empty; name a new folder")
    except OSError as error:
        raise UsageError(f"--extract: {folder}: {error.strerror}") from error


def _extract(opened: archive.Archive, certificate: Certificate, folder: Path) -> None:
    """The pages in the file are only the vendor's word: nothing ties them to the records."""
    made_anew = pages(certificate)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in (opened.members | made_anew).items():
            with (folder / name).open("xb") as file:
                file.write(content)
    except OSError as error:
        raise UsageError(f"--extract: {error.filename or folder}: {error.strerror}") from error
    show(f"Its face, made anew from the records: {folder / 'certificate.html'}")


def _repeat(repeats: Iterable["Repeat"]) -> tuple[int, list[str]]:
    """How many cases were run again, and how each that disagrees does so."""
    differences, repeated = [], 0
    for repeat in repeats:
        case, repeated = f"{repeat.recorded.id} on {repeat.recorded.variant}", repeated + 1
        show(f"  rerun {case}: {repeat.now}")
        if not repeat.agrees:
            differences.append(f"{case} is recorded as {repeat.then}, and gives {repeat.now} here. {repeat.why}")
    return repeated, differences
