"""Known defects excuse exactly what they name."""

import pytest
from interpreting import Interpreting

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.attempts import record_of
from edge_cts.conformance.harness.pipeline import run_here
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.conformance.known_defects.expectations import (
    check_precisions,
    draft_expectations,
    no_longer_failing,
    read_expectations,
    shipped_defects,
)
from edge_cts.reference.precision import Precision
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import BackendInfo

ENTRY = """
[[defect]]
cause = "tail"
backend = "acme"
verdict = "wrong-result"
cases = ["relu/shape_*"]
precisions = ["fp16"]
symptom = "3 of 259"
versions = { acme = "<2" }
"""
FAILURE = Record(
    id="relu/shape_259", kind="execution", backend="acme", precision="fp16", verdict="wrong-result", detail="3 of 259"
)


def read(tmp_path, content):
    (tmp_path / "known.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_expectations(tmp_path / "known.toml")


@pytest.mark.parametrize(
    "change",
    [{"id": "relu/plain"}, {"backend": "other"}, {"precision": "fp32"}, {"verdict": "crash"}, {"detail": "259 of 259"}],
)
def test_any_other_failure_is_new(tmp_path, change):
    (defect,) = read(tmp_path, ENTRY)
    assert defect.explains(FAILURE)
    assert not defect.explains(Record(**FAILURE.model_dump() | change))


def test_a_defect_holds_for_its_versions_only(tmp_path):
    (defect,) = read(tmp_path, ENTRY)
    assert [defect.holds_for(v) for v in ({"acme": "1.9+cpu"}, {"acme": "2.0"}, {})] == [True, False, False]


def test_a_mended_defect_is_reported_unless_it_depends_on_the_machine(tmp_path):
    healthy = Record(**FAILURE.model_dump() | {"verdict": "pass"})
    assert no_longer_failing(read(tmp_path, ENTRY), [healthy, FAILURE]) == {"tail": [healthy]}
    assert no_longer_failing(read(tmp_path, ENTRY + "machine_dependent = true"), [healthy]) == {}


def test_a_failure_that_needs_a_pack_is_drafted_to_run_alone_and_is_not_excused_there(tmp_path):
    (defect,) = read(tmp_path, draft_expectations([FAILURE.model_copy(update={"tags": ["only-in-pack"]})]))
    assert defect.names(FAILURE.id, FAILURE.backend, FAILURE.precision) and not defect.explains(FAILURE)
    assert no_longer_failing([defect], [FAILURE.model_copy(update={"verdict": Verdict.PASS})]) == {}


def test_a_draft_names_exactly_what_failed(tmp_path):
    odd = Record(**FAILURE.model_dump() | {"id": 'a[1]*"'})
    (defect,) = read(tmp_path, draft_expectations([odd]))
    assert defect.explains(odd) and not defect.explains(odd.model_copy(update={"id": 'a1b"'}))


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert read(tmp_path, ENTRY.replace("\n", "\r\n").encode("utf-8-sig")) == read(tmp_path, ENTRY)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ENTRY.replace("cases", "case"), "defect 1 case: unknown key; did you mean .*cases"),
        (ENTRY.replace('["fp16"]', '"fp16"'), "defect 1 precisions: must be a list"),
        (ENTRY.replace("wrong-result", "wrong"), "defect 1 verdict: input should be 'wrong-result'"),
        (ENTRY.replace("3 of", "(3 of"), "symptom: input should be a valid regular expression"),
        (ENTRY.replace('"<2"', '"two"'), "versions acme"),
        (ENTRY.replace("[[defect]]", "[defect]"), r"written \[\[defect]]"),
        (ENTRY.replace('"tail"', "tail"), "bad TOML.*line 3"),
        (ENTRY.encode("utf-16"), "save it as UTF-8"),
        (ENTRY + "ceiling = 0.1", "ceiling: must be a table"),
        (ENTRY + "ceiling = { bound_used = 2 }", "ceiling bound_used: input should be 'relative_rms_error'"),
        (ENTRY + "ceiling = { max_error = inf }", "ceiling max_error: input should be a finite number"),
        ("format = 2", "it has format 2"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=f"known.toml: .*{message}"):
        read(tmp_path, content)


def judged(change):
    """The real judge's record of a relu whose right output went through `change`."""

    class Changed(Interpreting):
        def op_relu(self, op, given):
            return change(op(**given))

    outcome = run_here(cases_in(CATALOGUE)["relu/plain"], Changed())
    assert outcome.verdict == "wrong-result"
    return record_of(outcome, id="relu/plain", kind="execution", backend="acme")


FAULTS = {
    "slight": lambda y: y + 5e-4,
    "zeros": lambda y: y * 0,
    "huge": lambda y: y * 1000,
    "nan": lambda y: y * float("nan"),
    "shape": lambda y: y[:1],
    "other shape": lambda y: y[:, :1],
    "dtype": lambda y: y.double(),
}


def test_a_draft_excuses_its_own_failure_and_none_that_is_worse_or_of_another_kind(tmp_path):
    records = {name: judged(change) for name, change in FAULTS.items()}
    also = {"zeros": {"slight"}, "huge": {"slight", "zeros"}}
    for name, record in records.items():
        (defect,) = read(tmp_path, draft_expectations([record]))
        assert {other for other in records if defect.explains(records[other])} == {name, *also.get(name, ())}


def test_a_large_error_does_not_raise_the_ceiling_of_a_small_one(tmp_path):
    def failure(id, error):
        return FAILURE.model_copy(update={"id": id, "metrics": {"max_error": error, "relative_rms_error": error}})

    defects = read(tmp_path, draft_expectations([failure("a", 5e-4), failure("b", 0.4), failure("c", 1.4)]))
    assert [[d.cases for d in defects if d.explains(failure(id, 1.0))] for id in "abc"] == [[], [], [("c",)]]


def test_every_shipped_wrong_result_has_a_ceiling_or_a_symptom():
    wrong = [defect for defect in shipped_defects() if defect.verdict == "wrong-result"]
    assert len(wrong) > 100 and [defect.cause for defect in wrong if not (defect.ceiling or defect.symptom)] == []


def test_the_shipped_entry_for_gelu_excuses_only_a_slight_error():
    gelu = {"id": "gelu/approximate_tanh", "backend": "xnnpack", "precision": "fp32"}
    slight = FAILURE.model_copy(update=gelu | {"metrics": {"max_error": 4.7e-4, "relative_rms_error": 8.6e-5}})
    records = [slight, *(judged(FAULTS[name]).model_copy(update=gelu) for name in ("zeros", "nan", "shape"))]
    defects = shipped_defects()
    assert [any(defect.explains(record) for defect in defects) for record in records] == [True, False, False, False]


def test_an_entry_may_name_an_adapters_own_precision_but_not_misspell_it(tmp_path):
    backends = {"acme": BackendInfo(precisions=["8a5w"], own_precisions=[Precision("8a5w", weight_bits=5)])}
    (own,), (misspelt,) = (read(tmp_path, ENTRY.replace("fp16", name)) for name in ("8a5w", "8a5"))
    check_precisions([own], backends)
    assert own.explains(FAILURE.model_copy(update={"precision": "8a5w"})) and not own.explains(FAILURE)
    with pytest.raises(UsageError, match="tail of acme: unknown precision '8a5'; did you mean 8a5w"):
        check_precisions([misspelt], backends)
    with pytest.raises(UsageError, match="defect 1 precisions: unknown precision 'fp61'"):
        read(tmp_path, ENTRY.replace("fp16", "fp61").replace('"acme"', '"portable"'))
