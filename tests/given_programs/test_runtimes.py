"""Several methods and .ptd files, on the host and in the device runner."""

import dataclasses
import json

import pytest
import torch
from export_scripts import Tally, write_tally

import tools
from edge_cts.backends.base import Program, TargetNeeds, Unavailable
from edge_cts.backends.pte_files import PTE, SIGNATURE
from edge_cts.backends.pte_runtime import LoadedProgram
from edge_cts.backends.targets.blocks import BlockRequest
from edge_cts.backends.targets.connection import Connection
from edge_cts.backends.targets.device import Device, runner_files
from edge_cts.backends.targets.target import parse_target

SCHEDULE = [
    {"method": "add", "inputs": [1], "updated_inputs": [0], "outputs": 1},
    {"method": "read", "inputs": [0, 1], "updated_inputs": [], "outputs": 1},
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = write_tally(tmp_path_factory.mktemp("tally") / PTE)
    files = {each.name: each.read_bytes() for each in path.parent.iterdir()}
    assert len(files) == 3
    return Program("pte", files | {SIGNATURE: json.dumps({"schedule": SCHEDULE}).encode()}, [])


@pytest.fixture
def device():
    tools.require("g++")
    target = parse_target("native")
    device = Device(Connection(target, runner_files(target, TargetNeeds(), None), {}, ()))
    device.start_worker(60, 1000)
    yield device
    device.close()


def calls():
    return [[torch.full((4,), 3.0), torch.arange(4.0) + call] for call in range(2)]


def results(runnable):
    return [[each.tolist() for each in (*runnable(*inputs), *inputs)] for inputs in calls()]


def test_methods_share_state_and_updated_inputs(program, device):
    model = Tally().requires_grad_(False)
    expected = results(lambda y, x: (model.add(x), model.read(y, x)))
    assert results(LoadedProgram(program)) == expected
    assert results(device.load(program)) == expected
    block = device.time_block(program, calls(), BlockRequest(1, [1], 0, 0.001, reload=True))
    assert [[each.array.tolist() for each in call] for call in block.results] == expected
    assert block.samples and not block.differing


def test_methods_that_were_not_planned_together_get_memory_of_their_own(program, device):
    signature = json.dumps({"schedule": SCHEDULE, "shared_memory": False}).encode()
    apart = dataclasses.replace(program, files={**program.files, SIGNATURE: signature})
    expected = results(lambda y, x: (Tally().requires_grad_(False).add(x), Tally().read(y, x)))
    assert results(LoadedProgram(apart)) == results(device.load(apart)) == expected


def test_a_runner_that_does_not_announce_bundles_is_not_sent_one(program, device):
    del device.connection.hello["takes"]
    with pytest.raises(Unavailable, match=r"does not take weights in a \.ptd or methods .* build a runner"):
        device.load(program)
