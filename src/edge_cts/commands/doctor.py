import typer

from edge_cts.commands import options


def doctor(
    backend: options.Backends = None,
    backend_option: options.BackendOptions = None,
    target: options.Targets = None,
    runner: options.Runners = None,
) -> None:
    """Say what can run here, by running a small case on each backend and target, and how to mend what cannot."""
    from edge_cts.conformance.harness import selection
    from edge_cts.conformance.harness.settings import Settings
    from edge_cts.doctor import examine

    backends, targets = selection.parse_backends(backend), selection.split_commas(target)
    selection.check_names(backends, (), targets)
    settings = Settings(
        backend_options=selection.parse_backend_options(backend_option),
        runners=selection.parse_runners(runner, targets),
    )
    raise typer.Exit(examine(settings, backends, targets))
