import inspect

import pytest
import torch
from torchao.quantization.pt2e.observer import HistogramObserver


@pytest.mark.parametrize("count", [300, 1000, 100_000, 3_000_000])
def test_an_observer_chooses_the_same_range(count):
    """At 100,000 values, each step of the search ties with a count to within a rounding."""
    patched = HistogramObserver._non_linear_param_search
    if patched.__module__ == HistogramObserver.__module__:
        pytest.skip("the speedups are off")
    general = inspect.getclosurevars(patched).nonlocals["search"]
    for seed in range(3):
        observer = HistogramObserver()
        observer(torch.randn(count, generator=torch.Generator().manual_seed(seed)) ** (seed + 1))
        assert patched(observer) == general(observer)
