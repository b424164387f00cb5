"""A server that is forked from the nursery is as good as a new Python."""

import contextlib
import os
import sys
from functools import partial

import psutil
import pytest
from commands import edge_cts, records_in

from edge_cts.conformance.harness import dependencies, forking, nursery
from edge_cts.conformance.harness.isolation import ForkServer, Limits

MODEL = """
import sys, psutil, torch

def build():
    server = psutil.Process().parent()
    print(sys.flags.hash_randomization, torch.get_num_threads(), server.parent().cmdline()[1:4], file=open("seen", "w"))
    return torch.nn.ReLU(), (torch.randn(8),)
"""


def in_new_server(job):
    with contextlib.closing(ForkServer()) as server:
        return server.call(job, Limits(), None).value


def evaluated(expression):
    return in_new_server(partial(eval, expression, {}))


def test_servers_share_a_nursery_and_nothing_that_they_do():
    in_new_server(partial(exec, "import torch; torch.planted = 1", {}))
    assert not evaluated("hasattr(__import__('torch'), 'planted')")
    assert in_new_server(os.getppid) == in_new_server(os.getppid) != os.getpid()


def test_a_server_has_the_folder_path_and_variables_of_the_moment(tmp_path, monkeypatch):
    first = in_new_server(os.getppid)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("EDGE_CTS_PLANTED", "1")
    assert in_new_server(os.getcwd) == str(tmp_path) == evaluated("__import__('sys').path[0]")
    assert in_new_server(partial(os.getenv, "EDGE_CTS_PLANTED")) == "1"
    monkeypatch.delenv("EDGE_CTS_PLANTED")
    assert in_new_server(partial(os.getenv, "EDGE_CTS_PLANTED")) is None
    assert in_new_server(os.getppid) == first


def test_a_variable_that_an_import_may_read_takes_a_new_python_and_its_failure_is_told(tmp_path, monkeypatch):
    in_new_server(os.getppid)
    (tmp_path / "torch.py").write_text("raise ImportError('planted')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    with contextlib.closing(ForkServer()) as server:
        reply = server.call(os.getppid, Limits(), None)
    assert (reply.why, "ImportError: planted" in reply.log) == ("the process exited with status 1", True)


def test_a_killed_nursery_costs_no_job():
    with contextlib.closing(ForkServer()) as server:
        killed = server.call(os.getppid, Limits(), None).value
        psutil.Process(killed).kill()
        assert server.call(partial(abs, -1), Limits()).value == 1
    assert in_new_server(os.getppid) != killed


def test_a_nursery_is_not_used_once_a_file_that_it_loaded_has_changed(tmp_path, monkeypatch):
    (module := tmp_path / "module.py").touch()
    monkeypatch.setattr(dependencies, "files_used", lambda: [str(module)])
    changed_ns = module.stat().st_ctime_ns
    assert (forking._has_changed(changed_ns - 1), forking._has_changed(changed_ns + 1)) == (True, False)
    in_new_server(os.getppid)
    request = nursery.NewServer([], None, {}, unchanged_since_ns=0)
    assert nursery._nurseries[nursery._surroundings()].ask(request) is None


@pytest.mark.parametrize(("job", "status"), [(partial(sys.exit, 3), 3), (partial(sys.exit, "gives up"), 1)])
def test_a_server_that_exits_has_pythons_status(job, status):
    with contextlib.closing(ForkServer()) as server:
        assert server.call(job, Limits(), None).why == f"the process exited with status {status}"


def test_a_command_forks_its_nursery_with_one_thread_and_a_fixed_hash_seed(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("PYTHONHASHSEED", "random")
    (tmp_path / "model.py").write_text(MODEL)
    run = edge_cts(tmp_path, "check", "model.py", "--backend", "interpreting:Interpreting", "--results", "r")
    assert records_in(tmp_path / "r")["model"]["verdict"] == "pass", run.stderr
    assert (tmp_path / "seen").read_text() == "0 1 ['-m', 'edge_cts', 'check']\n"
