from typing import Annotated

import typer
from typer import Option

from edge_cts.commands import options

_MODELS = "A .pt2, a .py with build(), or hf:NAME. Default: the built-in workloads."


def bench(
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL...]", help=_MODELS)] = None,
    program: options.Program = None,
    weights: options.Weights = None,
    data: options.Data = None,
    max_loss: options.MaxLoss = None,
    imports: options.Imports = None,
    backend: options.Backends = None,
    precision: options.Precisions = None,
    target: options.Targets = None,
    runner: options.Runners = None,
    backend_option: options.BackendOptions = None,
    threads: Annotated[list[str] | None, Option(metavar="N,..", help="Thread counts to measure. Default: 1.")] = None,
    cores: options.Cores = "fastest",
    level: Annotated[str, Option(metavar="smoke|standard|full", help="Which built-in workloads.")] = "standard",
    case: Annotated[list[str] | None, Option(metavar="ID,..", help="Only these built-in workloads.")] = None,
    profile: Annotated[bool, Option("--profile", help="Also give the time of each operator.")] = False,
    baselines: Annotated[bool, Option(help="Time eager PyTorch and portable too.")] = True,
    rounds: Annotated[int, Option(min=1, max=200, help="Fresh processes for each contender.")] = 20,
    max_rounds: Annotated[int | None, Option(min=1, max=600, help="On a restless machine. Default: 3 times.")] = None,
    min_time: Annotated[float, Option(metavar="SECONDS", help="Of timed calls, for each contender.")] = 1,
    max_time: Annotated[float | None, Option(metavar="SECONDS", help="Then it sits out. Default: 60 more.")] = None,
    results: options.Results = None,
    resume: options.Resume = False,
    lift_limits: options.LiftLimits = False,
    seed: options.Seed = 0,
    case_timeout: options.CaseTimeout = 1800,
    case_memory: options.CaseMemory = 16384,
    in_process: options.InProcess = False,
) -> None:
    """Measure speed, size and accuracy, beside eager PyTorch and portable. Model files are code: trust them."""
    from edge_cts.benchmarking.bench import run_bench
    from edge_cts.conformance.harness.latency.measuring import Effort

    max_time = min_time + 60 if max_time is None else max_time
    effort = Effort(rounds, max_rounds or 3 * rounds, min_time, max_time, profile=profile, baselines=baselines)
    raise typer.Exit(run_bench(options.request(locals()), models or [], case, level.lower(), threads, effort))
