"""How a backend is entitled to compute at a precision."""

from dataclasses import dataclass

import torch

from edge_cts.reference.precision import Allowance, Precision


def float_type(precision: Precision) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, precision.dtype)
    return dtype


def unit_roundoff(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2


@dataclass(frozen=True)
class Arithmetic:
    working: torch.dtype = torch.float32
    allowances: frozenset[Allowance] = frozenset()
    keeps_float64: bool = False  # every other precision asks for less than the model declares

    @classmethod
    def at(cls, precision: Precision, allowances: frozenset[Allowance]) -> "Arithmetic":
        narrow = precision.quantized and Allowance.FP16_FLOATS in allowances
        return cls(torch.float16 if narrow else float_type(precision), allowances, precision.keeps_float32)

    def storage(self, declared: torch.dtype) -> torch.dtype:
        """The format in which a value of the declared dtype may be held: the coarser of the two."""
        if declared == torch.float64 and self.keeps_float64:
            return declared
        return max(declared, self.working, key=unit_roundoff)

    def accumulator(self, storage: torch.dtype) -> torch.dtype:
        narrow = storage == torch.float16 and Allowance.FP16_ACCUMULATION in self.allowances
        return storage if narrow or storage == torch.float64 else torch.float32

    def underflow(self, storage: torch.dtype) -> float:
        """The absolute error that a result near zero may have."""
        info = torch.finfo(storage)
        return info.smallest_normal * (1 if Allowance.FLUSH_SUBNORMALS in self.allowances else info.eps)

    def rounded(self, tensor: torch.Tensor) -> torch.Tensor:
        """The nearest values that the backend can hold, in the tensor's own dtype."""
        if not tensor.is_floating_point():
            return tensor.clone()
        storage = self.storage(tensor.dtype)
        held = tensor.to(storage).to(tensor.dtype, copy=True)
        if Allowance.FLUSH_SUBNORMALS in self.allowances:
            held.mul_(held.abs() >= torch.finfo(storage).smallest_normal)
        return held
