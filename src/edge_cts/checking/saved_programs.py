"""--save-program: writes the very bytes that passed, and never a program that did not."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from edge_cts.backends.base import Program
from edge_cts.backends.pte_files import PTE, WEIGHTS_SUFFIX, weights_of
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.recording import ensure_folder
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.sources import Address
from edge_cts.reports.own_files import FileKind, is_replaceable, write_own
from edge_cts.reports.records import Record, Verdict

_SUFFIX = ".pte"


def _identified_as(name: str, identifier: bytes) -> FileKind:
    def recognizes(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(6)[4:] == identifier

    return FileKind(name, recognizes)


_PROGRAM, _WEIGHTS = _identified_as("a program", b"ET"), _identified_as("a file of weights", b"FT")


@dataclass
class SavedPrograms:
    """`path` is one .pte, or a folder for any number."""

    path: Path
    lacking: str = ""  # why a program that passed could not be written

    def reserve(self, count: int) -> None:
        """Refuses before any work what could not be written after it."""
        if self._is_file and count > 1:
            advice = "name one model, backend and precision, or a folder"
            raise UsageError(f"--save-program {self.path} is one file, and {count} programs are checked; {advice}")
        if self._is_file and not is_replaceable(self.path, _PROGRAM):
            raise UsageError(f"--save-program {self.path} exists, and is no program; move it, or name another place")
        if not self._is_file and self.path.is_file():
            raise UsageError(f"--save-program takes FILE{_SUFFIX} or a folder, not the file {self.path}")
        ensure_folder(self.path.parent if self._is_file else self.path)

    def save(self, runner: Runner, address: Address, records: Sequence[Record], targets: Sequence[str]) -> str:
        """Call it while the records' lowerings are shared. Gives a line that says what was done.

        `targets` are those that this command has checked; any other record is of the run that it resumes.
        """
        backend, precision = records[0].backend, str(records[0].precision)
        name = "-".join(quote(each, safe="+ ") for each in (address.id, backend, precision))
        path = self.path if self._is_file else self.path / f"{name}{_SUFFIX}"
        unsaved = f"Not saved{f' ({path} is an earlier file)' if path.exists() else ''}"
        if any(record.verdict is not Verdict.PASS for record in records):
            return f"{unsaved}: it did not pass{' on every target' if len(records) > 1 else ''}."
        if not targets and path.exists():
            return f"Not saved again: {address.id} was checked before the interruption, and {path} is left as it is."
        if {record.target for record in records} != set(targets):
            return self._lacks(unsaved, f"this command has not itself checked {address.id} on every target")
        first, *others = (runner.lower(runner.process(backend), precision, each, [address]).value for each in targets)
        if PTE not in first.program.files:
            return self._lacks(unsaved, f"the programs of {backend} are no {_SUFFIX} files")
        if any(each is not first and each.program.files != first.program.files for each in others):
            return self._lacks(unsaved, f"the targets got different programs of {address.id}, so check one at a time")
        return f"Saved: {', '.join(map(str, _write(first.program, path)))}"

    @property
    def _is_file(self) -> bool:
        return self.path.suffix.lower() == _SUFFIX and not self.path.is_dir()

    def _lacks(self, unsaved: str, why: str) -> str:
        self.lacking = why
        return f"{unsaved}: {why}."


def _write(program: Program, path: Path) -> list[Path]:
    """Its weights get its name, by which --program finds them."""
    weights = weights_of(program)
    endings = [WEIGHTS_SUFFIX] if len(weights) == 1 else [f".{quote(name, safe='')}" for name in weights]
    places = [path.with_name(path.stem + ending) for ending in endings]
    for place, content in zip(places, weights.values(), strict=True):
        write_own(place, _WEIGHTS, content)
    write_own(path, _PROGRAM, program.files[PTE])
    return [path, *places]
