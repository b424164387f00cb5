"""The jobs that time one block in a fresh process: of a program, on the host or a device, or of eager PyTorch."""

import copy
import dataclasses
from dataclasses import dataclass
from functools import partial

import torch

from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.devices import DeviceProcess
from edge_cts.conformance.harness.latency.blocks import Block, BlockRequest, time_block, using_threads
from edge_cts.conformance.harness.latency.process_state import Scheduling
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.harness.stages import Stage

_MOST_SAMPLES = 1_000_000
_DEVICE_CONTROL = "device runner"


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


def block_on_device(device: DeviceProcess, lowered: Lowered, request: BlockRequest) -> Reply[Block]:
    reply = device.time_block(
        lowered,
        threads=request.threads,
        timed=request.timed,
        reload=request.reload,
        warmup_s=request.warmup_seconds,
        seconds=request.seconds,
        max_samples=_MOST_SAMPLES,
    )
    if reply.trouble:
        return reply.holding(reply.trouble)
    theirs = reply.value
    block = Block(
        load=theirs.load_s,
        first_call=theirs.first_call_s,
        samples=list(theirs.samples),
        control=list(theirs.control),
        control_name=_DEVICE_CONTROL,
        scheduling=Scheduling(theirs.recorded_s, theirs.waited_s, theirs.slices),
        peak_bytes=(theirs.peak_kb - theirs.before_kb) * 1024 if theirs.peak_kb else None,
        results=theirs.results,
        differing=list(theirs.differing),
    )
    return reply.holding(block)


def _time_program(spec: BackendSpec, lowered: Lowered, request: BlockRequest) -> Block:
    stages.enter(Stage.LOAD)
    backend = adapter(spec)
    with using_threads(backend.set_threads, request.threads):
        return time_block(partial(backend.load, lowered.program), lowered.calls, request)


def _time_eager(address: Address, seed: int, calls: int, request: BlockRequest) -> Block:
    """The model as it was written, in float32: what a user would run without the backend."""
    model = address.case().model(seed)
    # The harness repeats the last inputs where it needs one more call.
    inputs = [model.inputs[min(call, len(model.inputs) - 1)] for call in range(calls)]
    load = partial(copy.deepcopy, model.module) if request.reload else lambda: model.module
    with using_threads(torch.set_num_threads, request.threads):
        block = time_block(load, inputs, request, checked=False)
    return dataclasses.replace(block, results=[])
