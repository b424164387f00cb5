"""XNNPACK, each call of which takes longer by the factor in the file that SLOWDOWN_FILE names."""

import os
import time
from pathlib import Path

from edge_cts.backends.xnnpack import XnnpackBackend


class Slowed(XnnpackBackend):
    def load(self, program):
        run, factor = super().load(program), float(Path(os.environ["SLOWDOWN_FILE"]).read_text())

        def call(*inputs):
            start = time.perf_counter()
            outputs = run(*inputs)
            end = start + factor * (time.perf_counter() - start)
            while time.perf_counter() < end:
                pass
            return outputs

        return call
