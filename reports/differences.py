"""Where two descriptions of a run differ."""

from collections.abc import Iterator
from typing import Any


def differing_values(one: Any, other: Any, *keys: str) -> Iterator[tuple[str, Any, Any]]:
    """For each: the keys that lead to it through nested dicts, with spaces between, and its two values."""
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            yield from differing_values(one.get(key), other.get(key), *keys, key)
    elif one != other:
        yield " ".join(keys), one, other
