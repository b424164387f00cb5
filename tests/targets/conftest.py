import subprocess

import pytest
from remote import Sshd

import tools
from edge_cts.conformance.harness import devices
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings

# It takes over the system call that the runner makes around each execution, and does what the file FAULT says.
LIBRARY = r"""
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" off_t lseek(int fd, off_t offset, int whence) noexcept {
  static int marks = 0;
  char fault[32] = "";
  const char* path = getenv("FAULT");
  if (FILE* file = fd == -1 ? fopen(path, "r") : nullptr) {
    fscanf(file, "%31s", fault);
    fclose(file);
  }
  marks += fd == -1;
  auto is = [&](const char* name) { return strcmp(fault, name) == 0; };
  if (is("crash") || (is("crash-when-worn") && marks > 6)) {
    printf("kernel says: about to fall \xff\n");
    raise(SIGSEGV);
  }
  if (is("exit")) exit(0);
  if (is("unready") || is("unready-once") || is("grumble")) puts("[ERROR] no accelerator, error 1008");
  if (is("unready-once")) unlink(path);
  if (is("unready") || is("unready-once")) abort();
  cpu_set_t cores;
  if (is("crash-if-pinned") && !sched_getaffinity(0, sizeof(cores), &cores) && CPU_COUNT(&cores) == 1) {
    printf("pinned to %d\n", sched_getcpu());
    abort();
  }
  if (is("wander")) sched_setaffinity(0, sizeof(cores), (cpu_set_t*)memset(&cores, 255, sizeof(cores)));
  if (is("hang-once") || is("terminated-once") || is("killed-once")) unlink(path);
  if (is("terminated-once")) raise(SIGTERM);
  if (is("killed-once")) raise(SIGKILL);
  while (is("hang") || is("hang-once")) pause();
  while (is("hoard")) memset(malloc(1 << 22), 1, 1 << 22), usleep(5000);
  return syscall(SYS_lseek, fd, offset, whence);
}
"""


@pytest.fixture(scope="session")
def faults_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    command = [
        tools.require("g++"),
        "-w",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libfaults.so",
        "-xc++",
        "-",
        "-olibfaults.so",
    ]
    subprocess.run(command, input=LIBRARY, text=True, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def shared_runner(faults_folder):
    """One fork server lowers for all these tests."""
    with Runner(Settings()) as runner:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("UNSTABLE_FOLDER", str(faults_folder))
            runner.process("unstable:Unstable")
        with runner.sharing_lowerings():
            yield runner


@pytest.fixture
def runner(shared_runner):
    """With no target started."""
    yield shared_runner
    shared_runner.devices.close()
    shared_runner.devices = devices.Devices(shared_runner.settings)


@pytest.fixture
def fault(faults_folder):
    """Write to it what the runner is to do when it next executes a program."""
    yield faults_folder / "the fault"
    (faults_folder / "the fault").unlink(missing_ok=True)


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    server = Sshd(tmp_path_factory.mktemp("sshd"))
    monkeypatch.setenv("EDGE_CTS_SSH", f"ssh -F {server.config}")
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(devices, "RETRY_PAUSES", (0, 0))
    # No test may reach the user's own ssh files, whatever it does with an ssh:// name.
    monkeypatch.setenv("EDGE_CTS_SSH", "false")
