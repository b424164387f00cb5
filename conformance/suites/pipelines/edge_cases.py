"""Cases for the passes that take an exported program to ExecuTorch's edge dialect, and for torchao's."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.operands import Dynamic, State, W, X
from edge_cts.conformance.suites.pipelines.spec import Pass, PassCase

_pass = partial(Pass, "edge", at="fp32")
_ROWS = Dynamic("rows", (3, 5, 2))
_TRANSPOSED = torch.arange(12.0).reshape(4, 3).t()


def _requantized(x: Tensor, scale: float) -> Tensor:
    ops, limits = torch.ops.quantized_decomposed, (0, -128, 127, torch.int8)
    for each in (0.05, scale):
        x = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, each, *limits), each, *limits)
    return x


def cases() -> Iterator[PassCase]:
    p = _pass("DuplicateDQPass", at="int8")
    yield p.fires("two_readers", lambda x, y: ((z := x + y) * x, z + y), X(3, 4), X(3, 4))
    yield p.outside("one_reader", torch.add, X(3, 4), X(3, 4))

    p = _pass("PortNodeMetaForQDQ", at="int8")
    yield p.fires("quantized", torch.add, X(3, 4), X(3, 4))
    yield p.outside("left_in_float", torch.sin, X(3, 4))

    p = _pass("remove_unused_parameters_pass")
    yield p.fires("unused", lambda x, unused, w: x * w, X(3, 4), W(4), W(4))
    yield p.outside("unused_buffer", lambda x, unused, w: x * w, X(3, 4), State(4), W(4))

    p = _pass("RemoveNonCoreAtenOpGraphAssertsPass")
    yield p.fires("cast", lambda x: x.to(torch.int32), X(3, 4).normal(0, 9))
    yield p.outside("no_assertion", torch.trunc, X(3, 4).normal(0, 9))

    p = _pass("ReplaceViewOpsWithViewCopyOpsPass")
    yield p.fires("views", lambda x: x.permute(1, 0)[1:].unsqueeze(0).expand(2, 3, 3), X(3, 4))
    yield p.outside("flip", torch.flip, X(3, 4), [0])

    p = _pass("ReplaceSymSizeOpPass")
    yield p.fires("size", lambda x: x.reshape(x.shape[0] * 2, 2), X(_ROWS, 4), flow="alone")
    yield p.outside("with_an_overload", lambda x: x.reshape(x.shape[0] * 2, 2), X(_ROWS, 4))

    p = _pass("NormalizeTransposePass")
    yield p.fires("t", torch.t, X(3, 4), flow="alone")
    yield p.outside("transpose", torch.transpose, X(3, 4), 0, 1, flow="alone")

    p = _pass("ReplaceBrokenOpsWithFunctionalOpsPass")
    yield p.fires("views", lambda x: x.permute(1, 0)[1:], X(3, 4), flow="alone")
    yield p.outside("copying_view", torch.permute_copy, X(3, 4), (1, 0), flow="alone")

    p = _pass("ScalarToTensorPass")
    yield p.fires("float", lambda x: x * 0.1 + 3, X(3, 4), at="fp32 fp16")
    yield p.fires("integer", lambda x: x * 3, X(3, 4).integers(-9, 9, torch.int32))
    yield p.outside("scalar_argument", torch.clamp, X(3, 4), -0.5, 0.5)

    p = _pass("SymToTensorPass")
    yield p.fires("size_as_operand", lambda x: x * x.shape[0], X(_ROWS, 4))
    yield p.outside("size_as_shape", lambda x: x.reshape(x.shape[0], 2, 2), X(_ROWS, 4))

    p = _pass("RemoveNoopPass")
    yield p.fires("whole_slice", lambda x: torch.slice_copy(x, 1, 0, 4) + 1, X(3, 4))
    yield p.outside("all_but_one", lambda x: torch.slice_copy(x, 1, 0, 3) + 1, X(3, 4))

    p = _pass("PruneEmptyTensorsPass")
    yield p.fires("empty_operand", lambda *xs: torch.cat(xs), X(2, 4), X(0, 4), X(3, 4))
    yield p.outside("one_row", lambda *xs: torch.cat(xs), X(2, 4), X(1, 4), X(3, 4))

    p = _pass("RemoveToCopyPass")
    yield p.fires("same_dtype", lambda x: x.to(torch.float32, copy=True) + 1, X(3, 4))
    yield p.outside("through_half", lambda x: x.half().float(), X(3, 4))

    p = _pass("FoldRedundantDequantizeQuantizePass")
    yield p.fires("same_scale", _requantized, X(3, 4), 0.05)
    yield p.outside("other_scale", _requantized, X(3, 4), 0.08)

    p = _pass("RemoveMixedTypeOperators")
    yield p.fires("integer_and_float", torch.add, X(3, 4).integers(-9, 9), X(3, 4))
    yield p.fires("integer_division", torch.div, X(3, 4).integers(-9, 9), X(3, 4).integers(1, 9))
    yield p.outside("maximum", torch.maximum, X(3, 4).integers(-2, 2), X(3, 4))

    p = _pass("OpReplacePass")
    yield p.fires("operators", lambda x, w: F.linear(x, w).relu(), X(3, 4), W(5, 4))
    yield p.outside("no_operator", lambda x: x, X(3, 4))

    p = _pass("MemoryFormatOpsPass")
    yield p.fires("channels_last", lambda x: x.to(memory_format=torch.channels_last) + 1, X(2, 3, 4, 5))
    yield p.fires("cast", lambda x: x.to(torch.int32), X(3, 4).normal(0, 9))
    yield p.outside("permute", torch.permute, X(2, 3, 4, 5), (0, 2, 3, 1))

    p = _pass("lift_constant_tensor_pass")
    yield p.fires("scalars", lambda x: x * 0.1 + 3, X(3, 4))
    yield p.outside("weight", torch.mul, X(3, 4), W(4))

    p = _pass("convert_constant_dim_order_pass")
    yield p.fires("transposed", lambda x: x + _TRANSPOSED, X(3, 4))
    yield p.outside("channels_last", torch.add, X(2, 3, 4, 5), State(2, 3, 4, 5).channels_last())

    p = _pass("dead_code_elimination_pass")
    yield p.fires("unused_result", lambda x: (x.exp(), x.sin())[1], X(3, 4), flow="alone")
    yield p.outside("unused_update", lambda x, total: (total.add_(x), x.sin())[1], X(3, 4), State(3, 4))

    p = _pass("DebugHandleGeneratorPass")
    yield p.fires("operators", lambda x, w: F.linear(x, w).relu(), X(3, 4), W(5, 4))
    yield p.outside("no_operator", lambda x: x, X(3, 4))
