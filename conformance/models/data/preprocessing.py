"""What a reader of models knows of turning files into that model's inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.task import Call, Metric, OwnMetric, Sample


@dataclass(frozen=True)
class Preprocessing:
    image: Callable[[Any], Call] | None = None  # of one upright RGB image of Pillow's, with a batch of one
    text: Callable[[str], Call] | None = None  # of one line
    running_text: Callable[[Iterable[str]], Iterable[Sample]] | None = None  # of all lines, for a decoder
    classes: Mapping[str, int] | None = None  # by the name of a subfolder
    metric: Metric | OwnMetric | None = None


@dataclass(frozen=True)
class Items:
    """What a file or folder holds, each item as a sample of one call."""

    count: int
    read: Callable[[Callable[[int], bool]], Iterator[Sample]]  # those whose position is wanted


def preprocessed(preprocess: Callable[[Any], Call], item: Any, where: str) -> Call:
    try:
        return preprocess(item)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{where}: preprocessing it raised {first_line(error)}") from error
