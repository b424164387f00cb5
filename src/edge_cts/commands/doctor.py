import typer

from edge_cts.commands import options


def doctor(
    backend: options.Backends = None,
    backend_option: options.BackendOptions = None,
    target: options.Targets = None,
    runner: options.Runners = None,
) -> None:
    """Say what can run here, by running a small case on each backend and target, and how to mend what cannot."""
    from edge_cts.doctor import examine

    raise typer.Exit(examine(options.request(locals())))
