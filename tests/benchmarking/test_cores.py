"""Which cores are chosen, from what kernels list; and pinning on the host."""

import os
import re
from types import SimpleNamespace

import pytest

from edge_cts.backends.targets.resources import Resources, core_list, resources_of
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.latency import timing
from edge_cts.conformance.harness.latency.cores import choose_cores, pinned
from edge_cts.conformance.harness.latency.measuring import Contender, Effort, measure
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import parse_request
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import WORKLOADS, Address

PHONE = [379, 379, 923, 923, 923, 867, 867, 1024]


def listing(capacities=(), frequencies=(), siblings=(), online="0-7", allowed="0-7"):
    files = {"cpu_capacity": capacities, "cpufreq/cpuinfo_max_freq": frequencies}
    files["topology/thread_siblings_list"] = siblings or range(8)
    lines = [f"cpu{core}/{name}:{value}" for name, values in files.items() for core, value in enumerate(values)]
    lines = [f"/sys/devices/system/cpu/{line}" for line in (f"online:{online}", *lines)]
    text = "\r\n".join(["Welcome", *lines, f"/proc/self/status:Cpus_allowed_list:\t{allowed}"])
    return resources_of(SimpleNamespace(run=lambda script: text)).cores


@pytest.mark.parametrize(
    ("cores", "threads", "chosen", "words"),
    [
        (listing(PHONE), 1, "7", "^timed on core 7$"),
        (listing(PHONE), 2, "2-4,7", "2 threads need slower cores too"),
        (listing(PHONE), 6, "2-7", "slower"),
        (listing(PHONE), 9, "", "^9 threads need slower cores too$"),
        (listing(PHONE, online="0-6"), 1, "2-4", "core 7 could not be used: offline, or outside its cpuset$"),
        (listing(PHONE, allowed="0-1"), 1, "0-1", "cores 2-7 could not be used"),
        (listing([1024] * 8, [1_800_000] * 4 + [2_400_000] * 4), 4, "4-7", "^timed on cores 4-7$"),
        # Four hardware threads of two fast cores are not four cores.
        (listing([1024] * 4 + [800] * 4, siblings=["0-1", "0-1", "2-3", "2-3", 4, 5, 6, 7]), 4, "", "slower"),
        (listing(frequencies=[4_800_000] * 6 + [4_900_000] * 2), 1, "", "^$"),
        (listing([1024] * 8, allowed="2-3"), 1, "", "^$"),
        (listing(), 1, "", "^$"),
        ((), 1, "", "^$"),
    ],
)
def test_the_default_is_the_fastest_kinds_of_core_that_hold_the_threads(cores, threads, chosen, words):
    pinning = choose_cores("fastest", cores, threads)
    assert core_list(pinning.cores) == chosen
    assert re.search(words, "; ".join(pinning.notes))


@pytest.mark.parametrize(
    ("cores", "threads", "words"),
    [
        (listing(PHONE, online="0-6"), 1, "it can use cores 0-6, and not 7"),
        (listing(PHONE), 3, "3 threads would wait for each other"),
        ((), 1, "lists no cores"),
    ],
)
def test_named_cores_that_cannot_be_had_are_refused(cores, threads, words):
    with pytest.raises(ValueError, match=words):
        choose_cores("6-7", cores, threads)


def test_a_system_without_linuxs_files_has_no_known_resources():
    assert resources_of(SimpleNamespace(run=lambda script: "")) == Resources([], None)


def test_the_option_has_one_spelling_and_may_not_change_on_resume():
    settings = parse_request(cores=" 7, 4 - 6,5,0").settings
    assert settings.cores == settings.conditions()["--cores"] == "0,4-7"
    assert parse_request(cores="Fastest").settings.conditions() == Settings().conditions()
    for wrong in ("", "big", "7-4", "-1", "1,,2", "0-99999999999", "0xf0"):
        with pytest.raises(UsageError, match="--cores takes"):
            parse_request(cores=wrong)


def test_on_the_host_the_backend_and_eager_are_pinned_alike_and_freed_again(monkeypatch):
    def noting(*arguments, time_block=timing.time_block, **options):
        seen.append(os.sched_getaffinity(0))
        return time_block(*arguments, **options)

    if len(before := os.sched_getaffinity(0)) < 2:
        pytest.skip("pinning shows only with two cores")
    seen, core = [], max(before)
    monkeypatch.setattr(timing, "time_block", noting)
    contender = Contender("interpreting:Interpreting", "fp32")
    with Runner(Settings(in_process=True, cores=str(core))) as runner:
        ((record, _),) = measure(runner, Address("latency/linear-512", WORKLOADS), [contender], Effort(1, 1, 0.001))
    assert (seen, record.cores) == ([{core}, {core}], str(core))
    with pytest.raises(UsageError, match="moved off"), pinned([core]):
        os.sched_setaffinity(0, before)
    with pytest.raises(UsageError, match="cannot pin to core 9999"), pinned([9999]):
        pass
    assert os.sched_getaffinity(0) == before
