"""What run.json says of a pytest run."""

import inspect
import sys
from pathlib import Path
from typing import Any

import pytest

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.fingerprints import file_digest, fingerprints
from edge_cts.conformance.harness.recording import new_run
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Request, Selection
from edge_cts.conformance.harness.sources import Address, cases_in
from edge_cts.conformance.plugin.plan import Plan
from edge_cts.conformance.plugin.workers import suite_modules
from edge_cts.reports.runs import Options, Run


def described_run(config: pytest.Config, request: Request, plan: Plan, selection: Selection, runner: Runner) -> Run:
    options: Options = {
        "level": plan.level,
        "keyword": config.option.keyword,
        "narrowed": _narrowings(config),
        "shard": config.option.shard,
        "pack": plan.pack,
        "case": list(plan.only),
        "cases": list(plan.own_modules),
        "threads": config.option.threads,
    }
    run = new_run(request.settings, selection, options | request.options)
    run.conditions |= _conditions(config, plan)
    run.sources = fingerprints(runner, selection.pairs[0][0], [_own_cases(plan)])
    return run


def refuse_if_outdated(earlier: Run, folder: Path) -> None:
    """The checks in test_passes heeded neither the seed nor every backend option, so their records do not count."""
    if "test_passes" in earlier.conditions.get("tests", ()):
        why = "an earlier release began it, whose checks of passes and lowerings differ"
        raise UsageError(f"cannot resume {folder}: {why}. Finish it with that release, or start anew without --resume")


def _narrowings(config: pytest.Config) -> list[str]:
    """pytest's ways of leaving tests out, other than -k."""
    option = vars(config.option)
    found = [f"-m {option['markexpr']}"] if option.get("markexpr") else []
    for name in ("deselect", "ignore", "ignore_glob"):
        found += [f"--{name.replace('_', '-')} {value}" for value in option.get(name) or ()]
    found += [flag for flag, name in (("--lf", "lf"), ("--sw", "stepwise")) if option.get(name)]
    return found + [
        Path(argument).name if "[" not in argument else argument for argument in config.args if "::" in argument
    ]


def _own_cases(plan: Plan) -> list[Address]:
    """Those of --cases that the run may hold."""
    found = (Address(case_id, module) for module in plan.own_modules for case_id in cases_in(module))
    return [address for address in found if not plan.only or address.id in plan.only]


def _conditions(config: pytest.Config, plan: Plan) -> dict[str, Any]:
    """What decides verdicts beyond the run's options, which may differ between shards but not after --resume."""
    option = config.option
    modules = {name: sys.modules[Path(name).stem if name.endswith(".py") else name] for name in plan.own_modules}
    return {
        "tests": [module.rpartition(".")[2] for module in suite_modules(config)],
        "--expectations": [file_digest(path) for path in option.expectations or ()],
        **{f"--cases {name}": file_digest(inspect.getfile(module)) for name, module in modules.items()},
        **{name: chosen for name, chosen in plan.implementations.items() if chosen},
    }
