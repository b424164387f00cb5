"""Signs a certificate's checksums, and checks that signature, with OpenSSH's `ssh-keygen -Y`."""

import re
import subprocess
import tempfile
from pathlib import Path

NAMESPACE = "edge-cts"  # so that a signature made for another purpose, such as a commit's, does not count
_FINGERPRINT = re.compile(r"SHA256:[A-Za-z0-9+/]{43}")


class KeyTrouble(Exception):
    """The key or the tool is at fault, and not the certificate."""


def fingerprints(key: Path) -> list[str]:
    """Of the key, or of each public key in the file."""
    done = _ssh_keygen("-l", "-f", str(key.absolute()))
    if done.returncode:
        raise KeyTrouble(f"{key} is not an SSH key: {_said(done)}")
    return [line.split()[1] for line in done.stdout.decode(errors="replace").splitlines()]


def sign(message: bytes, key: Path) -> bytes:
    """Through a file, which leaves the terminal free to ask for the key's passphrase."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "message")).write_bytes(message)
        done = _ssh_keygen("-Y", "sign", "-n", NAMESPACE, "-f", str(key.absolute()), str(file))
        if done.returncode:
            raise KeyTrouble(f"cannot sign with {key}: {_said(done)}")
        return file.with_suffix(".sig").read_bytes()


def signer_of(message: bytes, signature: bytes) -> str | None:
    """The fingerprint of the key that signed the message, or None if the signature is bad."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(signature)
        file.flush()
        done = _ssh_keygen("-Y", "check-novalidate", "-n", NAMESPACE, "-s", file.name, given=message)
    found = _FINGERPRINT.search(done.stdout.decode(errors="replace"))
    return found[0] if found and not done.returncode else None


def _ssh_keygen(*arguments: str, given: bytes | None = None) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["ssh-keygen", *arguments], input=given, capture_output=True, check=False)
    except OSError as error:
        raise KeyTrouble("signatures need ssh-keygen, of OpenSSH 8.2 or later: install openssh-client") from error


def _said(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
