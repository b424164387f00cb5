"""Whether a random operator's draws are distributed as PyTorch's, and are independent of each other.

Several samples are taken from each output: its values; the differences between calls; and those between elements that
are 1, 2, 4 and so on apart. No draw is used twice in a sample. Each sample's distribution function is held against that
of the same sample from eager PyTorch.

For n independent values, even of different distributions, the chance that theirs is anywhere more than d from its
expectation is at most 2e exp(-2 n d^2): the Dvoretzky-Kiefer-Wolfowitz inequality, in Bretagnolle's form. The limit
is the sum of that d for both sides, with FALSE_ALARMS shared among all samples and sides.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edge_cts.reference.judging.expected import Array, Results
from edge_cts.reference.judging.faults import Fault, FaultKind

FALSE_ALARMS = 1e-9  # the most, for one run of one case
REFERENCE_RUNS = 4
_CUTS = 256
_ROUNDING = 2.0**-10  # of the largest value. Many draws may be one number, which a backend rounds its own way.


@dataclass(frozen=True)
class _Reference:
    """The share of PyTorch's sample that is below each cut, and the share that is not above it."""

    cuts: Array
    below: Array
    up_to: Array
    size: int

    @classmethod
    def of(cls, sample: Array) -> "_Reference":
        ordered = np.sort(sample)
        cuts = np.unique(ordered[np.linspace(0, ordered.size - 1, _CUTS).astype(int)])
        below, up_to = (ordered.searchsorted(cuts, side) / ordered.size for side in ("left", "right"))
        return cls(cuts, below, up_to, ordered.size)

    def distance(self, sample: Array) -> float:
        ordered, slack = np.sort(sample), _ROUNDING * np.abs(self.cuts).max()
        too_many = ordered.searchsorted(self.cuts - slack, "left") / ordered.size - self.below
        too_few = self.up_to - ordered.searchsorted(self.cuts + slack, "right") / ordered.size
        return float(max(too_many.max(), too_few.max()))


@dataclass(frozen=True)
class Distribution:
    references: dict[tuple[int, str], _Reference]  # by the output's position and the sample's name

    @classmethod
    def of(cls, runs: Sequence[Results]) -> "Distribution":
        """From several runs of all the calls in eager PyTorch."""
        pooled: dict[tuple[int, str], list[Array]] = {}
        for results in runs:
            for key, sample in _samples(results, len(results[0])):
                pooled.setdefault(key, []).append(sample)
        return cls({key: _Reference.of(np.concatenate(samples)) for key, samples in pooled.items()})

    def faults(self, results: Results) -> list[Fault]:
        """The results must have the right shapes."""
        faults, chance = [], FALSE_ALARMS / (2 * max(len(self.references), 1))
        for (position, name), sample in _samples(results, len({position for position, _ in self.references})):
            reference = self.references[position, name]
            limit = _reach(sample.size, chance) + _reach(reference.size, chance)
            if (distance := reference.distance(sample)) > limit:
                found = f"the distribution of {name} is {distance:.3f} from PyTorch's, limit {limit:.3f}"
                faults.append(Fault(FaultKind.VALUES, f"output {position}: {found}", output=f"output {position}"))
        return faults


def _reach(size: int, chance: float) -> float:
    return math.sqrt(math.log(2 * math.e / chance) / (2 * size))


def _samples(results: Results, outputs: int) -> Iterator[tuple[tuple[int, str], Array]]:
    for position in range(outputs):
        calls = [call[position].array.astype(np.float64).ravel() for call in results]
        yield (position, "its values"), np.concatenate(calls)
        shortest = min(map(len, calls))
        pairs = [first[:shortest] - second[:shortest] for first, second in zip(calls[::2], calls[1::2], strict=False)]
        yield (position, "the differences between calls"), np.concatenate(pairs)
        for gap in (2**power for power in range(shortest.bit_length() - 1)):
            blocks = np.concatenate([call[: call.size - call.size % (2 * gap)] for call in calls]).reshape(-1, 2, gap)
            yield (position, f"the differences between elements {gap} apart"), (blocks[:, 0] - blocks[:, 1]).ravel()
