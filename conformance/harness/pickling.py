"""Pickles what goes between processes. By itself, torch writes a whole checkpoint for each tensor."""

import copyreg
import io
import pickle
from typing import Any

import numpy as np
import numpy.typing as npt
import torch


def dumps(value: object) -> bytes:
    """For `pickle.loads`."""
    pickler = pickle.Pickler(stream := io.BytesIO(), pickle.DEFAULT_PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, torch.Tensor: _reduced}
    pickler.dump(value)
    return stream.getvalue()


def _reduced(tensor: torch.Tensor) -> Any:
    """A view keeps its place in its memory, and that memory all its bytes."""
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    if special or vars(tensor) or tensor.layout != torch.strided or not (tensor.is_cpu and _is_small(tensor)):
        return tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).clone().numpy()
    return _tensor, (memory, tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())


def _is_small(tensor: torch.Tensor) -> bool:
    """Beyond that, one more copy costs more than is saved."""
    return tensor.untyped_storage().nbytes() < 2**16


def _tensor(memory: npt.NDArray[np.uint8], dtype: torch.dtype, *place: Any) -> torch.Tensor:
    # The copy is aligned as torch's own memory is, which kernels may count on.
    return torch.empty(0, dtype=dtype).set_(torch.from_numpy(memory).clone().untyped_storage(), *place)
