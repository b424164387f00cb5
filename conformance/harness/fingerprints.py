"""What a user's models and cases are made from, so that --resume can tell when that has changed."""

import contextlib
import hashlib
import random
import secrets
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import edge_cts
from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import SuiteError
from edge_cts.conformance.harness import dependencies, stages
from edge_cts.conformance.harness.isolation import ForkServer
from edge_cts.conformance.harness.replies import Reply, Trouble
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.reports.failures import Ending

_INSTALLED = {"site-packages", "dist-packages"}
_IN_VERSIONS = {"torch", "executorch", "numpy", "edge_cts"}  # run.json has their versions
_NOT_THE_USERS = sysconfig.get_path("stdlib"), *edge_cts.__path__


def fingerprints(runner: Runner, backend: str, groups: Iterable[Sequence[Address]]) -> dict[str, str]:
    """Digests of the files that building and calling the cases uses, and of their tensors. Call it before any lowering.

    Each group shares a child. A file is known by its name alone, so that a project may move.
    """
    found = {each for group in groups if group for each in _probe(runner, backend, group)}
    by_name = defaultdict(list)
    for name, digest in sorted(found):
        by_name[name].append(digest)
    return {name: hashlib.sha256(" ".join(own).encode()).hexdigest()[:16] for name, own in by_name.items()}


def file_digest(path: Path | str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _probe(runner: Runner, backend: str, addresses: Sequence[Address]) -> set[tuple[str, str]]:
    """A case that dies or hangs is left to its own verdict, and must not hide what the others use."""
    try:
        reply = _in_child(runner, backend, partial(_observe, addresses, runner.settings))
    except SuiteError:
        reply = Reply(Trouble(Ending.RAISED, "the suite's own code failed, as it will again when the case is run"))
    if reply.ok or len(addresses) == 1:
        return set(reply.facts.get("fingerprints", ()))
    middle = len(addresses) // 2
    return _probe(runner, backend, addresses[:middle]) | _probe(runner, backend, addresses[middle:])


def _in_child(runner: Runner, backend: str, job: Callable[[], None]) -> Reply[None]:
    if not runner.settings.in_process:
        return runner.process(backend).call(job)
    # This process has imported the user's modules already, and would not see what they read then.
    with contextlib.closing(ForkServer()) as server:
        return server.call(job, runner.settings.limits)


def _observe(addresses: Sequence[Address], settings: Settings) -> None:
    dependencies.watch()  # a spawned child does not inherit the server's
    if (loaded := dependencies.files_used()) is None:
        # Nothing then shows that they are unchanged, so no two runs may look alike.
        return stages.note(fingerprints=[("(this system cannot tell which file)", secrets.token_hex())])
    # What the server had loaded is the suite's, except a module of the user's that the adapter imports too.
    before = {path for path in loaded if _package(Path(path)) or not path.endswith(".py")}
    found: set[tuple[str, str]] = set()

    def note_files() -> None:
        used = set(dependencies.files_used() or ()) - before
        before.update(used)
        found.update(_of_files(map(Path, used)))
        stages.note(fingerprints=sorted(found))

    for address in addresses:
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        with contextlib.suppress(Exception, SystemExit), torch.no_grad():
            model = address.case().model(settings.seed)
            # Native code, such as safetensors, reads files that no audit hook sees.
            found.add((f"a weight or input of {address.model or address.module}", _of_tensors(model)))
            if len(addresses) == 1:
                note_files()  # before forward() can crash
            model.module(*model.inputs[0])
    note_files()


def _of_files(paths: Iterable[Path]) -> Iterator[tuple[str, str]]:
    for path in paths:
        package = _package(path)
        if package is None and any(map(path.is_relative_to, _NOT_THE_USERS)):
            continue
        if package not in _IN_VERSIONS and not str(package).endswith((".dist-info", ".egg-info")):
            with contextlib.suppress(OSError):
                yield package or path.name, file_digest(path)


def _package(path: Path) -> str | None:
    """The installed package that holds the file."""
    return next((name for folder, name in pairwise(path.parts) if folder in _INSTALLED), None)


def _of_tensors(model: Model) -> str:
    digest = hashlib.sha256()
    for value in tree_leaves([list(model.module.state_dict().values()), list(model.inputs)]):
        # A subclass, such as a quantized weight, may have no bytes of its own to give.
        with contextlib.suppress(Exception):
            digest.update(value.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
