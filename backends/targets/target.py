"""A target's name, what it stands for, and what the machine says that it is."""

import difflib
import os
import platform
import re
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import parse_qsl, unquote, urlsplit

from edge_cts.backends.base import Allowance, Platform, Unavailable
from edge_cts.backends.targets.building import cross_compiler_package, is_native
from edge_cts.backends.targets.machines import AdbMachine, Machine, SshMachine, ThisMachine, installed
from edge_cts.backends.targets.own import OwnMachine, installed_targets, own_machine

NATIVE = "native"
FORMS = ("host", NATIVE, "qemu-aarch64:CPU", "qemu-x86_64:CPU", "ssh://user@host:port", "adb://serial")
QEMU_CPUS = {"aarch64": ("cortex-a53", "cortex-a76", "neoverse-n1", "max"), "x86_64": ("Nehalem", "Haswell")}
_PROPERTIES = ("ro.build.version.release", "ro.soc.model", "ro.kernel.qemu", "ro.boot.qemu")
_FACT = "edge-cts:"  # a login script may print lines of its own


@dataclass(frozen=True)
class Description:
    platform: Platform
    cpu: str
    features: list[str]  # empty under qemu, where only the runner can ask the CPU
    os: str
    scratch: str  # the folder in which temporary ones are made
    emulator: str = ""
    provider: str = ""  # of a vendor's own target: its class and package


class Target:
    """Making one reaches no machine."""

    def __init__(self, name: str, machine: Machine, folder: str = "", query: str = "") -> None:
        self.name, self.machine, self._folder = name, machine, folder
        self._declared: set[Allowance] = set()
        self._emulated, self._soc = False, ""
        for key, value in parse_qsl(query, keep_blank_values=True):
            if key == "allow" and value in list(Allowance):
                self._declared.add(Allowance(value))
            elif (key, value) == ("emulated", ""):
                self._emulated = True
            elif key == "soc" and value.isalnum():
                self._soc = value
            else:
                allowances = ", ".join(f"allow={each}" for each in Allowance)
                raise ValueError(f"after ? it takes emulated, soc=NAME, {allowances}")

    @property
    def emulator(self) -> str | None:
        return None

    @property
    def launcher(self) -> list[str]:
        """The words that go before the runner's."""
        return []

    @property
    def allowances(self) -> frozenset[Allowance]:
        # 32-bit Arm's NEON flushes subnormals whatever the program asks for.
        flushes = self.description.platform.architecture.startswith("armv")
        return frozenset(self._declared | ({Allowance.FLUSH_SUBNORMALS} if flushes else set()))

    @cached_property
    def description(self) -> Description:
        """Raises ConnectionLost if the machine cannot be reached, and Unavailable if a tool is missing."""
        questions = {"machine": '"$(uname -m)"', "kernel": '"$(uname -sr)"'}
        questions["scratch"] = shlex.quote(self._folder) if self._folder else self.machine.scratch
        questions["brand"] = '"$(sysctl -n machdep.cpu.brand_string 2>/dev/null)"'  # macOS has no /proc/cpuinfo
        questions |= {name: f'"$(getprop {name} 2>/dev/null)"' for name in _PROPERTIES}
        script = "".join(f"printf '\\n{_FACT}{key}=%s\\n' {word}; " for key, word in questions.items())
        answer = self.machine.run(script + "cat /proc/cpuinfo 2>/dev/null; true")
        facts = dict(re.findall(rf"^{_FACT}([\w.]+)=(.*?)\r?$", answer, re.MULTILINE))
        if facts.keys() != questions.keys():
            raise Unavailable("it did not run a shell command", "give the account a shell, and no forced command")
        android = facts["ro.build.version.release"]
        system = "android" if android else facts["kernel"].partition(" ")[0].lower()
        emulated = self._emulated or "1" in (facts["ro.kernel.qemu"], facts["ro.boot.qemu"])
        cpu, features = _read_cpuinfo(answer)
        return Description(
            Platform(system, facts["machine"], emulated, self._soc or facts["ro.soc.model"]),
            cpu=", ".join(filter(None, (facts["ro.soc.model"], cpu or facts["brand"]))),
            features=features,
            os=f"Android {android} ({facts['kernel']})" if android else facts["kernel"],
            scratch=facts["scratch"],
        )


class Qemu(Target):
    """qemu's user mode: this machine's kernel, and another CPU."""

    def __init__(self, name: str, architecture: str, cpu: str, query: str) -> None:
        super().__init__(name, ThisMachine(), query=query)
        self._architecture, self._cpu = architecture, cpu

    @property
    def emulator(self) -> str:
        return find_qemu(self._architecture)

    @property
    def launcher(self) -> list[str]:
        # With SME on, qemu 7.2 gives wrong int8 results, which would be charged to the backend.
        cpu = "max,sme=off" if (self._architecture, self._cpu) == ("aarch64", "max") else self._cpu
        foreign = not is_native(self._architecture) and "QEMU_LD_PREFIX" not in os.environ
        return [self.emulator, "-cpu", cpu, *(["-L", f"/usr/{self._architecture}-linux-gnu"] if foreign else [])]

    @cached_property
    def description(self) -> Description:
        qemu = shlex.quote(self.emulator)
        answer = self.machine.run(f"{qemu} --version; {qemu} -cpu help; true")
        listing = answer.partition("Available CPUs:")[2].partition("Recognized")[0]
        known = re.findall(r"^(?:x86)? +(\S+)", listing, re.MULTILINE)
        if self._cpu not in known:
            close = difflib.get_close_matches(self._cpu, known, n=2)
            choices = ", ".join(dict.fromkeys([*close, *QEMU_CPUS[self._architecture]]))
            raise Unavailable(f"qemu has no CPU {self._cpu!r}", f"choose one of `{qemu} -cpu help`, such as {choices}")
        here = Target(NATIVE, self.machine).description
        version = " ".join(answer.split()[:3]).replace(" version", "")
        return Description(Platform("linux", self._architecture, True), self._cpu, [], here.os, here.scratch, version)


class Provided(Target):
    """By a vendor's package. That says what the machine itself cannot."""

    def __init__(self, name: str, machine: OwnMachine, query: str) -> None:
        super().__init__(name, machine, machine.target.folder, query)
        self._own, self._provider = machine.target, machine.provider

    @property
    def launcher(self) -> list[str]:
        return list(self._own.launcher)

    @cached_property
    def description(self) -> Description:
        found, own = super().description, self._own
        architecture, emulated = own.architecture or found.platform.architecture, found.platform.emulated
        # A launcher that runs another architecture's code emulates it, whether or not it says so.
        emulator = own.emulator or (
            own.launcher[0] if own.launcher and architecture != found.platform.architecture else ""
        )
        if emulator:  # The machine has described the processor that the emulator runs on.
            found = replace(found, cpu=emulator, features=[], emulator=emulator)
        kind = replace(found.platform, architecture=architecture, emulated=emulated or bool(emulator))
        return replace(found, platform=kind, provider=self._provider)


def forms() -> list[str]:
    """Of all the names that a target may have here."""
    return [*FORMS, *installed_targets(), "module:Class"]


def find_qemu(architecture: str) -> str:
    """The cross compiler's package brings the C and C++ libraries that a foreign program needs."""
    if platform.system() != "Linux":
        raise Unavailable("qemu's user mode runs on Linux only", "use such a machine")
    cross = "" if is_native(architecture) else f" {cross_compiler_package(architecture)}"
    return installed(f"qemu-{architecture}", f"qemu-user{cross}")


def parse_target(name: str) -> Target | None:
    """None if it has no known form. Raises ValueError, with the cause, if it has one but is malformed."""
    address, _, query = name.partition("?")
    kind, _, rest = address.partition(":")
    if address == NATIVE:
        return Target(name, ThisMachine(), query=query)
    if kind.startswith("qemu-") and (architecture := kind.removeprefix("qemu-")) in QEMU_CPUS:
        if not rest:
            raise ValueError(f"it needs a CPU, as in {kind}:{QEMU_CPUS[architecture][0]}")
        return Qemu(name, architecture, rest, query)
    if kind not in ("ssh", "adb") or not rest.startswith("//"):
        own = own_machine(address)
        return Provided(name, own, query) if own else None
    where, slash, path = rest.removeprefix("//").partition("/")
    folder = unquote(slash + path) if path else ""
    if not folder.isprintable():
        raise ValueError("its folder holds a control character")
    machine = AdbMachine(_word(unquote(where), "serial")) if kind == "adb" else _ssh_machine(where)
    return Target(name, machine, folder, query)


def _ssh_machine(where: str) -> SshMachine:
    user, at, host = where.rpartition("@")
    if ":" in user:
        raise ValueError("a password would be stored with the results; use a key")
    try:
        port = urlsplit(f"//{host}").port
    except ValueError:
        port = 0
    if port == 0:
        raise ValueError("its port must be a number from 1 to 65535, and an IPv6 address needs [brackets]")
    # Not urlsplit's hostname, which is in lower case: a Host line of the user's configuration need not be.
    host = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return SshMachine(_word(host, "host"), _word(unquote(user), "user") if at else None, port)


def _word(text: str, what: str) -> str:
    """ssh may hand a host or a user to a shell, in a ProxyCommand."""
    if not re.fullmatch(r"[\w\[:][\w.:%@+\[\]-]*", text):
        raise ValueError(f"{text!r} is no {what}" if text else f"it needs a {what}")
    return text


def _read_cpuinfo(text: str) -> tuple[str, list[str]]:
    """The kinds of core, and the features that all cores have."""

    def values(key: str) -> list[str]:
        return list(dict.fromkeys(re.findall(rf"^(?:{key})\s*: (.+?)\r?$", text, re.MULTILINE)))

    # On Arm the kernel gives numbers only; lscpu and Arm's manuals have their names.
    parts = [f"implementer {'/'.join(values('CPU implementer'))} part {part}" for part in values("CPU part")]
    features = [set(line.split()) for line in values("flags|Features")]
    return ", ".join([*values("model name|Hardware|Model"), *parts]), sorted(set.intersection(*features or [set()]))
