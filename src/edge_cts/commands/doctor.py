import typer
from rich.console import Console

from edge_cts.commands import options

_PROOFS = "linear/plain", "chain/conv+relu", "add/plain"  # the first that it does not decline counts


def doctor(backend: options.Backends = None, backend_option: options.BackendOptions = None) -> None:
    """Say what can run here, by running a small case on each backend, and how to mend what cannot."""
    from edge_cts.backends.registry import known_backends
    from edge_cts.conformance.harness import selection
    from edge_cts.conformance.harness.runner import Runner
    from edge_cts.conformance.harness.settings import Settings
    from edge_cts.conformance.sources import Address
    from edge_cts.reports.records import Verdict
    from edge_cts.reports.terminal import plain

    named = selection.split_commas(backend)
    selection.check_names(named, (), ())
    names, console, status = named or list(known_backends()), Console(soft_wrap=True), 0
    with Runner(Settings(backend_options=selection.parse_backend_options(backend_option))) as runner:
        unavailable = runner.probe(names)
        for name in names:
            if name in unavailable:
                console.print(plain(f"{name}: unavailable: {unavailable[name]}", "yellow"))
                status = 2 if named else status
                continue
            info = runner.process(name).info
            for proof in _PROOFS:
                if (record := runner.run(Address(proof), name, info.precisions[0])).verdict is not Verdict.DECLINED:
                    break
            if record.verdict is Verdict.PASS:
                versions = "".join(f"; {package} {version}" for package, version in info.versions.items())
                console.print(plain(f"{name}: ok", "green") + plain(f" ({', '.join(info.precisions)}{versions})"))
            else:
                console.print(plain(f"{name}: starts, but {record.id} gives {record.explanation}", "red"))
                status = max(status, 1)
            if info.emulated:
                console.print(plain(f"  emulated: {info.emulation_note}"))
    raise typer.Exit(status)
