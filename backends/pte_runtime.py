"""Runs a program on the host, through ExecuTorch's Python bindings."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from executorch.exir._serialize._cord import Cord
from executorch.exir._serialize.data_serializer import DataPayload
from executorch.extension.flat_tensor.serialize.serialize import FlatTensorSerializer
from executorch.runtime import Runtime

from edge_cts.backends.base import Program
from edge_cts.backends.pte_files import PTE, Schedule, weights_of


class LoadedProgram:
    """A `Runnable`. With `trace`, it keeps an ETDump of its calls."""

    def __init__(self, program: Program, trace: bool = False) -> None:
        schedule = Schedule.of(program)
        self._steps = schedule.steps
        self._loaded: list[Any] = []  # the methods point into these
        self._methods = {}
        with _as_one_file(list(weights_of(program).values())) as weights:
            for name in schedule.methods:
                # The bindings give all methods of one loaded program the same planned memory.
                if not (self._loaded and schedule.shared_memory):
                    self._loaded.append(
                        Runtime.get().load_program(program.files[PTE], enable_etdump=trace, data_path=weights)
                    )
                self._methods[name] = self._loaded[-1].load_method(name)

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        outputs: list[Any] = []
        for step in self._steps:
            given = step.taken_from(inputs)
            outputs += step.outputs_among(self._methods[step.method].execute(given), given)  # the bindings copy them
        return outputs

    def etdump(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            dump = Path(folder, "etdump")
            self._loaded[0].write_etdump_result_to_file(str(dump), str(Path(folder, "values")))
            return dump.read_bytes()


@contextlib.contextmanager
def _as_one_file(weights: Sequence[bytes]) -> Iterator[str | None]:
    """The bindings take one .ptd, by its path, and keep it open. With no name, it cannot outlive a crash."""
    if not weights:
        yield None
        return
    with tempfile.TemporaryFile() as file:
        file.write(weights[0] if len(weights) == 1 else _merged(weights))
        file.flush()
        yield f"/dev/fd/{file.fileno()}"


def _merged(weights: Sequence[bytes]) -> bytes:
    serializer, buffers, entries = FlatTensorSerializer(), list[bytes](), {}
    for payload in (serializer.deserialize(Cord(each)) for each in weights):
        for key, entry in payload.named_data.items():
            entries[key] = dataclasses.replace(entry, buffer_index=len(buffers) + entry.buffer_index)
        buffers += payload.buffers
    return bytes(serializer.serialize(DataPayload(buffers, entries)))
