"""A folder of images, labelled by its subfolders."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.models.data.preprocessing import Items, preprocessed
from edge_cts.conformance.task import Call, Sample

# What lies beside images. Any other file must be one, so that none is left out for its suffix.
_NO_IMAGES = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".db", ".ini"}
_NO_DATA = {"__MACOSX", "LICENSE", "README", "Icon\r"}


def image_files(folder: Path) -> list[Path]:
    try:
        entries = sorted(each for each in folder.iterdir() if each.name[0] != "." and each.name not in _NO_DATA)
        found = [image_files(each) if each.is_dir() else [each] for each in entries]
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from error
    return [path for paths in found for path in paths if path.suffix.lower() not in _NO_IMAGES]


def read_images(
    folder: Path, preprocess: Callable[[Any], Call], classes: Mapping[str, int] | None, labelled: bool
) -> Items:
    files = image_files(folder)
    labels = _labels(folder, files, classes) if labelled else {}

    def read(wanted: Callable[[int], bool]) -> Iterator[Sample]:
        for path in (path for position, path in enumerate(files) if wanted(position)):
            call = preprocessed(preprocess, _image(path), str(path))
            yield Sample([call], labels.get(path.relative_to(folder).parts[0]), str(path))

    return Items(len(files), read)


def _labels(folder: Path, files: list[Path], classes: Mapping[str, int] | None) -> Mapping[str, int]:
    names = sorted({path.relative_to(folder).parts[0] for path in files if path.parent != folder})
    if names and (loose := next((path for path in files if path.parent == folder), None)):
        raise UsageError(f"{loose}: it is in no subfolder, so it has no label, and the other images have")
    if classes is None and not all(name.isdecimal() for name in names):
        return {name: index for index, name in enumerate(names)}
    return {name: _index(folder / name, classes or {}) for name in names}


def _index(subfolder: Path, classes: Mapping[str, int]) -> int:
    def plain(name: str) -> str:
        return name.strip().casefold().replace("_", " ")

    if (name := subfolder.name) in classes:
        return int(classes[name])
    # ImageNet's classes have several names, as in "tabby, tabby cat".
    found = {index for known, index in classes.items() if plain(name) in map(plain, (known, *known.split(",")))}
    if len(found) == 1 or (not found and name.isdecimal()):
        return int(found.pop() if found else name)
    problem = "several classes have" if found else f"no class (such as {next(iter(classes), '')!r}) has"
    raise UsageError(f"{subfolder}: {problem} this name; name the subfolder after its class, or that class's index")


def _image(path: Path) -> Any:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
        # Pillow would clip 16 bits to white.
        narrow = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I;16") else image
        return narrow.convert("RGB")
    except Exception as error:
        raise UsageError(f"{path}: it cannot be read as an image: {first_line(error)}") from error
