"""Which operator a record counts for, and which failures share a cause."""

import importlib.util
import re
from pathlib import Path

import pytest
from results import FORMAT_1, a_record, a_run

from edge_cts.reports.causes import group_failures, worst_element
from edge_cts.reports.operators import core_aten, core_overloads, topic_of
from edge_cts.reports.runs import read_results


@pytest.mark.parametrize(
    ("id", "fields", "topic"),
    [
        ("conv2d/permuted", {"ops": ["aten.permute.default", "aten.conv2d.default"]}, ("operator", "conv2d")),
        ("aten/arange.start_step", {"ops": ["aten.arange.start_step", "aten.add.Tensor"]}, ("operator", "arange")),
        ("attention/plain", {"ops": ["aten.sdpa.default"]}, ("operator", "sdpa")),
        ("chain/conv+softmax", {"ops": ["aten.conv2d.default", "aten.softmax.int"]}, ("graph", "chain/*")),
        ("hf:a/b", {"tags": ["model"]}, ("model", "hf:a/b")),
        ("passes/npu/FuseRelu/conv/plain", {"kind": "pass"}, ("pass", "npu/FuseRelu")),
        ("passes/edge/Fold/fires/a", {"kind": "pass"}, ("pass", "edge/Fold")),
        ("passes/const_prop/float/a", {"kind": "pass"}, ("pass", "const_prop")),
        ("lowerings/index_put/a", {"kind": "lowering"}, ("lowering", "index_put")),
    ],
)
def test_a_record_has_one_topic(id, fields, topic):
    assert topic_of(a_record(id, **fields)) == topic


def test_a_pass_covers_its_subject_and_not_its_neighbours():
    beside = a_record("add/permuted", ops=["aten.permute.default", "aten.add.Tensor"])
    graph = a_record("chain/a", ops=["aten.relu.default", "aten.add.Tensor"])
    assert [core_overloads(each, topic_of(each)) for each in (beside, graph)] == [{"add.Tensor"}, set()]


def test_the_core_aten_list_is_that_of_the_installed_torch():
    torchgen = Path(importlib.util.find_spec("torchgen").origin).parent
    declarations = (torchgen / "packaged/ATen/native/native_functions.yaml").read_text(encoding="utf-8")
    entries = declarations.split("\n- func: ")[1:]
    core = {entry.partition("(")[0] for entry in entries if re.search(r"^  tags:[^#\n]*\bcore\b", entry, re.MULTILINE)}
    assert set(core_aten().values()) == core


def test_the_known_defect_comes_before_the_culprit_and_that_before_the_symptom():
    records = [
        a_record("a/1", "crash", known_defect="old", culprit="Fuse"),
        a_record("b/1", "run-error", culprit="Fuse", detail="one"),
        a_record("c/1", "wrong-result", culprit="Fuse", detail="another"),
        a_record("d/1", "lowering-error", detail="node aten_add_3 has rank 5 in /tmp/x1/f.py"),
        a_record("e/1", "lowering-error", detail="node aten_mul has rank 7 in /tmp/y2/f.py"),
        a_record("e/1", "lowering-error", detail="node aten_mul has rank 7 in /tmp/y2/f.py", backend="other"),
        a_record("f/1", "declined"),
    ]
    causes = group_failures(a_run(known_defects={"npu": {"old": "It is old."}}), records)
    assert [(cause.backend, cause.title, len(cause.failures)) for cause in causes] == [
        ("npu", "Fuse", 2),
        ("npu", "node aten_add_3 has rank 5 in f.py", 2),
        ("other", "node aten_mul has rank 7 in f.py", 1),
        ("npu", "old", 1),
    ]
    assert causes[-1].summary == "It is old."


def test_a_bare_error_code_is_named_by_the_native_log():
    detail = "RuntimeError: failed with error 0x1\nOutput:\n  [XNNCompiler.cpp:664] Failed to define tensor 2"
    (cause,) = group_failures(a_run(), [a_record(verdict="load-error", detail=detail)])
    assert (cause.key, cause.title) == ("Failed to define tensor N", "Failed to define tensor 2")


def test_a_real_wrong_result_gives_its_worst_element():
    run, records = read_results(FORMAT_1)
    causes = {cause.title: cause for cause in group_failures(run, records)}
    example = causes["softmax_layout"].failures[0]
    assert re.fullmatch(r"\[[\d, ]+\]: got \S+, expected \S+, bound \S+", worst_element(example))
