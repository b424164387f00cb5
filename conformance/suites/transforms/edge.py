"""The passes that take an exported program to ExecuTorch's edge dialect, and torchao's."""

import torch
from torch import Tensor
from torch.nn import functional as F

from edge_cts.conformance.operands import Dynamic, State, W, X, case
from edge_cts.conformance.suites.transforms.rows import Noted, Pass, Table
from edge_cts.conformance.suites.transforms.shared import qdq

ROWS = Dynamic("rows", (3, 5, 2))
_TRANSPOSED = torch.arange(12.0).reshape(4, 3).t()


def _requantized(x: Tensor, scale: float) -> Tensor:
    return qdq(qdq(x, 0.05, 0), scale, 0)


PASSES: Table = {
    Pass("DuplicateDQPass", at="int8"): [
        case("fires/two_readers", lambda x, y: ((z := x + y) * x, z + y), X(3, 4), X(3, 4)),
        case("outside/one_reader", torch.add, X(3, 4), X(3, 4)),
    ],
    Pass("PortNodeMetaForQDQ", at="int8"): [
        case("fires/quantized", torch.add, X(3, 4), X(3, 4)),
        case("outside/left_in_float", torch.sin, X(3, 4)),
    ],
    Pass("remove_unused_parameters_pass"): [
        case("fires/unused", lambda x, unused, w: x * w, X(3, 4), W(4), W(4)),
        case("outside/unused_buffer", lambda x, unused, w: x * w, X(3, 4), State(4), W(4)),
    ],
    Pass("RemoveNonCoreAtenOpGraphAssertsPass"): [
        case("fires/cast", lambda x: x.to(torch.int32), X(3, 4).normal(0, 9)),
        case("outside/no_assertion", torch.trunc, X(3, 4).normal(0, 9)),
    ],
    Pass("ReplaceViewOpsWithViewCopyOpsPass"): [
        case("fires/views", lambda x: x.permute(1, 0)[1:].unsqueeze(0).expand(2, 3, 3), X(3, 4)),
        case("outside/flip", torch.flip, X(3, 4), [0]),
    ],
    Pass("ReplaceSymSizeOpPass"): [
        Noted(case("fires/size", lambda x: x.reshape(x.shape[0] * 2, 2), X(ROWS, 4)), flow="alone"),
        case("outside/with_an_overload", lambda x: x.reshape(x.shape[0] * 2, 2), X(ROWS, 4)),
    ],
    Pass("NormalizeTransposePass"): [
        Noted(case("fires/t", torch.t, X(3, 4)), flow="alone"),
        Noted(case("outside/transpose", torch.transpose, X(3, 4), 0, 1), flow="alone"),
    ],
    Pass("ReplaceBrokenOpsWithFunctionalOpsPass"): [
        Noted(case("fires/views", lambda x: x.permute(1, 0)[1:], X(3, 4)), flow="alone"),
        Noted(case("outside/copying_view", torch.permute_copy, X(3, 4), (1, 0)), flow="alone"),
    ],
    Pass("ScalarToTensorPass"): [
        Noted(case("fires/float", lambda x: x * 0.1 + 3, X(3, 4)), at="fp32 fp16"),
        case("fires/integer", lambda x: x * 3, X(3, 4).integers(-9, 9, torch.int32), level="smoke"),
        case("outside/scalar_argument", torch.clamp, X(3, 4), -0.5, 0.5),
    ],
    Pass("SymToTensorPass"): [
        case("fires/size_as_operand", lambda x: x * x.shape[0], X(ROWS, 4)),
        case("outside/size_as_shape", lambda x: x.reshape(x.shape[0], 2, 2), X(ROWS, 4)),
    ],
    Pass("RemoveNoopPass"): [
        case("fires/whole_slice", lambda x: torch.slice_copy(x, 1, 0, 4) + 1, X(3, 4)),
        case("outside/all_but_one", lambda x: torch.slice_copy(x, 1, 0, 3) + 1, X(3, 4)),
    ],
    Pass("PruneEmptyTensorsPass"): [
        case("fires/empty_operand", lambda *xs: torch.cat(xs), X(2, 4), X(0, 4), X(3, 4)),
        case("outside/one_row", lambda *xs: torch.cat(xs), X(2, 4), X(1, 4), X(3, 4)),
    ],
    Pass("RemoveToCopyPass"): [
        case("fires/same_dtype", lambda x: x.to(torch.float32, copy=True) + 1, X(3, 4)),
        case("outside/through_half", lambda x: x.half().float(), X(3, 4)),
    ],
    Pass("FoldRedundantDequantizeQuantizePass"): [
        case("fires/same_scale", _requantized, X(3, 4), 0.05),
        case("outside/other_scale", _requantized, X(3, 4), 0.08),
    ],
    Pass("RemoveMixedTypeOperators"): [
        case("fires/integer_and_float", torch.add, X(3, 4).integers(-9, 9), X(3, 4)),
        case("fires/integer_division", torch.div, X(3, 4).integers(-9, 9), X(3, 4).integers(1, 9)),
        case("outside/maximum", torch.maximum, X(3, 4).integers(-2, 2), X(3, 4)),
    ],
    Pass("OpReplacePass"): [
        case("fires/operators", lambda x, w: F.linear(x, w).relu(), X(3, 4), W(5, 4)),
        case("outside/no_operator", lambda x: x, X(3, 4)),
    ],
    Pass("MemoryFormatOpsPass"): [
        case("fires/channels_last", lambda x: x.to(memory_format=torch.channels_last) + 1, X(2, 3, 4, 5)),
        case("fires/cast", lambda x: x.to(torch.int32), X(3, 4).normal(0, 9)),
        case("outside/permute", torch.permute, X(2, 3, 4, 5), (0, 2, 3, 1)),
    ],
    Pass("lift_constant_tensor_pass"): [
        case("fires/scalars", lambda x: x * 0.1 + 3, X(3, 4)),
        case("outside/weight", torch.mul, X(3, 4), W(4)),
    ],
    Pass("convert_constant_dim_order_pass"): [
        case("fires/transposed", lambda x: x + _TRANSPOSED, X(3, 4)),
        case("outside/channels_last", torch.add, X(2, 3, 4, 5), State(2, 3, 4, 5).channels_last()),
    ],
    Pass("dead_code_elimination_pass"): [
        Noted(case("fires/unused_result", lambda x: (x.exp(), x.sin())[1], X(3, 4)), flow="alone"),
        case("outside/unused_update", lambda x, total: (total.add_(x), x.sin())[1], X(3, 4), State(3, 4)),
    ],
    Pass("DebugHandleGeneratorPass"): [
        case("fires/operators", lambda x, w: F.linear(x, w).relu(), X(3, 4), W(5, 4)),
        case("outside/no_operator", lambda x: x, X(3, 4)),
    ],
}
