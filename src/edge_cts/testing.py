"""`edge-cts check` as one assertion, for your own test suite."""

import atexit
import functools
import io
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from torch.export import ExportedProgram

from edge_cts.checking.module_files import write_model_file
from edge_cts.checking.reading import model_addresses
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Request, parse_request
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.models.files import HUGGING_FACE
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.terminal import print_record

__all__ = ["UsageError", "assert_conforms"]

_Path = str | os.PathLike[str]
_Names = str | Sequence[str]


def assert_conforms(
    model: torch.nn.Module | ExportedProgram | _Path,
    inputs: torch.Tensor | Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    backend: _Names = (),
    precision: _Names = (),
    target: _Names = (),
    program: _Path | bytes | None = None,
    weights: _Path | Sequence[_Path] = (),
    dynamic_shapes: Any = None,
    later_inputs: Sequence[Any] = (),
    calibration_inputs: Iterable[Any] | None = None,
    export_settings: Sequence[str] = (),
    data: _Path | None = None,
    max_loss: float | None = None,
    imports: _Names = (),
    backend_options: Mapping[str, str] | None = None,
    runner: _Path | None = None,
    seed: int = 0,
    case_timeout: float = 1800,
    case_memory: int = 16384,
) -> list[Record]:
    """Raises AssertionError unless every verdict is `pass`, and UsageError where the command would exit with 2.

    `model` is a module with its `inputs`, an exported program, or what `edge-cts check` takes. The other arguments are
    that command's options, and a model file's functions.
    """
    __tracebackhide__ = True
    if not (backend or program is not None):
        raise UsageError("assert_conforms needs backend=NAME or program=FILE")
    in_memory = isinstance(model, torch.nn.Module | ExportedProgram)
    of_file = inputs, dynamic_shapes, later_inputs or None, calibration_inputs, export_settings or None
    if not in_memory and any(each is not None for each in of_file):
        raise UsageError(f"{model} has its own inputs, shapes and settings; those arguments are for a module")
    with tempfile.TemporaryDirectory(prefix="edge-cts-") as folder:
        if isinstance(model, torch.nn.Module | ExportedProgram):
            model = write_model_file(
                Path(folder), model, inputs, dynamic_shapes, later_inputs, calibration_inputs, export_settings
            )
        if isinstance(program, bytes):
            in_memory = True
            Path(folder, "program.pte").write_bytes(program)
            program = Path(folder, "program.pte")
        request = parse_request(
            models=[_model_name(model)],
            backend=_listed(backend),
            precision=_listed(precision),
            target=_listed(target),
            program=None if program is None else _absolute(program),
            weights=list(map(_absolute, _listed(weights))),
            data=None if data is None else _absolute(data),
            max_loss=max_loss,
            imports=[_absolute(name) if Path(name).is_file() else name for name in _listed(imports)],
            backend_option=[f"{key}={value}" for key, value in (backend_options or {}).items()],
            runner=[] if runner is None else [_absolute(runner)],
            seed=seed,
            case_timeout=case_timeout,
            case_memory=case_memory,
        )
        records = _check(request, _model_name(model))
    if in_memory:  # The command would name files that are gone.
        records = [record.model_copy(update={"command": None}) for record in records]
    if unproven := [record for record in records if record.verdict is not Verdict.PASS]:
        raise AssertionError(_explanation(unproven))
    return records


def _check(request: Request, model: str) -> list[Record]:
    (address,) = model_addresses([model], request.given)
    runner = _runner(os.getpid(), request.settings.limits, tuple(request.settings.runners.items()))
    runner.settings = request.settings
    try:
        selection = request.select(runner)
        if selection.not_run:
            raise UsageError("; ".join(f"{what} cannot be checked: {why}" for what, why in selection.not_run.items()))
        with runner.sharing_lowerings():
            return [runner.run(address, *triple) for triple in selection.triples]
    except UsageError:
        raise
    except BaseException:
        # After a test's timeout or Ctrl-C, a reply may still come, and must not be taken for the next call's.
        runner.close()
        raise


@functools.cache
def _runner(process_id: int, limits: Limits, runners: tuple[tuple[str, Path], ...]) -> Runner:
    """A backend takes seconds to start, so its server lasts until Python exits. Each case still has its own child."""
    runner = Runner(Settings(limits=limits, runners=dict(runners)))
    atexit.register(lambda: runner.close() if os.getpid() == process_id else None)
    return runner


def _explanation(records: Sequence[Record]) -> str:
    console = Console(file=(text := io.StringIO()), color_system=None, highlight=False)
    for record in records:
        print_record(console, record)
    return text.getvalue().rstrip()


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def _absolute(path: _Path) -> str:
    """The servers stay in the folder where they were started, whatever a later test changes to."""
    return str(Path(path).expanduser().absolute())


def _model_name(model: _Path) -> str:
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"a model is a module, an exported program, a file or hf:NAME, not {type(model).__name__}")
    name = os.fspath(model)
    if not name.startswith(HUGGING_FACE):
        return _absolute(name)
    place = name.removeprefix(HUGGING_FACE)
    return HUGGING_FACE + _absolute(place) if Path(place).is_dir() else name
