"""The half of test_qnn_reference.py that loads QNN, whose libraries stay out of pytest's own process."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import torch.nn.functional as F

from edge_cts.backends import qnn_reference
from edge_cts.backends.base import Unavailable
from edge_cts.backends.qnn import QnnBackend
from edge_cts.backends.qnn_capture import qualcomm
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.garbage import collect_seldom
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.conformance.operands import W, X, case
from edge_cts.reference.qnn.lowering import QnnOps

BACKEND = qnn_reference.QnnReferenceBackend()
# The real backend fails each of these.
HARD = (
    *("chain/linear+batch_norm", "conv2d/padding_4", "prelu/plain", "index_put/negative"),
    "div/shapes_2x3x4x5_with_2x1x4x1-second_constant-form_channels_last",
)
LAYER = case("layer", lambda x, k: F.conv2d(x, k).relu(), X(1, 3, 4, 5), W(4, 3, 2, 2))


def run(cases, precision):
    with patch.object(qnn_reference, "wrap_graph", wraps=qnn_reference.wrap_graph) as spy:
        lowered = pipeline.lower(cases, BACKEND, precision, 0)
    results = pipeline.execute(lowered, BACKEND)
    ops = (op for call in spy.call_args_list for op in call.args[0].ops)
    outcomes = {part.id: pipeline.conclude(lowered, part, results) for part in lowered.parts}
    return {
        "verdicts": {id: outcome.verdict for id, outcome in outcomes.items()},
        "errors": {id: outcome.metrics.get("max_error") for id, outcome in outcomes.items()},
        "layers": [[x.dtype.name for x in op.inputs] for op in ops if op.type == "Conv2d"],
    }


def refused_of_the_real_flow(layer, precision):
    """What the real partitioner takes, and the reference would not."""
    real, refused = QnnBackend(), []
    inspector = real.inspector().partitioner

    def listener(claims):
        refused.append(
            [node.name for node in claims.taken_despite(inspector.refusals(claims.partitioner, claims.program))]
        )

    with inspector.watching(real, precision, listener):
        pipeline.lower([layer], real, precision, 0)
    return refused


def gather():
    try:
        BACKEND.prepare()
    except Unavailable as error:
        return {"unavailable": str(error)}
    apply_speedups()
    catalogue = cases_in(CATALOGUE)
    with patch.object(qualcomm("builders.node_visitor").NodeVisitor, "__init__", side_effect=AssertionError):
        seen = {
            "hard": run([catalogue[id] for id in HARD], "fp16"),
            "int8": run([LAYER, catalogue["split/dim_0"], catalogue["conv_transpose3d/plain"]], "int8"),
        }
    with patch.object(qnn_reference, "with_quantization_kept", lambda graph: graph):
        seen["unsaturated"] = run([catalogue["split/dim_0"]], "int8")
    seen["refused"] = refused_of_the_real_flow(LAYER, "int8")
    with patch.object(QnnOps, "clamp", lambda self, x, low, high: x):
        return seen | {"faulty": run([LAYER], "fp16")}


if __name__ == "__main__":
    collect_seldom()
    Path(sys.argv[1]).write_text(json.dumps(gather()))
