"""The catalogue is as large, as wide and as repeatable as the docs say."""

import dataclasses
import fnmatch
import hashlib
import itertools
import runpy
from pathlib import Path

import torch
import torchgen
import yaml
from torch.overrides import TorchFunctionMode

from edge_cts.conformance import catalogue
from edge_cts.conformance.catalogue.core_aten import UNREACHED
from edge_cts.conformance.catalogue.levels import CORE as LISTED_AS_CORE
from edge_cts.conformance.catalogue.levels import SMOKE
from edge_cts.conformance.catalogue.variation import call, family
from edge_cts.conformance.harness.sources import CATALOGUE, WORKLOADS, cases_in
from edge_cts.conformance.known_defects.expectations import SHIPPED, read_expectations
from edge_cts.reference.precision import PRECISIONS

CASES = cases_in(CATALOGUE)
STANDARD = [case for case in CASES.values() if case.level != "full"]
CORE = [case for case in STANDARD if case.core]
GRAPHS = ("chain/", "users/", "shared/", "twins/", "stored/", "near/", "state/", "block/")
GRAPHS += ("control/", "integer/", "long/", "methods/", "calls/", "growth/", "threads/", "neighbours/", "relaid/")


def test_the_levels_have_their_sizes():
    assert {case.id for case in STANDARD if case.level == "smoke"} == SMOKE
    assert sum(case.applies_to(PRECISIONS["fp32"]) for case in STANDARD) >= 3000
    assert all(sum(case.applies_to(PRECISIONS[precision]) for case in CORE) >= 500 for precision in ("fp16", "int8"))


def test_a_new_case_moves_no_other_between_levels(monkeypatch):
    old = list(catalogue.matrices.cases())
    monkeypatch.setattr(catalogue.matrices, "cases", lambda: [dataclasses.replace(old[0], id="linear/new"), *old])
    levels = {case.id: (case.level, case.core) for case in catalogue.cases()}
    assert levels.pop("linear/new") == ("standard", False)
    assert levels == {id: (case.level, case.core) for id, case in CASES.items()}


def test_the_core_subset_has_a_case_of_every_operator():
    operators = {case.id.partition("/")[0] for module in catalogue._OPERATORS for case in module.cases()}
    assert operators <= {case.id.partition("/")[0] for case in CORE}
    assert CASES.keys() >= LISTED_AS_CORE


def test_the_core_subset_holds_every_core_aten_overload_that_inference_reaches():
    declarations = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    functions = yaml.load(declarations.read_bytes(), yaml.CSafeLoader)
    core = {each["func"].partition("(")[0] for each in functions if "core" in str(each.get("tags"))}
    reached = set()
    for case in CORE:
        if not case.id.startswith(GRAPHS):
            model = case.model(seed=0)
            graph = torch.export.export(model.module, model.inputs[0], dynamic_shapes=model.dynamic_shapes).graph
            reached |= {str(node.target).removeprefix("aten.").removesuffix(".default") for node in graph.nodes}
    assert core - reached == set(UNREACHED)
    assert len(core & reached) >= 175


class _RunningStatistics(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.nn.functional.batch_norm:
            self.seen += args[1:3]
        elif "batch_norm_legit" in str(func):
            self.seen += args[3:5]
        return func(*args, **kwargs or {})


def test_running_statistics_are_buffers_and_make_no_case_stateful():
    with _RunningStatistics() as statistics:
        for model in [case.model(seed=0) for case in CASES.values() if "batch_norm" in case.id]:
            model.module(*model.inputs[0])
    assert len(statistics.seen) > 400 and not any(isinstance(each, torch.nn.Parameter) for each in statistics.seen)
    plain = CASES["batch_norm/plain"]
    assert len(list(plain.model(seed=0).module.buffers())) == 2 and plain.packable and not plain.tags


def test_a_seed_gives_the_same_inputs_on_any_machine():
    def digest(seed):
        model = CASES["conv2d/plain"].model(seed)
        tensors = [*model.module.parameters(), *itertools.chain(*model.inputs)]
        return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()[:16]

    assert digest(0) == "9dfa977ae95bc662"
    assert digest(1) != digest(0)


def test_a_family_holds_every_legal_pair_of_values():
    axes = {"a": range(4), "b": range(3), "c": range(3), "d": range(2), "e": range(5)}
    made = family(
        "f", lambda **v: None if v["a"] == v["b"] == 1 else call(dict, **v), **{k: list(v) for k, v in axes.items()}
    )
    rows = [case.model(seed=0).module() for case in made]
    for first, second in itertools.combinations(axes, 2):
        legal = set(itertools.product(axes[first], axes[second])) - ({(1, 1)} if first + second == "ab" else set())
        assert {(row[first], row[second]) for row in rows} == legal


def test_every_known_defect_names_cases_that_exist():
    ids = [*CASES, *cases_in(WORKLOADS)]
    for name in ("xnnpack", "portable", "qnn", "openvino", "tosa"):
        for defect in read_expectations(SHIPPED / f"{name}.toml"):
            assert [pattern for pattern in defect.cases if not fnmatch.filter(ids, pattern)] == []


def test_the_page_of_defects_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/defects_page.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"]()
