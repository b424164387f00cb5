"""Glow's graph fuser, without its defects. docs/lookup/glow.md describes it."""

from edge_cts.reference.glow.fuser import SUPPORTED_KINDS, fuse, verify_groups
from edge_cts.reference.glow.listing import inventory, list_nodes
from edge_cts.reference.glow.placeholders import unfuse
from edge_cts.reference.glow.settings import GROUP_KIND, FuserSettings

__all__ = [
    "GROUP_KIND",
    "SUPPORTED_KINDS",
    "FuserSettings",
    "fuse",
    "inventory",
    "list_nodes",
    "unfuse",
    "verify_groups",
]
