"""What run.json says of a pytest run's options."""

import inspect
import sys
from pathlib import Path
from typing import Any

import pytest

from edge_cts.conformance.harness.resuming import file_digest
from edge_cts.conformance.harness.sources import Address, cases_in
from edge_cts.conformance.plugin.plan import Plan
from edge_cts.conformance.plugin.workers import suite_modules


def narrowings(config: pytest.Config) -> list[str]:
    """pytest's ways of leaving tests out, other than -k."""
    option = vars(config.option)
    found = [f"-m {option['markexpr']}"] if option.get("markexpr") else []
    for name in ("deselect", "ignore", "ignore_glob"):
        found += [f"--{name.replace('_', '-')} {value}" for value in option.get(name) or ()]
    found += [flag for flag, name in (("--lf", "lf"), ("--sw", "stepwise")) if option.get(name)]
    return found + [
        Path(argument).name if "[" not in argument else argument for argument in config.args if "::" in argument
    ]


def own_cases(plan: Plan) -> list[Address]:
    """Those of --cases that the run may hold."""
    found = (Address(case_id, module) for module in plan.own_modules for case_id in cases_in(module))
    return [address for address in found if not plan.only or address.id in plan.only]


def conditions(config: pytest.Config, plan: Plan) -> dict[str, Any]:
    """What decides verdicts beyond the run's options, which may differ between shards but not after --resume."""
    option = config.option
    modules = {name: sys.modules[Path(name).stem if name.endswith(".py") else name] for name in plan.own_modules}
    return {
        "tests": [module.rpartition(".")[2] for module in suite_modules(config)],
        "--expectations": [file_digest(path) for path in option.expectations or ()],
        **{f"--cases {name}": file_digest(inspect.getfile(module)) for name, module in modules.items()},
        **{name: chosen for name, chosen in plan.implementations.items() if chosen},
    }
