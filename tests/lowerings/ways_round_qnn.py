"""On the emulator: a reference in a builder's place, and a remedy's lines in a plain export script.

with_backends.py calls it, in the process that has QNN loaded.
"""

import remedy_scripts
import torch
from faulty_builders import QnnNegates, verdict_with_reference

from edge_cts.conformance.diagnosis.culprits import Diagnosis, Part
from edge_cts.conformance.diagnosis.remedies import Lead, remedied
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.operands import W, X, case

SIGMOID = "Sigmoid (aten.sigmoid.default)"
CASES = [case("layer", lambda x, w: torch.conv2d(x, w).sigmoid(), X(1, 2, 3, 3), W(2, 2, 1, 1), subject="conv2d")]


def with_the_guilty_and_an_innocent_builder_replaced():
    return [verdict_with_reference(CASES[0], QnnNegates(), "fp16", name) for name in (SIGMOID, "Conv2d")]


def remedies_in_plain_scripts():
    address, model, seen = Address("layer", __name__), CASES[0].model(0), []
    with Runner(Settings(in_process=True)) as runner:
        trials = Trials(runner, "faulty_builders:QnnNegates", "fp16")
        record = trials.record(address, trials.attempt(address))
        remedies = remedied(trials, address, record, Lead(Diagnosis(Part.LOWERING, "", SIGMOID))).remedies
    for remedy in remedies:
        pte = remedy_scripts.on_qnn(remedy.script, model.module, model.inputs[0], QnnNegates().compile_specs("fp16"))
        right = remedy_scripts.error_of(pte, model.module, model.inputs[0]) < 0.01
        seen.append({"right": right, "sigmoid_on_cpu": b"aten::sigmoid" in pte, "latency": remedy.cost.latency_ms})
    return seen
