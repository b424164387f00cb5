"""An sshd on loopback with keys of its own, and a stand-in for adb whose "device" is a folder."""

import contextlib
import getpass
import os
import shlex
import socket
import subprocess
import time
from pathlib import Path

import psutil

import tools

SERIAL = "R58M-stand.in:5555"

_ADB = """#!/bin/sh
[ "$1" = -s ] || {{ echo "adb: more than one device/emulator" >&2; exit 1; }}
[ "$2" = {serial} ] && [ ! -e {root}/unplugged ] || {{ echo "adb: device '$2' not found" >&2; exit 1; }}
shift 2
echo "$1" >> {root}/commands
on_device() {{
  printf %s "$1" | sed -E -e 's#/data/local/tmp#'{root}'/tmp#g' -e 's#/sys/devices/system/cpu#'{root}'/cpu#g' \\
    -e 's#/proc/(meminfo|[$][$]/oom_score_adj)#'{root}'/proc/\\1#g' -e 's#/proc/[$][$]/#/proc/#g'
}}
case "$1" in
  push) cp "$2" "$(on_device "$3")" && chmod 666 "$(on_device "$3")" && echo "$2: 1 file pushed." ;;
  shell) [ "$2" = -T ] && shift 2 && exec env -i PATH={root}/system:{path} sh -c "$(on_device "$*")" ;;
  *) echo "adb: unknown command $1" >&2; exit 1 ;;
esac
"""
_GETPROP = """#!/bin/sh
case "$1" in ro.build.version.release) echo 15 ;; ro.soc.model) echo '{soc}' ;; *) echo ;; esac
"""


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def stand_in_adb(root, monkeypatch, soc="SM8650", path="/usr/bin:/bin"):
    """Puts it first on PATH. The device's /data/local/tmp is root/tmp, and root/unplugged takes it away.

    Its kernel's files are in root/cpu and root/proc, for a test to write.
    """
    for folder in ("tmp", "cpu", "proc"):
        (root / folder).mkdir(parents=True)
    write_script(root / "bin" / "adb", _ADB.format(serial=SERIAL, root=shlex.quote(str(root)), path=path))
    write_script(root / "system" / "getprop", _GETPROP.format(soc=soc))
    monkeypatch.setenv("PATH", f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}")


def only_applets(folder, program):
    """A folder for PATH, with the commands of busybox or toybox and no others."""
    binary = tools.require(program)
    folder.mkdir()
    for name in subprocess.check_output([binary, *["--list"] * (program == "busybox")], text=True).split():
        (folder / name).symlink_to(binary)
    return folder


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class Sshd:
    """Neither it nor its clients read the user's or the system's ssh files."""

    def __init__(self, folder):
        self.program, self.folder = tools.require("sshd", "ssh", "ssh-keygen"), folder
        for key in ("host", "client", "stranger"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.target = f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}"
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/client.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nPermitUserRC no\n"
            f"KexAlgorithms curve25519-sha256\nSetEnv HOME={folder}\nAcceptEnv *\n"
        )
        self.config = self.client_config("config", trusting="host")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # sshd's empty chroot, which its service would make
        self.start()

    def client_config(self, name, trusting):
        known = self.folder / f"{name}.known_hosts"
        known.write_text(f"[127.0.0.1]:{self.port} {(self.folder / f'{trusting}.pub').read_text()}" if trusting else "")
        (self.folder / name).write_text(
            f"Host Board Lab-*\n  HostName 127.0.0.1\n  Port {self.port}\n"
            f"Host *\n  IdentityFile {self.folder}/client\n  IdentitiesOnly yes\n  IdentityAgent none\n"
            f"  UserKnownHostsFile {known}\n  GlobalKnownHostsFile {os.devnull}\n  UpdateHostKeys no\n"
            "  SendEnv PYTHONPATH EDGE_CTS_CACHE STORED_PROGRAMS\n"
        )
        return self.folder / name

    def start(self):
        log = self.folder / "sshd.log"
        log.write_text("")
        self.process = subprocess.Popen([self.program, "-D", "-f", self.folder / "sshd_config", "-E", log])
        eventually(lambda: "listening" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def sessions(self):
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [process] if process.name().startswith("sshd") else []
        return found

    def drop_connections(self):
        for session in self.sessions():
            with contextlib.suppress(psutil.NoSuchProcess):
                session.kill()

    def stop(self):
        if self.process.poll() is None:
            psutil.Process(self.process.pid).suspend()  # so that no connection comes in between
            self.drop_connections()
            self.process.kill()
            self.process.wait()
