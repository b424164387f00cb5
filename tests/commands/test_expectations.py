"""Known defects excuse exactly what they name."""

import pytest

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.expectations import draft_expectations, no_longer_failing, read_expectations
from edge_cts.reports.records import Record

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
        ("format = 2", "it has format 2"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=f"known.toml: .*{message}"):
        read(tmp_path, content)
