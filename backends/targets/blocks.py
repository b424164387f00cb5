"""A block is what one fresh process measures of one program, on the host or on a device. Times are in seconds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from edge_cts.reference.judging.expected import Results, Value


@dataclass(frozen=True)
class BlockRequest:
    threads: int
    timed: Sequence[int]  # the calls whose times count
    warmup_seconds: float
    seconds: float
    reload: bool = False  # the model has state, so each pass over the calls starts from a new load
    updates_inputs: bool = False
    cores: Sequence[int] = ()  # none, if it may run on any


@dataclass(frozen=True)
class Scheduling:
    seconds: float = 0.0
    waited: float = 0.0  # the seconds in which the process could have run, and had no core
    slices: int = 0  # how often it was put on a core

    def since(self, start: "Scheduling") -> "Scheduling":
        return Scheduling(self.seconds - start.seconds, self.waited - start.waited, self.slices - start.slices)

    @property
    def waiting_share(self) -> float:
        return min(self.waited / self.seconds, 0.99) if self.seconds else 0.0


@dataclass(frozen=True)
class Block:
    load: float
    first_call: float
    samples: list[float]
    control: list[float]  # times of a fixed loop, taken between the samples
    control_name: str
    scheduling: Scheduling
    peak_bytes: int | None
    results: Results = field(default_factory=list)  # of the first pass over the calls
    differing: list[tuple[int, list[Value]]] = field(default_factory=list)  # later calls that gave something else

    def results_to_judge(self) -> Iterator[Results]:
        yield self.results
        for call, values in self.differing:
            yield [values if index == call else first for index, first in enumerate(self.results)]
