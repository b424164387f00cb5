"""A patch that makes lowering torchao's operators cheaper, on the terms of `torch_speedups`."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

_KERNELS = torch.library.Library("torchao", "IMPL")


def give_affine_operators_their_shapes() -> None:
    """Each pass finds their shapes by running some thirty operators on fake tensors, slowly if a size is dynamic."""
    importlib.import_module("torchao.quantization")
    from torch._inductor.decomposition import decompositions

    rules: dict[str, Callable[..., Any]] = {
        "quantize_affine": _quantized,
        "dequantize_affine": _dequantized,
        "choose_qparams_affine": _chosen,
    }
    for name, rule in rules.items():
        kernel = functools.partial(_kernel, decompositions[getattr(torch.ops.torchao, name).default], rule)
        _KERNELS.impl(name, kernel, "CompositeImplicitAutograd", allow_override=True)


def _kernel(general: Callable[..., Any], rule: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    only_shapes = isinstance(x, FakeTensor) and get_proxy_mode() is None and not (kwargs or x.requires_grad)
    known = rule(x, *args) if only_shapes and x.is_contiguous() else None
    return general(x, *args, **kwargs) if known is None else known


def _quantized(x: Tensor, block: Any, scale: Any, zero_point: Any, dtype: torch.dtype, *limits: Any) -> Tensor | None:
    return torch.empty_like(x, dtype=dtype) if dtype == torch.int8 else None


def _dequantized(x: Tensor, *args: Any) -> Tensor | None:
    """Its eighth argument is another dtype than float32."""
    return torch.empty_like(x, dtype=torch.float32) if len(args) < 7 else None


def _chosen(x: Tensor, mapping: str, block: list[int], *args: Any) -> tuple[Tensor, Tensor] | None:
    for_each_token = isinstance(x.shape[-1], int) and x.shape[-1] > 1 and block == [*[1] * (x.dim() - 1), x.shape[-1]]
    if not for_each_token or args != (torch.int8, -128, 127, None, None, torch.int8):
        return None
    return x.new_empty(x.shape[:-1]), x.new_empty(x.shape[:-1], dtype=torch.int8)
