"""The device runner as something to call: `load` gives what `Backend.load` gives, but on a target."""

import hashlib
import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edge_cts.backends.base import Program, Runnable, TargetNeeds, Unavailable
from edge_cts.backends.pte_files import FORMAT, PTE
from edge_cts.backends.targets import protocol
from edge_cts.backends.targets.blocks import Block, BlockRequest
from edge_cts.backends.targets.building import OWN_RUNNER, RUNNER, build_runner
from edge_cts.backends.targets.connection import Connection
from edge_cts.backends.targets.protocol import Fields, Kind, ProgramError
from edge_cts.backends.targets.target import Target

_KEPT_PROGRAMS = 16
_MOST_SAMPLES = 1_000_000
_NEEDS = {"weights": "weights in a .ptd", "methods": "methods other than one forward"}
OTHER_CORES = "name other cores with --cores, or pass --cores all"


class Refused(Unavailable):
    """The runner cannot do what it was asked."""

    def __init__(self, why: str) -> None:
        super().__init__(f"the runner refuses: {why}", f"mend the machine, or {OWN_RUNNER}")
        self.why = why


class SetupFault(Unavailable):
    """The device is not ready for any program, though it may be in a moment."""


class WorkerDied(Exception):
    """The device says that the process which ran the program has died, and how."""

    def __init__(self, how: str) -> None:
        super().__init__(how)
        # The protocol has only these words for it.
        self.over_memory = how.startswith("the process was stopped for using more than")
        self.killed = how.endswith("SIGKILL")


class WorkerTimedOut(Exception):
    """The device says that a request overran, and has killed the process."""


def runner_files(target: Target, needs: TargetNeeds, own_runner: Path | None) -> dict[str, Path]:
    """What goes to the target, by name. A vendor's runner takes along the shared libraries that lie beside it."""
    if own_runner:
        runner = own_runner.resolve()
        libraries = sorted(path for path in runner.parent.iterdir() if re.search(r"\.so(\.\d+)*$", path.name))
    else:
        runner, *libraries = build_runner(target.description.platform, needs.libraries)
    files = {path.name: path for path in (*libraries, *map(Path, needs.files))} | {RUNNER: runner}
    if missing := [str(path) for path in files.values() if not path.is_file()]:
        raise Unavailable(f"it needs files that do not exist: {', '.join(missing)}", "install them")
    return files


class Device:
    """A program's trouble is ProgramError, WorkerDied or WorkerTimedOut. That of the runner itself is Unavailable."""

    def __init__(self, connection: Connection, setup_faults: Mapping[str, str] | None = None) -> None:
        self.connection, self._setup_faults = connection, setup_faults or {}
        self.printed = ""  # by the worker, since the caller last cleared it
        self.threads: int | None = None  # None while there is no worker
        self._slots: dict[bytes, int] = {}  # the programs that the device keeps, the least recently used first

    def takes(self, feature: str) -> bool:
        return feature in self.connection.hello.get("takes", "").split()

    def start_worker(
        self, seconds: float, megabytes: int, threads: int = 1, trace: bool = False, cores: Sequence[int] = ()
    ) -> None:
        """A new process, which has run nothing. The limits hold for each later request."""
        if not self.connection.is_open:
            self._slots.clear()
            self.connection.open()
        if cores and not self.takes("cores"):  # It would ignore them.
            raise Unavailable("this build of the runner cannot pin", OWN_RUNNER)
        self._housekeeping(Kind.START, protocol.encode_start(seconds, megabytes, threads, trace, cores))
        self.threads = threads

    def load(self, program: Program) -> Runnable:
        def call(*inputs: Any) -> list[Any]:
            return protocol.decode_call(self._request(Kind.CALL, protocol.encode_inputs(inputs)), program, inputs)

        self._request(Kind.LOAD, self._encoded(program))
        return call

    def unload(self) -> None:
        self._request(Kind.UNLOAD)

    def etdump(self) -> bytes:
        """Of all that a worker has run, if it was started with `trace`."""
        return self._request(Kind.PROFILE).getvalue()

    def keep(self, program: Program) -> int:
        """Sends the program unless the device has it already. Gives its slot."""
        encoded = self._encoded(program)
        digest = hashlib.sha256(encoded).digest()
        slot = self._slots.pop(digest, None)
        if slot is None:
            full = len(self._slots) == _KEPT_PROGRAMS
            slot = self._slots.pop(next(iter(self._slots))) if full else len(self._slots)
            self._housekeeping(Kind.KEEP, struct.pack("<I", slot) + encoded)
        self._slots[digest] = slot
        return slot

    def has(self, program: Program) -> bool:
        return self.connection.is_open and hashlib.sha256(self._encoded(program)).digest() in self._slots

    def time_block(self, program: Program, calls: Sequence[Sequence[Any]], request: BlockRequest) -> Block:
        payload = protocol.encode_block(self.keep(program), calls, request, _MOST_SAMPLES)
        return protocol.decode_block(self._request(Kind.BLOCK, payload), program, calls)

    def close(self, lost: bool = False) -> None:
        self.threads = None
        self.connection.close(lost)

    def _encoded(self, program: Program) -> bytes:
        if program.format != FORMAT or PTE not in program.files:
            cause = f"the device runner takes a program of format {FORMAT!r} with a file {PTE}"
            raise Unavailable(cause, "let the adapter's lower() give one, or its target_needs() give None")
        if lacking := [_NEEDS[each] for each in protocol.needs_of(program) if not self.takes(each)]:
            remedy = f"{OWN_RUNNER}; docs/lookup/device-runner.md lists what it needs"
            raise Unavailable(f"this build of the runner does not take {' or '.join(lacking)}", remedy)
        return protocol.encode_program(program)

    def _housekeeping(self, kind: Kind, payload: bytes) -> None:
        """No program runs in such a request, so its trouble is no verdict and its output nobody's."""
        printed = self.printed
        try:
            self._request(kind, payload)
        except (ProgramError, WorkerDied, WorkerTimedOut) as error:
            said = " ".join(self.printed.removeprefix(printed).splitlines()[-2:])
            raise Unavailable(f"the runner fails with no program: {error} {said}".strip(), OWN_RUNNER) from error
        self.printed = printed

    def _request(self, kind: Kind, payload: bytes = b"") -> Fields:
        try:
            answer, content, printed = self.connection.request(kind, payload)
        except BaseException:
            # Its reply may still come, and must never be taken for that of a later request.
            self.close(lost=True)
            raise
        self.printed += printed
        if answer is Kind.RESULT:
            return Fields(content)
        text = content.decode(errors="replace")
        if answer in (Kind.DIED, Kind.TIMED_OUT):
            self.threads = None
        for pattern, remedy in self._setup_faults.items():
            if said := next((line for line in printed.splitlines() if re.search(pattern, line)), None):
                raise SetupFault(f"it is not set up for this backend: {said.strip()[:300]}", remedy)
        if answer in (Kind.DIED, Kind.TIMED_OUT):
            raise WorkerDied(text) if answer is Kind.DIED else WorkerTimedOut("it did not answer")
        if absent := re.search(r"Backend (\S+) is not registered", printed):
            remedy = f"name its library in the adapter's target_needs(), or {OWN_RUNNER}"
            raise Unavailable(f"the runner does not have the delegate {absent[1]}", remedy)
        if kind is Kind.LOAD and (absent := re.search(r".*(cannot open shared object file|dlopen failed).*", printed)):
            remedy = "name it among the files of the adapter's target_needs(), or install it on the target"
            raise Unavailable(f"a library is missing: {absent[0].strip()}", remedy)
        if answer is Kind.ERROR:
            raise ProgramError(text)
        raise SetupFault(f"the runner {text}", OTHER_CORES) if text.startswith("cannot pin") else Refused(text)
