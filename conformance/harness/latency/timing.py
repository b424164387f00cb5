"""The jobs that time one block in a fresh process of the host: of a program, or of eager PyTorch."""

import copy
import dataclasses
from dataclasses import dataclass
from functools import partial

import torch

from edge_cts.backends.targets.blocks import Block, BlockRequest
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.latency.blocks import time_block, using_threads
from edge_cts.conformance.harness.latency.cores import pinned
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.harness.stages import Stage


@dataclass(frozen=True)
class Timing:
    """The seconds of each timed call. `eager` is empty on a device, where PyTorch does not run."""

    threads: int
    backend: list[float]
    eager: list[float]


def block_on_host(process: BackendProcess, lowered: Lowered, request: BlockRequest) -> Reply[Block]:
    return process.call(partial(_time_program, process.spec, dataclasses.replace(lowered, parts=[]), request))


def block_of_eager(
    process: BackendProcess, address: Address, seed: int, calls: int, request: BlockRequest
) -> Reply[Block]:
    return process.call(partial(_time_eager, address, seed, calls, request))


def _time_program(spec: BackendSpec, lowered: Lowered, request: BlockRequest) -> Block:
    stages.enter(Stage.LOAD)
    backend = adapter(spec)
    with pinned(request.cores), using_threads(backend.set_threads, request.threads):
        return time_block(partial(backend.load, lowered.program), lowered.calls, request)


def _time_eager(address: Address, seed: int, calls: int, request: BlockRequest) -> Block:
    """The model as it was written, in float32: what a user would run without the backend."""
    model = address.case().model(seed)
    # The harness repeats the last inputs where it needs one more call.
    inputs = [model.inputs[min(call, len(model.inputs) - 1)] for call in range(calls)]
    load = partial(copy.deepcopy, model.module) if request.reload else lambda: model.module
    with pinned(request.cores), using_threads(torch.set_num_threads, request.threads):
        block = time_block(load, inputs, request, checked=False)
    return dataclasses.replace(block, results=[])
