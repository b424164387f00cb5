"""The fuser's settings, with Glow's names and defaults."""

import re
from collections.abc import Collection
from dataclasses import dataclass

GROUP_KIND = "glow::FusionGroup"


@dataclass(frozen=True)
class FuserSettings:
    min_fusion_group_size: int = 1  # smaller groups are dissolved; a size counts constants
    max_fusion_merge_size: int = 0  # two things merge only if their sizes add up to at most this; 0 is no limit
    fusion_start_index: int = -1  # nodes with a smaller index stay outside; -1 is off
    fusion_end_index: int = -1  # nodes with this index or more stay outside; -1 is off
    op_blocklist: Collection[str] = frozenset()  # these kinds stay outside, and rewrites that name them are off
    enable_remove_mutation: bool = True
    set_include_last_offsets: bool = True

    def __post_init__(self) -> None:
        for name, least in (
            ("min_fusion_group_size", 0),
            ("max_fusion_merge_size", 0),
            ("fusion_start_index", -1),
            ("fusion_end_index", -1),
        ):
            value = getattr(self, name)
            if not isinstance(value, int) or value < least:
                raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
        object.__setattr__(self, "op_blocklist", kind_set(self.op_blocklist, "op_blocklist"))

    def in_range(self, index: int) -> bool:
        return index >= self.fusion_start_index and not 0 <= self.fusion_end_index <= index


def kind_set(kinds: Collection[str], what: str) -> frozenset[str]:
    if isinstance(kinds, str):
        raise ValueError(f"{what} must be a collection of node kinds, not the one string {kinds!r}")
    result = frozenset(kinds)
    for kind in result:
        if not isinstance(kind, str) or not re.fullmatch(r"\w+::\w+", kind):
            raise ValueError(f"{what} has {kind!r}, which is not a node kind such as 'aten::add'")
    return result
