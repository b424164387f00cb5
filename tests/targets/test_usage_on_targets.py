"""A target does what a case's usage asks for, or the verdict says that it cannot."""

from edge_cts.backends.base import Unavailable
from edge_cts.backends.targets.device import Device
from edge_cts.conformance.harness.sources import Address

BACKEND = "unstable:Unstable"


def on_native(runner, case_id):
    return runner.run(Address(case_id), BACKEND, "fp32", "native")


def test_threads_are_the_workers_own_and_a_runner_without_a_pool_says_so(runner, monkeypatch):
    def start_worker(self, seconds, megabytes, threads, *others, start=Device.start_worker):
        started.append(threads)
        if threads > most:
            raise Unavailable("the runner refuses: it has one thread", "build it again")
        start(self, seconds, megabytes, threads, *others)

    started, most = [], 4
    monkeypatch.setattr(Device, "start_worker", start_worker)
    assert on_native(runner, "threads/linear").verdict == "pass" and started[-1] == 4
    most = 1
    refused = on_native(runner, "threads/linear")
    assert refused.verdict == "invalid" and "needs 4 threads, and the runner refuses" in refused.detail


def test_two_programs_at_once_are_no_pass(runner):
    record = on_native(runner, "neighbours/linear")
    assert record.verdict == "invalid" and "one program at a time" in record.detail
