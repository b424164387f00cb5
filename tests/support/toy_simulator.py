"""The toy delegate inside ExecuTorch's real runtime. `spoil` changes the outputs that its simulator gives."""

import json

import toy_delegate

from edge_cts.backends.simulator import SimulatedBackend, Simulator


class ToySimulator(Simulator):
    def __init__(self, blob, spoil):
        self.blob, self.spoil, code = blob, spoil, json.loads(blob)
        self.input_count, self.output_count = len(code["inputs"]), len(code["outputs"])

    def run(self, inputs, slots):
        self.seen = inputs, slots
        return self.spoil(toy_delegate.execute(self.blob, *inputs))


class Toy(SimulatedBackend):
    delegate_ids = ("ToyDelegate",)

    def __init__(self, options=None, spoil=list):
        super().__init__(options)
        self.spoil, self.made = spoil, []

    def partitioners(self, precision):
        return [toy_delegate.ToyPartitioner()]

    def simulator(self, delegate, named_data):
        self.made.append(ToySimulator(delegate.blob, self.spoil))
        return self.made[-1]
