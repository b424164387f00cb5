"""With this folder on PYTHONPATH, Python lacks what it lacks on macOS. The kernel and the libraries stay Linux's."""

import builtins
import ctypes
import errno
import io
import os
import platform
import select
import signal
import sys

import psutil

LINUX_ONLY = {
    os: "sched_getaffinity sched_setaffinity memfd_create pidfd_open waitid pipe2 eventfd posix_fadvise "
    "posix_fallocate fdatasync getxattr setxattr splice copy_file_range O_TMPFILE O_PATH O_DIRECT O_NOATIME",
    select: "epoll",
    signal: "pidfd_send_signal sigtimedwait sigwaitinfo",
    psutil.Process: "memory_maps cpu_affinity cpu_num io_counters ionice rlimit",
}
GLIBC_ONLY = {"malloc_trim", "mallopt", "prctl", "dl_iterate_phdr", "sched_setaffinity"}
real_open, real_symbol, real_killpg = open, ctypes.CDLL.__getitem__, os.killpg
images = []


def called_from(package):
    return sys._getframe(2).f_globals.get("__name__", "").startswith(package)


def without_proc(function):
    def call(*arguments, **options):
        path = arguments[0] if arguments and isinstance(arguments[0], str | os.PathLike) else ""
        # On macOS psutil has system calls in its place.
        if str(path).startswith(("/proc", "/sys/")) and not called_from("psutil"):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        return function(*arguments, **options)

    return call


def for_the_suite(answer, function):
    """torch would look for .dylib files."""
    return lambda: answer if called_from("edge_cts") else function()


def killpg(group, number):
    if psutil.pid_exists(group) and psutil.Process(group).status() == psutil.STATUS_ZOMBIE:
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))
    real_killpg(group, number)


def count_images():
    with real_open("/proc/self/maps", "rb") as maps:
        names = {line[line.index(b"/") : -1] for line in maps if b" r-xp " in line and b"/" in line}
    images[:] = map(ctypes.create_string_buffer, [*names, b"/usr/lib/libSystem.B.dylib"])
    return len(images)


DYLD = {
    "_dyld_image_count": ctypes.CFUNCTYPE(ctypes.c_uint32)(count_images),
    "_dyld_get_image_name": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32)(lambda at: ctypes.addressof(images[at])),
}


def symbol(library, name):
    if name in GLIBC_ONLY:
        raise AttributeError(name)
    if name in DYLD:  # with no types declared, as any symbol has at first
        return library._FuncPtr(ctypes.cast(DYLD[name], ctypes.c_void_p).value)
    return real_symbol(library, name)


for owner, names in LINUX_ONLY.items():
    for name in filter(vars(owner).__contains__, names.split()):
        delattr(owner, name)
builtins.open = io.open = staticmethod(without_proc(open))  # a class may hold it, as it may a built-in
os.listdir, os.killpg = without_proc(os.listdir), killpg
platform.system, platform.machine = for_the_suite("Darwin", platform.system), for_the_suite("arm64", platform.machine)
ctypes.CDLL.__getitem__ = symbol
