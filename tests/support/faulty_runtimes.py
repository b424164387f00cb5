"""Adapters that are wrong in control flow or in how they keep a program, each with a case that catches it."""

import copy
import weakref

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.backends.base import Backend, Program

OPERATORS, ATEN = torch.ops.higher_order, torch.ops.aten
FAULTS = {}  # by name: the adapter, and the case that catches it
_EXPORTED = []


def caught_by(case_id):
    def register(adapter):
        FAULTS[adapter.__name__] = adapter, case_id
        return adapter

    return register


class Loaded(torch.fx.Interpreter):
    def __init__(self, module, backend):
        super().__init__(module)
        self.backend, self.calls, self.first = backend, 0, None

    def __call__(self, *inputs):
        self.calls += 1
        self.first = self.first or inputs
        return self.backend.call(self, inputs)

    def call_function(self, target, args, kwargs):
        return self.backend.operator(target, args, kwargs)


class Sound(Backend):
    """Its programs stay in this process, which spares saving them."""

    delegates, threads = False, 1

    def lower(self, module, inputs, dynamic_shapes, precision):
        _EXPORTED.append(torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes).module(check_guards=False))
        return Program("number", {"number": b"%d" % (len(_EXPORTED) - 1)}, [])

    def load(self, program):
        return Loaded(copy.deepcopy(_EXPORTED[int(program.files["number"])]), self)

    def set_threads(self, count):
        self.threads = count

    def call(self, loaded, inputs):
        return tree_leaves(loaded.run(*inputs, enable_io_processing=False))

    def operator(self, target, args, kwargs):
        return target(*args, **kwargs)


@caught_by("conv2d/form_channels_last")
class LayoutUnread(Sound):
    def call(self, loaded, inputs):
        return super().call(loaded, [x.as_strided(x.shape, torch.empty(x.shape).stride()) for x in inputs])


@caught_by("relaid/conv")
class LayoutOfFirstCall(Sound):
    def call(self, loaded, inputs):
        return super().call(loaded, [inputs[0].as_strided(inputs[0].shape, loaded.first[0].stride())])


class RefusesOtherLayouts(Sound):
    """It is right, though of no use after that."""

    def call(self, loaded, inputs):
        if inputs[0].stride() != loaded.first[0].stride():
            loaded.module = None
            raise ValueError("another layout")
        return super().call(loaded, inputs)


@caught_by("relu/form_dynamic2")
class NeverShrinks(Sound):
    def call(self, loaded, inputs):
        (result,) = super().call(loaded, inputs)
        loaded.rows = max(len(result), getattr(loaded, "rows", 0))
        return [result.resize_(loaded.rows, *result.shape[1:])]


@caught_by("growth/linear")
class RoomForEightTimesTheFirst(Sound):
    def call(self, loaded, inputs):
        (result,) = super().call(loaded, inputs)
        result[8 * len(loaded.first[0]) :] = 0
        return [result]


@caught_by("calls/stateless")
class CounterOfOneByte(Sound):
    """It takes a call whose number it has seen for one that it has made."""

    def call(self, loaded, inputs):
        return vars(loaded).setdefault(f"result{loaded.calls % 256}", super().call(loaded, inputs))


@caught_by("calls/recurrent")
class StateLostAfter16Calls(Sound):
    def call(self, loaded, inputs):
        for buffer in loaded.module.buffers() if loaded.calls == 17 else ():
            buffer.zero_()
        return super().call(loaded, inputs)


@caught_by("threads/linear")
class RemainderOfSplitLost(Sound):
    def call(self, loaded, inputs):
        (result,) = super().call(loaded, inputs)
        result[len(result) // self.threads * self.threads :] = 0
        return [result]


@caught_by("neighbours/linear")
class WeightsCachedByShape(Sound):
    def load(self, program):
        loaded = super().load(program)
        for weight in loaded.module.parameters():
            weight.data = vars(self).setdefault(str(weight.shape), weight.data)
        return loaded


@caught_by("neighbours/linear")
class WeightsOfTheLatest(Sound):
    def load(self, program):
        loaded = super().load(program)
        self.latest = loaded.module
        return loaded

    def call(self, loaded, inputs):
        return super().call(Loaded(self.latest, self), inputs)


@caught_by("neighbours/linear")
class OneOutputBuffer(Sound):
    def call(self, loaded, inputs):
        (result,) = super().call(loaded, inputs)
        return [vars(self).setdefault("output", result).copy_(result)]


@caught_by("neighbours/linear")
class UnloadingFreesAllWeights(Sound):
    def load(self, program):
        loaded, alive = super().load(program), vars(self).setdefault("alive", weakref.WeakSet())
        alive.add(loaded)
        weakref.finalize(loaded, lambda: [w.data.zero_() for each in alive for w in each.module.parameters()])
        return loaded


@caught_by("neighbours/state-same_program")
class InstancesShareState(Sound):
    def load(self, program):
        return Loaded(vars(self).setdefault(program.files["number"].decode(), super().load(program).module), self)


@caught_by("integer/slice_start")
class IntegerOfFirstCall(Sound):
    def call(self, loaded, inputs):
        return super().call(loaded, [a if isinstance(a, int) else b for a, b in zip(loaded.first, inputs, strict=True)])


@caught_by("integer/beyond_32_bits")
class IntegersOf32Bits(Sound):
    def call(self, loaded, inputs):
        return super().call(loaded, tree_map_only(int, lambda number: number % 2**32, inputs))


@caught_by("control/cond-two_in_a_row")
class BranchOfFirstCall(Sound):
    def operator(self, target, args, kwargs):
        if target is not OPERATORS.cond:
            return target(*args, **kwargs)
        return target(vars(self).setdefault(str(id(args[1])), args[0]), *args[1:])


@caught_by("control/cond-two_in_a_row")
class BranchesShareMemory(Sound):
    def operator(self, target, args, kwargs):
        result = target(*args, **kwargs)
        return [vars(self).setdefault("memory", result[0]).copy_(result[0])] if target is OPERATORS.cond else result


@caught_by("control/scan-recurrent")
class CarriesInHalfPrecision(Sound):
    def operator(self, target, args, kwargs):
        if target is not OPERATORS.scan:
            return target(*args, **kwargs)
        return target(lambda carried, *others: args[0](carried.half().float(), *others), *args[1:])


@caught_by("control/map-300_rows")
class LoopIndexOfOneByte(Sound):
    def operator(self, target, args, kwargs):
        if target is not OPERATORS.map_impl:
            return target(*args, **kwargs)
        body, (rows,), fixed = args
        return target(body, [rows[torch.arange(len(rows)) % 256]], fixed)


@caught_by("control/while_loop-counted")
class TestsAfterTheBody(Sound):
    def operator(self, target, args, kwargs):
        if target is not OPERATORS.while_loop:
            return target(*args, **kwargs)
        test, body, carried, fixed = args
        return target(test, body, tuple(body(*carried, *fixed)), fixed)


@caught_by("long/skips")
class LifetimesOf16Steps(Sound):
    """What was made longer ago has been written over."""

    def call(self, loaded, inputs):
        self.made = []
        return super().call(loaded, inputs)

    def operator(self, target, args, kwargs):
        self.made.append(target(*args, **kwargs))
        for old in self.made[:-16]:
            old.zero_()
        return self.made[-1]


class Drawing(Sound):
    """It is right, with another generator and another way to a normal distribution."""

    def uniform(self, shape):
        return torch.rand(shape, dtype=torch.float64, generator=vars(self).setdefault("source", torch.Generator()))

    def operator(self, target, args, kwargs):
        if target is ATEN.randn.default:
            return torch.special.ndtri(self.uniform(args[0])).float()
        return self.uniform(args[0]).float()


@caught_by("distribution/rand")
class BiasedDraws(Drawing):
    def uniform(self, shape):
        return super().uniform(shape) ** 1.1


@caught_by("distribution/rand")
class ShortPeriod(Drawing):
    def uniform(self, shape):
        return super().uniform([shape[0] // 2, shape[1]]).repeat(2, 1)


@caught_by("distribution/randn")
class NormalTooWide(Drawing):
    def operator(self, target, args, kwargs):
        return 1.12 * super().operator(target, args, kwargs)
