"""The certificate as a file: a zip of a few known members, with their checksums.

SHA256SUMS covers the members, and is what a signature signs. The zip's comment, which ends the file, is the SHA-256 of
all that comes before it, so that a change to the zip's own headers shows as well.
"""

import hashlib
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edge_cts.reports.certification.signature import sign

CHECKSUMS, SIGNATURE = "SHA256SUMS", "SHA256SUMS.sig"
FILE_LIMIT, UNPACKED_LIMIT, MEMBER_LIMIT = 32 * 2**20, 64 * 2**20, 64
_SEAL_LENGTH = 64
_CHECKSUMS_LIMIT = 256 * MEMBER_LIMIT
_DIRECTORY_ENTRY = b"PK\x01\x02"
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


class Unsound(Exception):
    """The certificate cannot be trusted. Each of the `args` is one cause."""


@dataclass(frozen=True)
class Archive:
    members: dict[str, bytes]  # each has matched its checksum, and has a plain file name
    sealed: bool  # no other byte has changed either


def pack(members: Mapping[str, bytes], key: Path | None = None) -> bytes:
    checksums = "".join(f"{_sha256(content)}  {name}\n" for name, content in members.items()).encode()
    signature = {SIGNATURE: sign(checksums, key)} if key else {}
    return zipped({**members, CHECKSUMS: checksums, **signature})


def zipped(members: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = bytes(_SEAL_LENGTH)
        for name, content in members.items():
            archive.writestr(name, content)
    body = buffer.getvalue()[:-_SEAL_LENGTH]
    return body + _sha256(body).encode()


def read_file(path: Path) -> bytes:
    """One byte past the limit is enough for `unpack` to refuse it."""
    with path.open("rb") as file:
        return file.read(FILE_LIMIT + 1)


def unpack(content: bytes) -> Archive:
    """In memory. Raises Unsound."""
    if len(content) > FILE_LIMIT:
        raise Unsound(f"the file is too large: the limit is {FILE_LIMIT // 2**20} MB")
    # Before zipfile makes an object of each entry. Compressed data holds these bytes too, by chance.
    if content.count(_DIRECTORY_ENTRY) > 2 * MEMBER_LIMIT:
        raise Unsound(f"the file is too large: the limit is {MEMBER_LIMIT} members")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_directory(archive.infolist())
            # With a size, no more than the directory declares is ever inflated.
            members = {each.filename: archive.open(each).read(each.file_size + 1) for each in archive.infolist()}
    except _DAMAGE as error:
        raise Unsound(f"the file was changed or cut short, or is no certificate: {error}") from error
    if problems := _checksum_problems(members):
        raise Unsound(*problems)
    return Archive(members, sealed=content[-_SEAL_LENGTH:] == _sha256(content[:-_SEAL_LENGTH]).encode())


def _check_directory(entries: list[zipfile.ZipInfo]) -> None:
    if len(entries) > MEMBER_LIMIT or sum(entry.file_size for entry in entries) > UNPACKED_LIMIT:
        raise Unsound(
            f"the file is too large: the limit is {MEMBER_LIMIT} members, {UNPACKED_LIMIT // 2**20} MB in all"
        )
    names = Counter(entry.filename for entry in entries)
    for entry in entries:
        if not _PLAIN_NAME.fullmatch(entry.filename):
            raise Unsound(f"the member {entry.filename[:80]!r} does not have a plain file name")
        if names[entry.filename] > 1:
            raise Unsound(f"the member {entry.filename} is there twice")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Unsound(f"the member {entry.filename} was changed: it is not compressed as certify does it")


def _checksum_problems(members: Mapping[str, bytes]) -> list[str]:
    if CHECKSUMS not in members:
        return [f"the file is no certificate: it has no {CHECKSUMS}"]
    text = members[CHECKSUMS][:_CHECKSUMS_LIMIT].decode(errors="replace")
    lines = (line.partition("  ") for line in text.splitlines()[:MEMBER_LIMIT])
    listed = {name: checksum for checksum, _, name in lines}
    problems = [f"the member {name[:80]} is missing" for name in listed if name not in members]
    for name in sorted(members.keys() - {CHECKSUMS, SIGNATURE}):
        if name not in listed:
            problems.append(f"the member {name} was added: it has no checksum")
        elif listed[name] != _sha256(members[name]):
            problems.append(f"the member {name} was changed: it does not match its checksum")
    return problems


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
