"""Finds the models that a command names, and refuses those that cannot be read."""

import contextlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from edge_cts.conformance.errors import SuiteError, UsageError
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.fingerprints import file_digest, fingerprints
from edge_cts.conformance.harness.program_choice import summary_of
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.models.data.digests import data_digest
from edge_cts.conformance.models.files import HUGGING_FACE, model_case
from edge_cts.conformance.models.given import Given
from edge_cts.reports.runs import Run


def model_addresses(models: Sequence[str], given: Given) -> list[Address]:
    found: dict[str, Address] = {}
    for model in dict.fromkeys(models):
        case_id = model_case(model).id
        if case_id in found:
            raise UsageError(f"{found[case_id].model} and {model} would both have the id {case_id}; check them apart")
        found[case_id] = Address(case_id, None, model, given=given)
    return list(found.values())


def read_models(runner: Runner, backend: str, addresses: Sequence[Address], run: Run) -> None:
    """Refuses a model that cannot be read, and notes in the run what they all are made from."""
    for address in addresses:
        # It comes again when the model is checked, where it does not stop the others.
        with contextlib.suppress(SuiteError):
            if digest := refuse_if_unreadable(runner, backend, address):
                run.conditions[f"data of {address.model}"] = digest
        if address.given.program:
            program, *weights = summary_of(runner, address.given, backend).files
            run.conditions["--program"] = file_digest(program)
            run.conditions |= {f"--weights {each.name}": file_digest(each) for each in weights}
        for name in address.given.imports:
            run.conditions[f"--import {name}"] = file_digest(name) if Path(name).is_file() else ""
        if address.model and not address.model.startswith(HUGGING_FACE):
            run.conditions[f"model {address.model}"] = file_digest(address.model)
    # One child for each, since two models may import different modules of one name.
    run.sources = fingerprints(runner, backend, [[address] for address in addresses])


def refuse_if_unreadable(runner: Runner, backend: str, address: Address) -> str:
    """Gives a digest of its data, if it has any."""
    reply = runner.process(backend).call(partial(_read, address))
    if not reply.ok:
        raise UsageError(f"{address.model}: cannot read it: {reply.why}")
    return reply.value


def _read(address: Address) -> str:
    model = address.case().model(seed=0)
    with stages.judging():
        return data_digest(model, address.given)
