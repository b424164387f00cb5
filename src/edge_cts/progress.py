"""Says what a command is waiting for."""

import contextlib
from collections.abc import Iterator

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from edge_cts.reports.terminal import plain


@contextlib.contextmanager
def progress(doing: str, logged: bool = True) -> Iterator[None]:
    """A spinner with the time taken on a terminal, and a line in a log."""
    console = Console(stderr=True)
    if not console.is_terminal:
        if logged:
            console.print(plain(doing), soft_wrap=True)
        yield
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as spinner:
        spinner.add_task(doing, total=None)
        yield
