"""Real runs, of a profile that is cut down to a few cases."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w
from certificates import CLAIM, Claim, invoke, members_of, waiver
from interpreting import Interpreting

from edge_cts.certification import running
from edge_cts.conformance.errors import SuiteError, UsageError
from edge_cts.conformance.harness import backend_process
from edge_cts.conformance.harness.isolation import InProcess
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.conformance.operands import X, case
from edge_cts.reports.certification import profile
from edge_cts.reports.certification.profile import Profile, Terms

KEPT = {"conv2d/plain", "relu/plain", "add/plain", "group_norm/plain"}
RELEASED = profile.FOLDER
HONEST = "interpreting:Interpreting"
LEAKY = """
from pathlib import Path
from interpreting import Interpreting

class Leaky(Interpreting):
    default_options = {"gain": "", "tables": str(Path(__file__).parent / "tables")}

    def op_relu(self, op, given):
        return op(**given) * float(Path(self.options["gain"]).read_text())

    def op_add(self, op, given):
        raise RuntimeError(f"no table in {self.options['tables']}")  # trade_secret
"""


@pytest.fixture(autouse=True)
def small_profile(tmp_path, monkeypatch):
    monkeypatch.setattr(profile, "FOLDER", tmp_path)
    monkeypatch.chdir(tmp_path)
    cut_down("vision-1.json", KEPT)


def cut_down(name, kept):
    whole = Profile.model_validate_json((RELEASED / name).read_bytes())
    groups = [g.model_copy(update={"cases": {id: g.cases[id] for id in kept & g.cases.keys()}}) for g in whole.groups]
    terms = Terms(**whole.model_dump(exclude={"digest"}) | {"groups": groups})
    Path(name).write_text(Profile(**dict(terms), digest=terms.computed_digest()).model_dump_json())


@pytest.fixture
def quick(monkeypatch):
    """A fork server takes seconds to start, and so does timing."""
    monkeypatch.setattr(backend_process, "ForkServer", InProcess)
    monkeypatch.setattr(running, "_workloads", lambda *claim: [])


def certify(*options, backend=HONEST, **keys):
    Path("manifest.toml").write_text(tomli_w.dumps(CLAIM | {"backend": backend} | keys))
    return invoke("certify", "manifest.toml", *options)


def lines_in(member, file="out.zip"):
    return members_of(Path(file).read_bytes())[member].decode().splitlines()


def test_xnnpack_is_certified_with_its_records_log_and_latency():
    done = certify("--output", "out.zip", backend="XNNPack", precisions=["FP32"], profiles=["Vision@1"])
    assert done.exit_code == 0 and "3 passed, 1 declined as the profile permits" in done.output
    assert {json.loads(line)["id"] for line in lines_in("results.jsonl")} == KEPT
    assert {json.loads(line)["metrics"]["latency_ms"] > 0 for line in lines_in("latency.jsonl")} == {True}
    assert any("conv2d/plain on xnnpack fp32 host: pass" in line for line in lines_in("run.log"))
    assert "vision@1 on host (fp32): conformant\n" in invoke("verify", "out.zip").output


@pytest.mark.parametrize("delegates", [True, False])
def test_a_backend_that_takes_nothing_is_not_conformant(quick, monkeypatch, delegates):
    backend = type(f"Idle{delegates}", (Interpreting,), {"takes": lambda self, op: False, "delegates": delegates})
    monkeypatch.setattr(f"interpreting.{backend.__name__}", backend, raising=False)
    done = certify("--output", "out.zip", backend=f"interpreting:{backend.__name__}")
    assert done.exit_code == 1 and "0 passed, 1 declined as the profile permits, 0 waived, 3 failed" in done.output
    assert invoke("verify", "out.zip").exit_code == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"backend": "interpreting:Honest", "precisions": ["fp32", "fp16"]}, "fp16 is claimed, and cannot be run"),
        ({"backend": "xnpack"}, "manifest.toml: backend: unknown backend"),
        ({"targets": ["hots"]}, "manifest.toml: targets: unknown target"),
        ({"backend_options": {"soc": "A"}}, "unknown backend option"),
    ],
)
def test_a_claim_that_cannot_be_run_is_refused(quick, keys, message):
    with pytest.raises(UsageError, match=message):
        certify("--output", "out.zip", **keys)
    assert not list(Path().glob("out.zip*"))


def test_a_claim_that_no_certificate_can_hold_is_refused_before_it_is_run(quick, monkeypatch):
    monkeypatch.setattr(running, "MOST_RECORDS", 3)
    with pytest.raises(UsageError, match="the claim has 4 cases"):
        certify("--output", "out.zip")
    assert not list(Path().glob("out.zip*"))


def test_an_edited_case_is_refused(quick, monkeypatch):
    easier = case("relu/plain", lambda x: x.relu(), X(2, 3, 4, 5).uniform(0, 1))
    monkeypatch.setitem(cases_in(CATALOGUE), "relu/plain", easier)
    with pytest.raises(UsageError, match=r"not those of vision@1: relu/plain\."):
        certify("--output", "out.zip")


def test_each_version_of_a_profile_runs_the_case_that_it_defines(quick, monkeypatch):
    for name in ("vision-1.json", "passes-2.json"):
        cut_down(name, {"chain/conv+batch_norm+relu", "conv2d/plain", "chain/conv+relu"})
    lower = Interpreting.lower

    def needing_buffers(self, module, *arguments):
        if len(list(module.parameters())) > 4:
            raise TypeError("the running statistics are parameters")
        return lower(self, module, *arguments)

    monkeypatch.setattr(Interpreting, "lower", needing_buffers)
    done = certify("--output", "both.zip", profiles=["vision@1", "passes"])
    assert "failed: chain/conv+batch_norm+relu#vision@1 (fp32): lowering-error: TypeError: the running" in done.output
    assert "passes@2 on host (fp32): conformant" in done.output and len(lines_in("results.jsonl", "both.zip")) == 4
    assert invoke("verify", "both.zip", "--rerun", 9, "--backend", HONEST).exit_code == 0

    waived = [waiver("chain/conv+batch_norm+relu", verdict="lowering-error")]
    again = ("--from", "both.zip.results", "--output", "waived.zip")
    assert "waived by 1: chain/" in certify(*again, profiles=["vision@1", "passes"], waiver=waived).output
    assert "failed: chain/conv+batch_norm+relu (fp32)" in certify("--output", "one.zip").output


def test_a_certificate_holds_no_path_traceback_or_output_and_is_still_rerun(quick, tmp_path, monkeypatch):
    (home := tmp_path / "jane doe").mkdir()
    (home / "gain").write_text("1")
    (home / "leaky_adapter.py").write_text(LEAKY)
    monkeypatch.syspath_prepend(home)
    monkeypatch.setenv("HOME", str(home))
    keys = {"backend": "leaky_adapter:Leaky", "backend_options": {"gain": str(home / "gain")}}
    assert "1 failed" in certify("--output", "out.zip", **keys).output
    assert "trade_secret" in Path("out.zip.results/results.jsonl").read_text()
    for name, content in members_of(Path("out.zip").read_bytes()).items():
        assert not re.search(rb"jane|doe\b|trade_secret|Traceback|site-packages|" + bytes(tmp_path), content), name
    assert "RuntimeError: no table in <path>" in invoke("verify", "out.zip").output
    assert invoke("verify", "out.zip", "--rerun", 9, "--backend", keys["backend"]).exit_code == 0


def test_an_error_of_the_suite_gives_no_certificate(quick, monkeypatch):
    def broken(*arguments):
        raise SuiteError("the judge raised")

    monkeypatch.setattr(running.Runner, "run", broken)
    with pytest.raises(SuiteError, match=r"no certificate.*the judge raised"):
        certify("--output", "out.zip")
    with pytest.raises(UsageError, match="is incomplete"):
        certify("--from", "out.zip.results", "--output", "out.zip")
    assert not Path("out.zip").exists()


def test_shards_resume_and_join(quick):
    assert certify("--shard", "1/2", "--results", "one").exit_code == 0
    assert certify("--shard", "2/2", "--results", "two").exit_code == 0
    records = Path("two/results.jsonl")
    first, second = records.read_text().splitlines(keepends=True)
    records.write_text(first + second[:40])
    with pytest.raises(UsageError, match="two is incomplete"):
        certify("--from", "one", "--from", "two", "--output", "out.zip")

    resumed = certify("--shard", "2/2", "--results", "two", "--resume").output
    assert json.loads(second)["id"] in resumed and json.loads(first)["id"] not in resumed
    assert certify("--from", "one", "--from", "two", "--output", "out.zip").exit_code == 0
    assert sorted(json.loads(line)["id"] for line in lines_in("results.jsonl")) == sorted(KEPT)


def test_a_run_is_not_resumed_after_its_adapter_was_edited(quick, tmp_path, monkeypatch):
    source = tmp_path / "edited_adapter.py"
    source.write_text("from interpreting import Interpreting\n\nclass Edited(Interpreting): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert certify("--shard", "1/4", "--results", "run", backend="edited_adapter:Edited").exit_code == 0
    source.write_text(source.read_text() + "MENDED = True\n")
    with pytest.raises(UsageError, match="build adapter was"):
        certify("--shard", "1/4", "--results", "run", "--resume", backend="edited_adapter:Edited")


def test_a_rerun_finds_a_record_that_is_not_true(quick, monkeypatch):
    certify("--output", "out.zip")
    with pytest.raises(UsageError, match="if you trust that module"):
        invoke("verify", "out.zip", "--rerun", 1)
    done = invoke("verify", "out.zip", "--rerun", 2, "--backend", HONEST)
    assert done.exit_code == 0 and "2 of 4 records were checked by --rerun" in done.output.splitlines()[-1]

    monkeypatch.setattr(Interpreting, "op_relu", lambda self, op, given: op(**given) * 1.03, raising=False)
    done = invoke("verify", "out.zip", "--rerun", 99, "--backend", HONEST, "--extract", "out")
    assert "checked by --rerun, and do not hold" in done.output.splitlines()[-1] and not Path("out").exists()
    assert done.exit_code == 1 and "1 of the 4 cases" in done.output
    assert (
        "relu/plain on interpreting:Interpreting fp32 host is recorded as pass, and gives wrong-result" in done.output
    )


def test_a_rerun_goes_nowhere_that_only_the_certificate_names(tmp_path):
    elsewhere, with_code = Claim(backend="glow", targets=["ssh://board"]), Claim(backend="glow")
    with_code.info.options = {"fuser": "theirs:fuse"}
    with_code.change(None, backend_options=with_code.info.options)
    for claim, message in ((elsewhere, "name with --target"), (with_code, "may name code to load")):
        Path("out.zip").write_bytes(claim.issue(claim.write(tmp_path / "run"))[1])
        with pytest.raises(UsageError, match=message):
            invoke("verify", "out.zip", "--rerun", 1)


def test_the_example_adapter_is_installed_and_certified(quick, tmp_path, monkeypatch):
    source = shutil.copytree(Path(__file__).parents[2] / "docs/example-adapter", tmp_path / "source")
    install = ["pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation", "--target", "site", source]
    subprocess.run([sys.executable, "-m", *install], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    # Inductor's first C++ build alone would take longer than all these tests.
    monkeypatch.setattr("torch_compile_adapter.TorchCompileBackend.default_options", {"compiler": "aot_eager"})
    Path("manifest.toml").write_text(invoke("certify", "--init", "--backend", "torch-compile").stdout)
    done = invoke("certify", "manifest.toml", "--output", "out.zip")
    assert done.exit_code == 0 and "4 passed" in done.output and "edge-cts-torch-compile 1.0" in done.output
