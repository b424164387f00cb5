"""The vendor's package that the manual shows, installed in a folder, with a stand-in for its tool."""

import os
import re
import sys
import tomllib
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
# Board 7 is this machine, and any other is off.
_ACMECTL = """#!/bin/sh
[ "$2" = 7 ] || { echo "board $2 is off" >&2; exit 1; }
case $3 in shell) exec sh -c "$4" ;; put) exec ln -s "$4" "$5" ;; esac
"""


def install(folder, monkeypatch):
    for page in ("extending.md", "certification.md"):
        for block, name in re.findall(r"(?s)```\w+\n(# (\S+\.\w+)\n.*?)```", (DOCS / page).read_text(encoding="utf-8")):
            (folder / name).write_text(block, encoding="utf-8")
            monkeypatch.delitem(sys.modules, name.removesuffix(".py"), raising=False)
    groups = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"[{group}]\n{name} = {value}\n" for group in groups for name, value in groups[group].items()]
    (info := folder / "acme_sdk-2.1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-sdk\nVersion: 2.1\n")
    (info / "entry_points.txt").write_text("".join(lines))
    (folder / "acmectl").write_text(_ACMECTL)
    (folder / "acmectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(folder)
    return info
