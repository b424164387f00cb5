"""Tools for `PassInspector.spell_out`."""

import importlib.resources
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.fx import Node

__all__ = ["add_after", "add_before", "follow_with"]

# On each node that was added to spell out metadata: its purpose, such as "activation" or "layout".
SPELLS_OUT = "edge_cts_spells_out"
# True on each of the graph's own nodes whose result the backend holds with its channels last.
CHANNELS_LAST = "edge_cts_channels_last"


def add_after(anchor: Node, purpose: str, op: Callable[..., Any], *args: Any) -> Node:
    with anchor.graph.inserting_after(anchor):
        node = anchor.graph.call_function(op, args)
    node.meta[SPELLS_OUT] = purpose
    return node


def add_before(anchor: Node, purpose: str, op: Callable[..., Any], *args: Any) -> Node:
    return add_after(anchor.prev, purpose, op, *args)


def follow_with(node: Node, purpose: str, op: Callable[..., Any], *args: Any) -> Node:
    """Make everything that reads a node read `op(node, *args)`."""
    readers = list(node.users)
    added = add_after(node, purpose, op, node, *args)
    for reader in readers:
        reader.replace_input_with(node, added)
    return added


def rank(node: object) -> int | None:
    """None for what is not one tensor."""
    if isinstance(node, Node) and SPELLS_OUT in node.meta:
        return rank(node.args[0])
    value = node.meta.get("val") if isinstance(node, Node) and not is_tuple(node) else None
    return value.dim() if isinstance(value, torch.Tensor) else None


def is_tuple(node: Node) -> bool:
    """Not by `meta["val"]`: some builders overwrite a tuple's with that of its first element."""
    return any(reader.target is operator.getitem for reader in node.users)


def is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def builder_mentions(package: str, node: Node, word: str) -> bool | None:
    """Whether the source of the builder for a node's operator holds a word; None if there is no builder.

    Metadata means something only to the builders that read it, and which those are changes between releases.
    """
    sources = [source for source in _builder_sources(package) if f'"{node.target}"' in source]
    return any(word in source for source in sources) if sources else None


@cache
def _builder_sources(package: str) -> list[str]:
    # By path, since importing a backend's package may have effects.
    folder = importlib.resources.files("executorch.exir").joinpath("..", *package.split("."))
    files = [file for file in folder.iterdir() if file.name.startswith("op_") and file.name.endswith(".py")]
    return [file.read_text(encoding="utf-8") for file in files]
