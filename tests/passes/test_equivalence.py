import numpy as np
import pytest
import torch

from edge_cts.reference.judging.equivalence import Behaviour, compare

X = torch.from_numpy(np.random.default_rng(0).standard_normal((8, 16), np.float32))
TENTH = torch.tensor(0.1)


def status(before, after, x=X):
    def behaviour(function):
        module = type("Function", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
        return Behaviour(torch.export.export(module, (x.clone(),)), [[x]])

    return compare(behaviour(before), behaviour(after)).status


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param(lambda x: x.tan(), lambda x: x.sin() / x.cos(), "same", id="identity"),
        pytest.param(lambda x: x * 0.1 + 1, lambda x: x * TENTH + 1, "same", id="rounded_scalar"),
        pytest.param(lambda x: x.log(), lambda x: x.log2() * np.log(2), "same", id="nan_on_both_sides"),
        pytest.param(lambda x: x * 0.1, lambda x: x * 0.10001, "changed", id="a_ten_thousandth"),
        pytest.param(lambda x: x.sqrt(), lambda x: x.abs().sqrt(), "changed", id="nan_lost"),
        pytest.param(lambda x: x.sum(0), lambda x: x.sum(0, keepdim=True), "changed", id="shape"),
        pytest.param(lambda x: x.argmax(0), lambda x: x.argmax(0).int(), "changed", id="dtype"),
        pytest.param(lambda x: x.argmax(0), lambda x: x.argmin(0), "changed", id="integers"),
        pytest.param(lambda x: x.add_(1) * 2, lambda x: (x + 1) * 2, "changed", id="update_lost"),
        pytest.param(lambda x: x + torch.rand(16), lambda x: x + torch.rand(8, 16), "undetermined", id="random"),
    ],
)
def test_comparison(before, after, expected):
    assert status(before, after) == expected


def test_a_step_that_rounding_alone_crosses_proves_nothing():
    assert status(lambda x: (x * 0.1).ceil(), lambda x: (x * TENTH).ceil(), torch.full((4,), 10.0)) == "undetermined"
