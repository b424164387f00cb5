"""`edge-cts doctor`: what can run here, shown by running it."""

import importlib.metadata

from rich.console import Console

from edge_cts.backends.base import Platform, Unavailable
from edge_cts.backends.registry import default_backends, is_installed, optional_backends
from edge_cts.backends.targets.building import compiler_for
from edge_cts.backends.targets.machines import installed
from edge_cts.backends.targets.own import installed_targets
from edge_cts.backends.targets.target import QEMU_CPUS, find_qemu
from edge_cts.conformance.harness.devices import TargetLost
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Request
from edge_cts.conformance.harness.settings import HOST
from edge_cts.conformance.harness.sources import Address
from edge_cts.reference.tried_versions import untried
from edge_cts.reports.records import Verdict
from edge_cts.reports.terminal import plain

_PROOFS = "linear/plain", "chain/conv+relu", "add/plain"  # the first that it does not decline counts
_FINE, _FAILS, _UNAVAILABLE = 0, 1, 2


def examine(request: Request) -> int:
    """Gives the exit status. What is unavailable counts only if it was named."""
    console, statuses = Console(soft_wrap=True), [_FINE]
    backends, targets = request.backends, request.targets
    for note in untried({name: importlib.metadata.version(name) for name in ("executorch", "torch")}):
        console.print(plain(note, "yellow"))
    with Runner(request.settings) as runner:
        reached = [target for target in targets or [HOST] if _reaches(console, runner, target)]
        statuses += [_UNAVAILABLE] if len(reached) < len(targets) else []
        names = list(backends or default_backends()) if reached else []
        unavailable = runner.probe(names)
        for name in names:
            if name in unavailable:
                console.print(plain(f"{name}: unavailable: {unavailable[name]}", "yellow"))
                statuses += [_UNAVAILABLE] if backends else []
                continue
            with runner.sharing_lowerings():
                found = [_prove(console, runner, name, target, bool(backends)) for target in reached]
            # Named together, a backend and its targets must give something to run.
            statuses += [each for each in found if each is not None] or ([_UNAVAILABLE] if backends else [])
    if not backends:
        _list_optional_backends(console)
    if not targets:
        _list_tools(console)
    return max(statuses)


def _reaches(console: Console, runner: Runner, target: str) -> bool:
    if target == HOST:
        return True
    try:
        info = runner.target_info(target)
    except TargetLost as error:
        console.print(plain(str(error), "yellow"))
        return False
    emulated = f"; emulated{' by ' if info.emulator else ''}{info.emulator}" if info.emulated else ""
    console.print(
        plain(f"{target}: answers", "green") + plain(f" ({info.cpu}; {info.architecture}; {info.os}{emulated})")
    )
    return True


def _prove(console: Console, runner: Runner, name: str, target: str, named: bool) -> int | None:
    """None if the backend is not for such a target."""
    process, label = runner.process(name), name if target == HOST else f"{name} on {target}"
    info = process.info
    try:
        if not runner.fits(process, target):
            console.print(plain(f"{label}: its programs do not run on such a target", "dim"))
            return None
        for proof in _PROOFS:
            if (record := runner.run(Address(proof), name, info.precisions[0], target)).verdict is not Verdict.DECLINED:
                break
    except (Unavailable, TargetLost) as error:
        console.print(plain(f"{label}: unavailable: {error}", "yellow"))
        return _UNAVAILABLE if named or isinstance(error, TargetLost) else _FINE
    if record.verdict is Verdict.PASS:
        versions = "".join(f"; {package} {version}" for package, version in info.versions.items())
        console.print(plain(f"{label}: ok", "green") + plain(f" ({', '.join(info.precisions)}{versions})"))
    else:
        console.print(plain(f"{label}: starts, but {record.id} gives {record.explanation}", "red"))
    if info.emulated and record.emulated:
        console.print(plain(f"  emulated: {info.emulation_note}"))
    return _FINE if record.verdict is Verdict.PASS else _FAILS


def _list_optional_backends(console: Console) -> None:
    for name in optional_backends():
        if is_installed(name):
            console.print(plain(f"{name}: optional, and installed. To try it: edge-cts doctor --backend {name}"))
        else:
            console.print(plain(f"{name}: optional. To get it: edge-cts install {name}"))


def _list_tools(console: Console) -> None:
    """Only whether they are installed: a first run on Arm downloads a wheel, and ssh and adb need an address."""
    console.print("Targets, which `edge-cts doctor --target T` tries:", highlight=False)
    for form in (*(f"qemu-{each}:CPU" for each in QEMU_CPUS), "ssh://user@host:port", "adb://serial"):
        kind = form.partition(":")[0]
        try:
            if (architecture := kind.removeprefix("qemu-")) in QEMU_CPUS:
                tools = [find_qemu(architecture), compiler_for(Platform("linux", architecture))]
            else:
                tools = [installed(kind, "openssh-client" if kind == "ssh" else kind)]
            console.print(plain(f"  {form}: has {' and '.join(tools)}"))
        except Unavailable as error:
            console.print(plain(f"  {form}: unavailable: {error}", "yellow"))
    for name, entry in installed_targets().items():
        console.print(plain(f"  {name}: not one of ours; installed as {entry.value}"))
