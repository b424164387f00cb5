"""Leaves a graph no constants but the weights of its layers.

XNNPACK copies those when it loads, and reads any other constant where it lies. But executorch 1.5.1 frees them all
after loading, if it is built with its weights cache, as it is by default for Android and Apple's systems. So each other
constant becomes the weights of a linear layer, whose input is a 1 that padding makes.
"""

from dataclasses import replace
from functools import cache

from edge_cts.reference.emitted.graph import Graph, Tensor
from edge_cts.reference.emitted.values import decode
from edge_cts.reference.xnnpack.datatypes import DataType
from edge_cts.reference.xnnpack.lowering import XnnpackOps


def with_only_weights(graph: Graph) -> Graph:
    ops = _OtherNames()

    @cache
    def one() -> Tensor:
        x = graph.inputs[0]
        if rank := len(x.shape):
            x = ops.emit("StaticSlice", [x], [1] * rank, num_dims=rank, offsets=[0] * rank, sizes=[1] * rank)
        x = ops.reshape(x, (1, 1))
        x = x if x.dtype is DataType.fp32 else ops.convert(x, DataType.fp32)
        return ops.slice(ops.pad(x, [(0, 0), (1, 0)], 1.0), 1, range(1))

    @cache
    def computed(constant: Tensor) -> Tensor:
        assert constant.data is not None
        column = ops.constant(decode(constant, constant.data).reshape(-1, 1), one())
        wide = ops.reshape(ops.fully_connected(one(), column, None), constant.shape)
        return wide if constant.dtype is DataType.fp32 else ops.convert(wide, constant.dtype, constant.encoding)

    for op in graph.ops:
        loose = op.inputs[:1] if op.type in ops.layers else op.inputs
        inputs = [x if x.data is None else computed(x) for x in loose]
        ops.ops.append(replace(op, inputs=(*inputs, *op.inputs[len(loose) :])))
    return replace(graph, ops=tuple(ops.ops))


class _OtherNames(XnnpackOps):
    def _name(self, stem: str) -> str:
        return super()._name(f"constant.{stem}")
