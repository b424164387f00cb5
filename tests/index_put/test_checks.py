"""The checks must notice planted faults. Nothing here loads QNN."""

import re
from dataclasses import replace

import numpy as np
import pytest
from checks import checks, outcome
from interpreting import Interpreting
from parameterized import parameterized

from edge_cts.conformance.suites.index_put import STANDARD_FORMS
from edge_cts.conformance.suites.index_put.catalogue import NAMED, generate
from edge_cts.conformance.suites.index_put.forms import Form, Index
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Value
from edge_cts.reference.qnn import Builder, Graph, lower_index_put
from edge_cts.reference.qnn import index_put as reference
from edge_cts.reports.records import Verdict

INTERPRETED = {check.row.id: check for check in checks("index_put", "--index-put", "reference")}


def checked(name, lower=lower_index_put, seed=0):
    """With `lower` in the place of the reference. The interpreter needs no adapter, so any will do."""
    check = INTERPRETED[f"lowerings/index_put/named/{name}"]
    return outcome(replace(check, rule=replace(check.rule, implementations={"reference": lower})), Interpreting(), seed)


def rewriting(op_type, change):
    def lower(program):
        graph = lower_index_put(program)
        return replace(graph, ops=tuple(change(op) if op.type == op_type else op for op in graph.ops))

    return lower


def does_nothing(program):
    inputs, builder = lower_index_put(program).inputs, Builder()
    output = builder.copy(inputs[0])
    return Graph(inputs, tuple(builder.ops), (output,))


never_wraps = rewriting("ElementWiseSelect", lambda op: replace(op, type="Reshape", inputs=op.inputs[2:]))
never_adds = rewriting("ScatterNd", lambda op: replace(op, params={}))
swaps_columns = rewriting("Concat", lambda op: replace(op, inputs=op.inputs[::-1]))


@parameterized.expand(
    [
        ("nothing", does_nothing, "rows", "8 of 20 elements differ"),
        ("nothing_quantized", does_nothing, "int8_rows", "elements differ"),
        ("no_wrapping", never_wraps, "negative", "lies outside"),
        ("no_accumulation", never_adds, "accumulate_duplicates", "elements differ"),
        ("swapped_columns", swaps_columns, "points", "wrong lowering"),
        ("lost_input", lambda program: replace(lower_index_put(program), inputs=()), "rows", "the graph takes"),
        ("no_output", lambda program: replace(lower_index_put(program), outputs=()), "rows", "0 outputs"),
    ]
)
def test_planted_fault_is_a_wrong_result(_, lower, case, symptom):
    found = checked(case, lower)
    assert found.verdict is Verdict.WRONG_RESULT
    assert symptom in found.detail.partition("\n")[0]


def test_indices_baked_in_at_lowering_show_in_the_second_call(monkeypatch):
    first, _ = NAMED["rows"].exact(0)[0].inputs
    monkeypatch.setattr(reference, "wrapped", lambda builder, *_: builder.static("i", first[2].int().numpy()))
    assert "differ in call 2" in checked("rows").detail


def test_the_seed_changes_the_data_and_not_the_verdict():
    first, second = (checked("rows", does_nothing, seed).detail for seed in (0, 1))
    assert first.startswith("wrong lowering: 8 of 20 elements differ in call 1: [")
    assert second.startswith("wrong lowering: 8 of 20 elements differ in call 1") and second != first
    assert checked("int8_accumulate", seed=1).verdict is Verdict.PASS


def test_the_reference_passes_and_declines_only_masks():
    for name in NAMED:
        verdict = checked(name).verdict
        assert verdict is (Verdict.DECLINED if name.startswith("mask") else Verdict.PASS), name


def test_an_op_that_cannot_be_interpreted_earns_no_pass():
    found = checked("rows", rewriting("Cast", lambda op: replace(op, type="Mystery")))
    assert (found.verdict, "Mystery" in found.detail) == (Verdict.INVALID, True)


def test_a_lowering_must_give_a_graph():
    found = checked("rows", lambda program: program)
    assert (found.verdict, "not ExportedProgram" in found.detail) == (Verdict.LOWERING_ERROR, True)


def test_calibrated_bound_admits_rounding_but_not_clipping_or_nan():
    _, expected = NAMED["int8_narrow_values"].calibrated(0)
    want, step = expected.calls[0][0].value.array, 30 / 255
    results = np.round(want / step) * step, want + 1.1 * step, want.clip(-1.5, 1.5), want * np.nan
    wrong = [bool(judge(expected, [[Value(result, "float32")]] * 2).faults) for result in results]
    assert wrong == [False, True, True, True]


def test_a_form_whose_result_is_left_open_is_rejected():
    with pytest.raises(ValueError, match="writes an element twice"):
        Form((2,), (Index((3,)),), ()).exact(0)


def test_checks_have_unique_addresses():
    found = checks("index_put")
    assert len({check.label for check in found}) == len(found)
    assert all(re.fullmatch(r"lowerings/[\w/.-]+", check.row.id) for check in found)
    assert all(check.row.emulated == (check.implementation != "reference") for check in found)


def test_a_vendor_gets_the_cases_of_the_real_builder():
    real = [check.row for check in checks("index_put") if check.implementation == "IndexPutVisitor"]
    theirs = checks("index_put", "--index-put", "not_imported:lower")
    assert [check.row for check in theirs] == real
    assert {check.implementation for check in theirs} == {"not_imported:lower"}


def tensors(form):
    return [index for index in form.indices if index]


@parameterized.expand(
    [
        ("leading_none", lambda form: form.indices[0] is None),
        ("trailing_none", lambda form: form.indices[-1] is None),
        ("split", lambda form: re.search("10+1", "".join(str(int(bool(index))) for index in form.indices))),
        ("broadcast_indices", lambda form: len({index.shape for index in tensors(form)}) > 1),
        ("rank_0", lambda form: any(index.shape == () for index in tensors(form))),
        ("rank_2_or_more", lambda form: any(len(index.shape) > 1 for index in tensors(form))),
        ("int32", lambda form: tensors(form)[0].dtype == "int32"),
        ("int64", lambda form: tensors(form)[0].dtype == "int64"),
        ("negative", lambda form: any(index.negative for index in tensors(form))),
        ("constant", lambda form: any(index.constant for index in tensors(form))),
        ("empty", lambda form: any(0 in index.shape for index in tensors(form))),
        ("accumulate", lambda form: form.accumulate),
        ("scalar_value", lambda form: form.values == ()),
        ("quantized", lambda form: form.precision != "fp16"),
        ("narrow_values", lambda form: form.narrow_values),
    ]
)
def test_the_standard_level_generates(_, trait):
    assert any(trait(generate(seed)) for seed in range(STANDARD_FORMS))
