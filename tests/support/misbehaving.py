"""Adapters that die, hang or refuse."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

from interpreting import Interpreting

from edge_cts.backends.base import Unavailable


def hang():
    helper = subprocess.Popen(["sleep", "600"])
    if report := os.environ.get("HANGING_PIDS"):
        Path(report).write_text(f"{os.getppid()} {os.getpid()} {helper.pid}\n")
    time.sleep(600)


class Unruly(Interpreting):
    """Each of these operators misbehaves in its own way, and the rest are right."""

    def lower(self, module, inputs, dynamic_shapes, precision):
        program = super().lower(module, inputs, dynamic_shapes, precision)
        ops = {node.op for node in program.nodes}
        if "aten.floor.default" in ops:
            raise NotImplementedError("no builder for floor")
        if "aten.ceil.default" in ops:
            os.abort()
        return program

    def load(self, program):
        if any(node.op == "aten.abs.default" for node in program.nodes):
            raise RuntimeError("error 0x12")
        return super().load(program)

    def takes(self, op):
        return "neg" not in op

    def op_sin(self, op, arguments):
        ctypes.CDLL(None).dprintf(2, b"kernel says: <b>about to fall</b> \xff\n")
        ctypes.string_at(0)

    def op_cos(self, op, arguments):
        os._exit(0)

    def op_tanh(self, op, arguments):
        hang()

    def op_exp(self, op, arguments):
        hoard = []
        while True:
            hoard.append(bytearray(b"x") * 2**26)

    def op_log(self, op, arguments):
        raise ValueError("no such kernel")

    def op_sqrt(self, op, arguments):
        return op(**arguments) * 1.03


class Spawned(Unruly):
    start_method = "spawn"


class AlwaysCrashes(Interpreting):
    def lower(self, module, inputs, dynamic_shapes, precision):
        ctypes.string_at(0)


class NeedsSdk(Interpreting):
    def prepare(self):
        raise Unavailable("the Acme SDK is not installed", "pip install acme-sdk")


class RaisesInPrepare(Interpreting):
    def prepare(self):
        os.write(2, b"ERROR: no licence server\n")
        self.open_sdk()

    def open_sdk(self):
        raise KeyError("ACME_HOME")


class DiesInPrepare(RaisesInPrepare):
    def open_sdk(self):
        os.abort()
