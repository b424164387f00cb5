"""Commands with targets: several at once, stopped and resumed, and spread over a lab."""

import contextlib
import json
import pickle
import shutil
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
import stored
from remote import SERIAL, stand_in_adb

from edge_cts.backends.base import Platform
from edge_cts.backends.targets import building
from edge_cts.cli import app
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.recording import reserved
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import parse_request, select
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.models.sketches.source import model_file
from edge_cts.fuzzing import search
from edge_cts.reports.own_files import CannotWrite
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run, read_results
from edge_cts.reports.writing import ResultsWriter

PACK = [Address(f"device/{name}", "device_cases") for name in ("linear", "relu", "add")]
ALONE = Address("device/alone", "device_cases")
CHOICE = ["--backend", "stored:Stored", "--cases", "device_cases", "--case", ",".join(a.id for a in (*PACK, ALONE))]


@pytest.fixture
def lowerings(runner, tmp_path, monkeypatch):
    """Gives how often the adapter has lowered each program."""
    folder = tmp_path / "programs"
    folder.mkdir()
    for addresses in (PACK, *([each] for each in (*PACK, ALONE))):
        lowered = runner.lower(runner.process("unstable:Unstable"), "fp32", "host", addresses).value
        stored.path_for(folder, lowered.calls[0]).write_bytes(pickle.dumps(lowered.program))
    monkeypatch.setenv("STORED_PROGRAMS", str(folder))
    monkeypatch.chdir(tmp_path)
    return lambda: sorted(Counter((folder / "lowered").read_text().split()).values())


@pytest.fixture
def edge_cts(capfd):
    """In this process, which has torch imported already."""

    def call(*words):
        status = app([*map(str, words)], standalone_mode=False)
        return status, "".join(capfd.readouterr())

    return call


def test_a_lost_target_stops_the_run_and_resume_finishes_it(edge_cts, lowerings, tmp_path, monkeypatch):
    stand_in_adb(tmp_path, monkeypatch)
    (tmp_path / "own").mkdir()
    for path in building.build_runner(Platform("linux", building.platform.machine()), ["executorch_backend_xnnpack"]):
        shutil.copy(path, tmp_path / "own")
    phone, results = f"adb://{SERIAL}", tmp_path / "results"
    command = ["run", *CHOICE, "--in-process", "--results", results, "--target", f"native,{phone}"]
    command += ["--runner", f"{phone}=own/edge-cts-runner"]
    lower = stored.Stored.lower

    def unplug_at_the_third(self, module, inputs, *rest):
        if len(inputs) == 2:
            (tmp_path / "unplugged").touch()
            (folder,) = (tmp_path / "tmp").iterdir()
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):  # a worker dies with its runner
                    if process.name() == "edge-cts-runner" and process.cwd() == str(folder):
                        process.kill()
        return lower(self, module, inputs, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(stored.Stored, "lower", unplug_at_the_third)
        status, output = edge_cts(*command)
    run, records = read_results(results)
    assert (status, run.complete, [record.verdict for record in records]) == (2, False, ["pass"] * 4), output
    assert f"lost the connection to {phone}" in output and "--resume" in output

    (tmp_path / "unplugged").unlink()
    lines = results / "results.jsonl"
    # An earlier failure must still count, and a killed run may leave half a line.
    lines.write_text(lines.read_text().replace('"pass"', '"crash"', 1) + '{"id": "device/add", "ki')
    before = lines.read_bytes()
    for change, words in ((["--seed", "1"], "seed was 0 and is now 1"), (["--case-timeout", "9"], "--case-timeout")):
        status, output = edge_cts(*command, "--resume", *change)
        assert (status, words in output, lines.read_bytes()) == (2, True, before), output

    status, output = edge_cts(*command, "--resume")
    run, records = read_results(results)
    assert (status, run.complete, run.record_count) == (1, True, 8), output
    assert len({(record.id, record.target) for record in records}) == 8
    assert lowerings() == [1, 1, 1, 2]  # only the case that was cut short was lowered again
    assert not (results / "previous").exists()


def test_a_fault_of_the_setup_stops_the_run_and_leaves_no_record(edge_cts, lowerings, fault, tmp_path, monkeypatch):
    monkeypatch.setenv("UNSTABLE_FOLDER", str(fault.parent))
    results = tmp_path / "results"
    command = ["run", "--backend", "stored:Fragile", *CHOICE[2:], "--in-process", "--target", "native"]
    fault.write_text("unready")
    status, output = edge_cts(*command, "--results", results)
    assert (status, list(results.iterdir())) == (2, []), output
    assert "no accelerator, error 1008. To mend it: plug it in" in " ".join(output.split())


def test_a_lab_of_remote_workers_lowers_each_pack_once_for_all_targets(
    edge_cts, lowerings, sshd, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(Path(stored.__file__).parent))
    workers = [f"--tx=ssh=-F {sshd.config} Lab-{n}//python={sys.executable}//chdir={tmp_path}/{n}" for n in (1, 2)]
    targets = ["native", "native?allow=fp16-accumulation"]
    results = tmp_path / "results"
    status, output = edge_cts(
        "run", *CHOICE, "--no-cache", "--target", ",".join(targets), "--results", results, *workers
    )
    assert status == 0, output
    run, records = read_results(results)
    assert Counter((record.target, record.verdict) for record in records) == {(each, "pass"): 4 for each in targets}
    assert lowerings() == [1, 1]
    assert {record.worker for record in records} == set(run.machine["workers"]) == {"Lab-1", "Lab-2"}
    assert (run.complete, list(run.targets)) == (True, targets)


def test_a_target_gets_its_allowances_and_the_others_do_not(lowerings):
    lenient = "native?allow=flush-subnormals"
    with Runner(Settings(in_process=True)) as runner, runner.sharing_lowerings():
        process = runner.process("stored:Stored")
        strict, allowed = (runner.attempt(PACK[0], process, "fp32", target) for target in ("native", lenient))
        assert runner.target_info(lenient).allowances == ["flush-subnormals"]
        adapters = {spec.allowances: each.info.allowances for spec, each in runner._processes.items()}
    assert (strict.outcome.verdict, allowed.outcome.verdict) == ("pass", "pass")
    assert strict.lowered is not allowed.lowered
    assert list(adapters.values()) == [["fp16-accumulation"], ["flush-subnormals", "fp16-accumulation"]]


def test_a_pair_that_does_not_fit_is_listed_and_a_missing_delegate_is_no_verdict(lowerings):
    with Runner(Settings(in_process=True)) as runner:
        chosen = select(runner, ["stored:Stored", "stored:HostOnly"], [], ["host", "native"])
        assert [chosen.targets_of(name) for name in chosen.backends] == [["host", "native"], ["host"]]
        assert list(chosen.not_run) == ["stored:HostOnly on native"]
        with pytest.raises(UsageError, match="nothing to run: stored:HostOnly on native"):
            select(runner, ["stored:HostOnly"], [], ["native"])
        with pytest.raises(UsageError, match=r"does not have the delegate XnnpackBackend.*target_needs"):
            runner.run(ALONE, "stored:ForgetsItsLibrary", "fp32", "native")


def test_doctor_exits_2_for_a_target_that_it_cannot_reach(edge_cts, sshd):
    sshd.stop()
    status, output = edge_cts("doctor", "--target", sshd.target)
    assert status == 2
    assert "Connection refused" in output and f"-p {sshd.port} 127.0.0.1 true" in output


def test_a_resumed_search_goes_on_with_the_next_graph_and_keeps_its_findings(tmp_path, monkeypatch):
    def examine(fuzzer, trials, sketch, address):
        seen.append((address.id, model_file(sketch).text))
        if len(seen) % 3 == 0:
            raise KeyboardInterrupt
        fuzzer._progress.known.append((address.id,))
        return record(address.id)

    seen = []
    monkeypatch.setattr(search, "accepted_layers", lambda _: ["relu", "gelu", "conv"])
    monkeypatch.setattr(search.Fuzzer, "examine", examine)
    for resume in (False, True):
        request = parse_request(backend="interpreting:Interpreting", in_process=True, results=tmp_path, resume=resume)
        with pytest.raises(KeyboardInterrupt):
            search.search(request, 10, None)
    assert seen[2] == seen[3] and len({text for _, text in seen}) == 5
    run, records = read_results(tmp_path)
    assert [each.id for each in records] == [id for (id,) in run.fuzz_progress.known] == [f"graph_{n}" for n in "1234"]
    assert not run.complete


@contextlib.contextmanager
def resumed(folder, run):
    with reserved(parse_request(results=folder, resume=True)) as recording, recording.writing(run) as writer:
        yield writer


def new_run(**fields):
    return Run(**{"suite_version": "1", "started": "2026-01-01T00:00:00Z", "seed": 0} | fields)


def record(name):
    return Record(id=name, kind="execution", backend="b", precision="fp32", target="host", verdict="pass")


@pytest.mark.parametrize(("cut", "kept"), [(0, "ab"), (1, "ab"), (2, "a"), (40, "a")])
def test_resume_keeps_every_whole_record_wherever_the_file_was_cut(tmp_path, cut, kept):
    writer = ResultsWriter(tmp_path, new_run())
    for name in "ab":
        writer.append(record(name))
    with pytest.raises(CannotWrite, match="still writing"), resumed(tmp_path, new_run()):
        pass
    writer.close(complete=False)
    content = (tmp_path / "results.jsonl").read_bytes()
    (tmp_path / "results.jsonl").write_bytes(content[: len(content) - cut])
    with resumed(tmp_path, new_run()) as writer:
        assert [name for name in "abc" if writer.has(name, "b", "fp32", "host")] == list(kept)
        writer.append(record("c"))
    run, records = read_results(tmp_path)
    assert (run.complete, [each.id for each in records]) == (True, [*kept, "c"])


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"versions": {"executorch": "1.6.0"}}, 'versions executorch was "1.5.1" and is now "1.6.0"'),
        ({"targets": {"ssh://board": {"cpu": "A76"}}}, 'targets ssh://board cpu was "A53"'),
        ({"suite_version": "2"}, "suite_version"),
    ],
)
def test_resume_refuses_another_version_or_machine(tmp_path, changed, words):
    first = {"versions": {"executorch": "1.5.1"}, "targets": {"ssh://board": {"cpu": "A53"}}}
    ResultsWriter(tmp_path, new_run(**first)).close(complete=False)
    with pytest.raises(UsageError, match=words), resumed(tmp_path, new_run(**first | changed)):
        pass


def test_resume_needs_a_folder_and_starts_one_that_has_no_record_yet(tmp_path):
    for folder, words in ((None, "needs --results DIR"), (tmp_path / "typo", "no folder")):
        with pytest.raises(UsageError, match=words), resumed(folder, new_run()):
            pass
    with resumed(tmp_path, new_run()):
        pass
    assert json.loads((tmp_path / "run.json").read_text())["complete"]
