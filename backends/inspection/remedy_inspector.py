"""The part of an inspector that knows the ways round a fault, as lines for the user's export script.

A remedy is tried by running its very lines, so what is printed cannot differ from what was seen to pass.
"""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, ClassVar
from unittest.mock import patch


@dataclass(frozen=True)
class Candidate:
    """A node that the partitioner has taken, or was looking at when it failed."""

    name: str
    op: str  # in ATen, such as aten.clone.default
    target: str  # as the partitioner knows that operator


class RemedyInspector(ABC):
    """Lines work on `partitioners`, which is the list that the script lowers with, or on its ExportRecipe `recipe`."""

    reference_backend: ClassVar[str]  # the name of the backend that is made of this one's references

    @abstractmethod
    def by_reference(self, backend: Any, precision: str) -> str:
        """Lines that lower with the reference backend's partitioner."""

    @abstractmethod
    def leaving_out(self, backend: Any, precision: str, nodes: Sequence[Candidate], whole_operators: bool) -> str:
        """Lines that keep the real partitioner from these nodes, or from all nodes of their operators."""

    @contextlib.contextmanager
    def following(self, script: str, backend: Any, precision: str) -> Iterator[None]:
        """Meanwhile `backend.lower` does what an export script with these lines does."""
        recipe = backend.recipe
        own = _copies(backend.partitioners(precision))
        if recipe.export_recipe:
            lowering = replace(recipe.export_recipe.lowering_recipe, partitioners=own)
            names = run(script, recipe=replace(recipe.export_recipe, lowering_recipe=lowering))
            recipe = replace(recipe, export_recipe=names["recipe"])
            partitioners = lowering.partitioners
        else:
            partitioners = run(script, partitioners=own)["partitioners"]
        # The user's own partitioners were checked when the model first failed.
        with patch.multiple(
            backend, recipe=recipe, partitioners=lambda _: partitioners, check_partitioner=lambda *_: None
        ):
            yield


def run(script: str, **names: Any) -> dict[str, Any]:
    """Gives the names that it leaves."""
    exec(script, names)
    return names


def list_of_partitioners(backend: Any) -> str:
    """As the lines name it."""
    return "recipe.lowering_recipe.partitioners" if backend.recipe.export_recipe else "partitioners"


def where_they_go(backend: Any) -> str:
    if backend.recipe.export_recipe:
        return "# Before you export with your ExportRecipe, `recipe`:"
    return "# Before to_edge_transform_and_lower(..., partitioner=partitioners):"


def as_set(texts: Collection[str]) -> str:
    return "{" + ", ".join(map(repr, sorted(texts))) + "}"


def _copies(partitioners: Sequence[Any]) -> list[Any]:
    """The lines change them. A read-only mapping cannot be copied, and need not be."""
    fixed = (value for each in partitioners for value in vars(each).values() if isinstance(value, MappingProxyType))
    return copy.deepcopy(list(partitioners), {id(value): value for value in fixed})
