"""An adapter that hands out real programs which were lowered earlier, so that a whole run needs no executorch."""

import hashlib
import os
import pickle
from pathlib import Path

from edge_cts.backends.base import Allowance, Backend, TargetNeeds


def path_for(folder, inputs):
    return folder / hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in inputs)).hexdigest()


def with_faults(needs):
    """With the library of tests/targets/conftest.py, which misbehaves on request."""
    folder = Path(os.environ["UNSTABLE_FOLDER"])
    return TargetNeeds(
        [*needs.libraries, folder / "libfaults.so"],
        environment={"FAULT": str(folder / "the fault")},
        setup_faults={r"no accelerator, error \d+": "plug it in"},
    )


class Stored(Backend):
    """The file `lowered` gets a line for each call of `lower`."""

    allowances = frozenset({Allowance.FP16_ACCUMULATION})
    packs = True

    def lower(self, module, inputs, dynamic_shapes, precision):
        path = path_for(Path(os.environ["STORED_PROGRAMS"]), inputs)
        program = pickle.loads(path.read_bytes())
        with path.with_name("lowered").open("a") as log:
            log.write(f"{path.name}\n")
        return program

    def load(self, program):
        raise NotImplementedError("it runs on targets only")

    def target_needs(self, platform):
        return TargetNeeds(["executorch_backend_xnnpack"])


class Fragile(Stored):
    def target_needs(self, platform):
        return with_faults(super().target_needs(platform))


class ForgetsItsLibrary(Stored):
    def target_needs(self, platform):
        return TargetNeeds()


class HostOnly(Stored):
    def target_needs(self, platform):
        return None
