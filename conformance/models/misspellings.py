"""Finds a name in a model file that was meant for the suite, and that nothing would read."""

import ast
import difflib
from collections.abc import Collection

from edge_cts.conformance.models.recipes import KEYS

_NAMES = (
    *("later_inputs", "dynamic_shapes", "export_recipe", "calibration_inputs", "evaluation_data"),
    *("OTHER_INPUTS", "EXPORT_SETTINGS", "MAX_LOSS"),
)
_WITH_DATA = "preprocess", "metric", "METRIC", "HIGHER_IS_BETTER", "CLASSES"  # too common to be suspect without
_CLOSE = 0.85


def misspelling(source: bytes, defined: Collection[str], has_data: bool) -> str:
    """What is wrong, if anything. A name that the file uses itself, or that starts with _, is its own."""
    tree = ast.parse(source)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    known = [*_NAMES, *(_WITH_DATA if has_data else ())]
    missing = {name.lower(): name for name in reversed(known) if name not in defined}
    for name in _top_level_names(tree):
        if name in used or name in known or name.startswith("_"):
            continue
        if close := difflib.get_close_matches(name.lower(), missing, n=1, cutoff=_CLOSE):
            return f"nothing reads {name}; name it {missing[close[0]]}, or _{name} if it is your own"
        # A library's quantize() may well be unused in its own file.
        if name.lower() in KEYS.keys() - {"quantize"}:
            return f'nothing reads {name}; let export_recipe() return {{"{name.lower()}": ...}}, or name it _{name}'
    return ""


def _top_level_names(tree: ast.Module) -> list[str]:
    names = []
    for statement in tree.body:
        match statement:
            case ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                names.append(name)
    return names
