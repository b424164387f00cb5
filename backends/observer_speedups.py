"""A patch that makes calibration cheaper, on the terms of `torch_speedups`."""

from typing import Any
from unittest.mock import patch

import torch


def search_histograms_in_numpy() -> None:
    """To choose a range, an observer compares single elements of a running sum, up to 200,000 times on a small tensor.

    NumPy also compares a float32 with a Python number in float32, and does it fifty times as fast.
    """
    from torchao.quantization.pt2e.observer import HistogramObserver

    search, cumsum = HistogramObserver._non_linear_param_search, torch.cumsum

    def non_linear_param_search(observer: Any) -> Any:
        if observer.histogram.dtype is not torch.float32 or not observer.histogram.is_cpu:
            return search(observer)
        with patch.object(torch, "cumsum", lambda histogram, dim: cumsum(histogram, dim).numpy()):
            return search(observer)

    HistogramObserver._non_linear_param_search = non_linear_param_search
