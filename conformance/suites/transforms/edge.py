"""The passes that take an exported program to ExecuTorch's edge dialect, and torchao's."""

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.nn import functional as F

from edge_cts.conformance.operands import State, W, X, case
from edge_cts.conformance.suites.transforms.progress import fewer, fewer_where, own_operators
from edge_cts.conformance.suites.transforms.rows import Noted, Pass, Reference, Table
from edge_cts.conformance.suites.transforms.shared import INT8, ROWS, branching, qdq, quantized
from edge_cts.reference.invariants import forms, layouts, provenance
from edge_cts.reference.transforms.empty_operands import drop_empty_operands, empty_operands
from edge_cts.reference.transforms.identities import is_identity, remove_identities
from edge_cts.reference.transforms.promotion import mixes_dtypes, promote_operands
from edge_cts.reference.transforms.requantization import QUANTIZES, fold_requantization
from edge_cts.reference.transforms.scalars import lift_scalars, numbers_of

_TRANSPOSED = torch.arange(12.0).reshape(4, 3).t()
IDENTITIES = Reference("identities", remove_identities, fewer_where(is_identity))
_NUMBERS = fewer_where(lambda node: bool(numbers_of(node)))
SCALARS = Reference("scalars", lift_scalars, _NUMBERS)


def _empty_operands(program: ExportedProgram) -> int:
    return sum(len(empty_operands(node)) for node in own_operators(program))


def _narrowed(integers: Tensor) -> Tensor:
    floats = quantized.dequantize_per_tensor(integers, 0.05, 0, *INT8)
    return qdq(floats, 0.05, 0, (-7, 7, torch.int8))


def _requantized(x: Tensor, scale: float) -> Tensor:
    return qdq(qdq(x, 0.05, 0), scale, 0)


PASSES: Table = {
    Pass("DuplicateDQPass", at="int8", invariant=provenance.quantized_operators_own_their_dequantizes): [
        case("fires/two_readers", lambda x, y: ((z := x + y) * x, z + y), X(3, 4), X(3, 4)),
        case("outside/one_reader", torch.add, X(3, 4), X(3, 4)),
    ],
    Pass("PortNodeMetaForQDQ", at="int8", invariant=provenance.quantization_has_its_operators_notes): [
        Noted(
            case("fires/quantized", lambda x, y, w: F.linear(x + y, w), X(3, 4), X(3, 4), W(5, 4)),
            script="quantized_with_tags",
        ),
        Noted(case("outside/left_in_float", torch.sin, X(3, 4)), script="quantized_with_tags"),
    ],
    Pass("remove_unused_parameters_pass", invariant=forms.parameters_are_read): [
        case("fires/unused", lambda x, unused, w: x * w, X(3, 4), W(4), W(4)),
        case("outside/unused_buffer", lambda x, unused, w: x * w, X(3, 4), State(4), W(4)),
    ],
    Pass("RemoveNonCoreAtenOpGraphAssertsPass", invariant=forms.metadata_is_not_asserted): [
        case("fires/cast", lambda x: x.to(torch.int32), X(3, 4).normal(0, 9)),
        case("outside/of_values", lambda x: (torch._assert_async(x.sum() < 99, "large"), x.sin())[1], X(3, 4)),
        case("outside/no_assertion", torch.trunc, X(3, 4).normal(0, 9)),
    ],
    Pass("ReplaceViewOpsWithViewCopyOpsPass", invariant=forms.nothing_is_a_view): [
        case("fires/views", lambda x: x.permute(1, 0)[1:].unsqueeze(0).expand(2, 3, 3), X(3, 4)),
        case("outside/flip", torch.flip, X(3, 4), [0]),
    ],
    Pass("ReplaceSymSizeOpPass", invariant=forms.calls_name_their_overloads): [
        Noted(case("fires/size", lambda x: x.reshape(x.shape[0] * 2, 2), X(ROWS, 4)), flow="alone"),
        case("outside/with_an_overload", lambda x: x.reshape(x.shape[0] * 2, 2), X(ROWS, 4)),
    ],
    Pass("NormalizeTransposePass", invariant=forms.matrices_are_transposed_by_copy): [
        Noted(case("fires/t", torch.t, X(3, 4)), flow="alone"),
        Noted(case("outside/transpose", torch.transpose, X(3, 4), 0, 1), flow="alone"),
    ],
    Pass("ReplaceBrokenOpsWithFunctionalOpsPass", invariant=forms.nothing_is_a_view): [
        Noted(case("fires/views", lambda x: x.permute(1, 0)[1:], X(3, 4)), flow="alone"),
        Noted(case("outside/copying_view", torch.permute_copy, X(3, 4), (1, 0)), flow="alone"),
    ],
    Pass("ScalarToTensorPass", SCALARS, invariant=forms.no_number_stands_for_a_tensor): [
        Noted(case("fires/float", lambda x: x * 0.1 + 3, X(3, 4)), at="fp32 fp16"),
        case("fires/integer", lambda x: x * 3, X(3, 4).integers(-9, 9, torch.int32), level="smoke"),
        case("outside/beyond_float32", lambda x: x * 1e40, X(3, 4).of(torch.float64)),
        case("outside/scalar_argument", torch.clamp, X(3, 4), -0.5, 0.5),
    ],
    Pass("SymToTensorPass", invariant=forms.no_size_stands_for_a_tensor): [
        case("fires/size_as_operand", lambda x: x * x.shape[0], X(ROWS, 4)),
        case("outside/size_as_shape", lambda x: x.reshape(x.shape[0], 2, 2), X(ROWS, 4)),
    ],
    Pass("RemoveNoopPass", IDENTITIES): [
        case("fires/whole_slice", lambda x: torch.slice_copy(x, 1, 0, 4) + 1, X(3, 4)),
        case("outside/all_but_one", lambda x: torch.slice_copy(x, 1, 0, 3) + 1, X(3, 4)),
    ],
    Pass("PruneEmptyTensorsPass", Reference("empty_operands", drop_empty_operands, _empty_operands)): [
        case("fires/empty_operand", lambda *xs: torch.cat(xs), X(2, 4), X(0, 4), X(3, 4)),
        # Later releases leave the dtype in a note, which RemoveMixedTypeOperators reads.
        Noted(case("fires/of_a_wider_dtype", torch.cat, [X(2, 4), X(0, 4).of(torch.float64), X(3, 4)]), until="1.6"),
        case("outside/one_row", lambda *xs: torch.cat(xs), X(2, 4), X(1, 4), X(3, 4)),
    ],
    Pass("RemoveToCopyPass", IDENTITIES): [
        case("fires/same_dtype", lambda x: x.to(torch.float32, copy=True) + 1, X(3, 4)),
        case("outside/through_half", lambda x: x.half().float(), X(3, 4)),
    ],
    Pass("FoldRedundantDequantizeQuantizePass", Reference("requantization", fold_requantization, fewer(QUANTIZES))): [
        case("fires/same_scale", _requantized, X(3, 4), 0.05),
        case("outside/other_scale", _requantized, X(3, 4), 0.08),
        case("outside/narrower_range", _narrowed, X(3, 4).integers(-20, 21, torch.int8)),
    ],
    Pass("RemoveMixedTypeOperators", Reference("promotion", promote_operands, fewer_where(mixes_dtypes))): [
        case("fires/integer_and_float", torch.add, X(3, 4).integers(-9, 9), X(3, 4)),
        case("fires/integer_division", torch.div, X(3, 4).integers(-9, 9), X(3, 4).integers(1, 9)),
        Noted(case("fires/beyond_half", lambda x: x * 1e5, X(3, 4).uniform(0.01, 0.5)), at="fp16"),
        Noted(case("fires/cat", torch.cat, [X(2, 4).integers(-9, 9), X(3, 4)]), since="1.6"),
        case("outside/maximum", torch.maximum, X(3, 4).integers(-2, 2), X(3, 4)),
    ],
    Pass("OpReplacePass", invariant=forms.operators_are_of_the_edge_dialect): [
        case("fires/operators", lambda x, w: F.linear(x, w).relu(), X(3, 4), W(5, 4)),
        case("fires/branches", branching, X(3, 4)),
        case("outside/no_operator", lambda x: x, X(3, 4)),
    ],
    Pass("ReplaceEmptyLikePass", since="1.6", invariant=forms.nothing_is_empty_like): [
        case("fires/filled", lambda x: torch.empty_like(x, dtype=torch.float64).copy_(x), X(3, 4)),
        case("fires/dynamic", lambda x: torch.empty_like(x).copy_(x), X(ROWS, 4)),
        Noted(case("outside/zeros_like", lambda x: torch.zeros_like(x) + x, X(3, 4)), flow="alone"),
    ],
    Pass("MemoryFormatOpsPass", invariant=layouts.layouts_are_dim_orders): [
        case("fires/channels_last", lambda x: x.to(memory_format=torch.channels_last) + 1, X(2, 3, 4, 5)),
        case("fires/cast", lambda x: x.to(torch.int32), X(3, 4).normal(0, 9)),
        case("fires/layout_preserved", lambda x: x.half().clone(), X(2, 3, 4, 5).channels_last()),
        case("outside/permute", torch.permute, X(2, 3, 4, 5), (0, 2, 3, 1)),
    ],
    Pass("lift_constant_tensor_pass", invariant=forms.constants_are_inputs): [
        case("fires/scalars", lambda x: x * 0.1 + 3, X(3, 4)),
        case("outside/weight", torch.mul, X(3, 4), W(4)),
    ],
    Pass("convert_constant_dim_order_pass", invariant=layouts.constants_are_dense): [
        case("fires/transposed", lambda x: x + _TRANSPOSED, X(3, 4)),
        case("outside/channels_last", torch.add, X(2, 3, 4, 5), State(2, 3, 4, 5).channels_last()),
    ],
    Pass("dead_code_elimination_pass", invariant=forms.results_are_read): [
        Noted(case("fires/unused_result", lambda x: (x.exp(), x.sin())[1], X(3, 4)), flow="alone"),
        case("outside/unused_update", lambda x, total: (total.add_(x), x.sin())[1], X(3, 4), State(3, 4)),
    ],
    Pass("DebugHandleGeneratorPass", invariant=provenance.handles_name_exported_operators): [
        case("fires/branches", branching, X(3, 4)),
        case("fires/operators", lambda x, w: F.linear(x, w).relu(), X(3, 4), W(5, 4)),
        case("outside/no_operator", lambda x: x, X(3, 4)),
    ],
}
