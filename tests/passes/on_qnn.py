"""What the tests need from QNN, gathered in one process: its libraries stay out of pytest's own."""

import json
import sys
from pathlib import Path
from unittest import mock

from checks import checks, outcome
from pass_faults import CLIP, CONV, culprit, drop_the_last, lower_the_bound, nodes_of, with_fault

from edge_cts.backends.base import Unavailable
from edge_cts.backends.qnn import QnnBackend
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.conformance.diagnosis.passes import installed_passes, trace_passes
from edge_cts.conformance.harness.garbage import collect_seldom


def shrink_the_scale(module):
    (node,) = nodes_of(module, "relu")
    node.meta["quant_attrs"]["scale"] /= 2


def chips_asked_for(label, soc):
    """By one check, on an adapter with that option."""
    from executorch.backends.qualcomm.utils import utils

    (check,) = [each for each in checks("transforms") if each.label == label]
    real = utils.generate_qnn_executorch_compiler_spec
    with mock.patch.object(utils, real.__name__, side_effect=real) as spy:
        verdict = outcome(check, QnnBackend({"soc": soc})).verdict
    return [verdict, *(call.kwargs["soc_model"].name for call in spy.call_args_list)]


def gather():
    try:
        QnnBackend().prepare()
    except Unavailable as error:
        return {"unavailable": str(error)}
    from executorch.backends.qualcomm import _passes

    apply_speedups()
    faults = {
        "DecomposeSilu": (CLIP, "int8", lower_the_bound),
        "DecomposeRoll": (CLIP, "fp16", lower_the_bound),
        "I64toI32": (CLIP, "fp16", lower_the_bound),
        "InsertIOQDQ": (CLIP, "fp16", lower_the_bound),
        "AnnotateQuantAttrs": (CONV, "int8", shrink_the_scale),
        "FuseConsecutiveTranspose": (CONV, "fp16", drop_the_last("permute_copy")),
    }
    return {
        "culprits": {
            name: culprit(case, with_fault(QnnBackend, getattr(_passes, name), spoil), precision)
            for name, (case, precision, spoil) in faults.items()
        },
        "cleared": trace_passes(CONV, QnnBackend(), "int8", 0).cleared,
        "chips": chips_asked_for("qnn-DecomposeRoll-passes/transforms/decompose_roll/flat", "SM8550"),
        "passes": installed_passes(QnnBackend(), "qnn"),
        "builders": [builder.op for builder in QnnBackend().inspector().builders.installed()],
    }


collect_seldom()
Path(sys.argv[1]).write_text(json.dumps(gather()))
