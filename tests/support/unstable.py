"""XNNPACK with a library in its device runner that misbehaves on request."""

import os
from pathlib import Path

from edge_cts.backends.base import TargetNeeds
from edge_cts.backends.targets.building import is_native
from edge_cts.backends.xnnpack import XnnpackBackend


class Unstable(XnnpackBackend):
    fallback = None

    def target_needs(self, platform):
        needs, folder = super().target_needs(platform), Path(os.environ["UNSTABLE_FOLDER"])
        if not is_native(platform.architecture):
            return needs
        return TargetNeeds(
            [*needs.libraries, folder / "libfaults.so"], environment={"FAULT": str(folder / "the fault")}
        )
