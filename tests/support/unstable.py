"""XNNPACK with a library in its device runner that misbehaves on request."""

from stored import with_faults

from edge_cts.backends.targets.building import is_native
from edge_cts.backends.xnnpack import XnnpackBackend


class Unstable(XnnpackBackend):
    fallback = None

    def target_needs(self, platform):
        needs = super().target_needs(platform)
        if not is_native(platform.architecture):
            return needs
        return with_faults(needs)
