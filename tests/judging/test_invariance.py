"""An exact operator after an output, or large values beside it, never change a verdict."""

import pytest
import torch
import torch.nn.functional as F
from honest import HONEST
from hypothesis import given, settings
from hypothesis import strategies as st
from interpreting import Interpreting

from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.operands import W, X, case

# Each makes a [16, 24] result, and the operator that a fault is planted in.
BODIES = {
    "linear": (F.linear, [X(16, 300), W(24, 300)], "linear"),
    "tanh": (torch.tanh, [X(16, 24)], "tanh"),
    "softmax": (lambda x, w: F.linear(x, w).softmax(-1) - 0.03, [X(16, 20), W(24, 20)], "softmax"),
    "mean": (lambda x: x.abs().mean(-1), [X(16, 24, 200)], "mean"),
    "norm": (lambda x, w: F.layer_norm(F.gelu(F.linear(x, w)), [24]), [X(16, 20), W(24, 20)], "layer_norm"),
    "conv": (lambda x, w: F.conv2d(x, w, padding=1).view(16, 24), [X(1, 8, 4, 6), W(16, 8, 3, 3)], "conv2d"),
}
# None of these drops the elements that a fault is in, which no judge could make up for.
TAILS = {
    "doubled": lambda y, x: y * 2,
    "quartered": lambda y, x: y / -4,
    "negated": lambda y, x: -y,
    "abs": lambda y, x: y.abs(),
    "both halves": lambda y, x: torch.stack([y.relu(), (-y).relu()]),
    "flattened": lambda y, x: y.flatten(),
    "transposed": lambda y, x: y.transpose(0, -1),
    "flipped in place": lambda y, x: y.clone().neg_(),
    "padded with a mask": lambda y, x: F.pad(y, (0, 40), value=-1e4),
    "masked": lambda y, x: torch.stack([y, y]).masked_fill(torch.arange(2).view(2, *[1] * y.dim()) > 0, -1e4),
    "written to a cache": lambda y, x: y.new_zeros(3, *y.shape).index_put_((torch.tensor([1]),), y),
    "beside a constant": lambda y, x: torch.cat([y.flatten(), torch.full((2000,), 3e3, dtype=y.dtype)]),
    "beside pixels": lambda y, x: torch.cat([x.flatten().sigmoid() * 640, y.flatten()]),
}


def _one_row(y):
    y[..., 1, :] *= 1.25
    return y


FAULTS = {"scaled": lambda y: y * 1.04, "one row": _one_row, "zeros": torch.zeros_like}


def faulty(operator, fault):
    kernel = {f"op_{operator}": lambda self, op, arguments: FAULTS[fault](op(**arguments))}
    return type("Faulty", (Interpreting,), kernel)()


def verdicts(body, tails, precision, adapters):
    function, operands, _ = BODIES[body]

    def model(x, *weights):
        y = function(x, *weights)
        for tail in tails:
            y = TAILS[tail](y, x)
        return y

    # The id is the same whatever follows, and so is the data.
    lowered = pipeline.lower([case(body, model, *operands)], HONEST[0](), precision, seed=0)
    return [pipeline.conclude(lowered, lowered.parts[0], pipeline.execute(lowered, each)).verdict for each in adapters]


@pytest.mark.parametrize("body", BODIES)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(
    tails=st.lists(st.sampled_from(list(TAILS)), max_size=3),
    precision=st.sampled_from(["fp32", "fp16"]),
    honest=st.sampled_from(HONEST),
    fault=st.sampled_from(list(FAULTS)),
)
def test_what_follows_an_output_exactly_never_changes_its_verdict(body, tails, precision, honest, fault):
    adapters = [honest(), faulty(BODIES[body][2], fault)]
    assert verdicts(body, tails, precision, adapters) == ["pass", "wrong-result"]
