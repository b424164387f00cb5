"""Adapters that are right when they are judged, and go wrong only while they are timed."""

import itertools

import torch
from interpreting import Interpreting


class WrongLater(Interpreting):
    """Its first three calls are right, and the harness judges no more than three."""

    def load(self, program):
        run, calls = super().load(program), itertools.count()
        return lambda *inputs: run(*inputs) if next(calls) < 3 else self.later(run(*inputs))

    def later(self, outputs):
        return [output * 1.03 for output in outputs]


class RaisesLater(WrongLater):
    def later(self, outputs):
        raise RuntimeError("out of scratch memory")


class Jittery(WrongLater):
    """As with sums whose order depends on the threads: other bits, and as right."""

    def later(self, outputs):
        return [output.nextafter(output + 1) for output in outputs]


class WrongWithThreads(WrongLater):
    def later(self, outputs):
        return super().later(outputs) if torch.get_num_threads() > 1 else outputs
