"""A text file, as running text or as a sample on each line."""

from collections.abc import Callable, Iterator
from pathlib import Path

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.data.preprocessing import Items, preprocessed
from edge_cts.conformance.task import Call, Sample


def lines_of(path: Path) -> Iterator[str]:
    no_text = UsageError(f"{path}: it is not text in UTF-8; --data takes that, a folder of images or an .npz")
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in file:
                if "\0" in line:
                    raise no_text
                yield line
    except UnicodeDecodeError as error:
        raise no_text from error
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error


def read_lines(path: Path, preprocess: Callable[[str], Call]) -> Items:
    def numbered() -> Iterator[tuple[int, str]]:
        return ((number, line.strip()) for number, line in enumerate(lines_of(path), 1) if line.strip())

    def read(wanted: Callable[[int], bool]) -> Iterator[Sample]:
        for number, line in (each for position, each in enumerate(numbered()) if wanted(position)):
            where = f"{path}, line {number}"
            yield Sample([preprocessed(preprocess, line, where)], None, where)

    return Items(sum(1 for _ in numbered()), read)
