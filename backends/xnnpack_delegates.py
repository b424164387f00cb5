"""What XNNPACK's delegates in a user's own program hold."""

from collections.abc import Iterator, Mapping

import numpy as np
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader

from edge_cts.backends.pte_delegates import Delegate, DelegateContents, DelegateReader, QuantizedWeight
from edge_cts.backends.xnnpack_capture import _member, _schema, read_graph
from edge_cts.reference.emitted.errors import NotInterpretable
from edge_cts.reference.emitted.graph import ChannelEncoding, Encoding

_ADDED_BY_THE_DELEGATE = {"XNNConvert", "XNNStaticTranspose"}
_WITH_WEIGHTS = {"FullyConnected", "Conv2d", "DepthwiseConv2d", "ConvTranspose2d"}
# The first of these types that a delegate has decides its precision.
_PRECISIONS = {
    "qbint4": "8da4w",
    "qcint4": "8da4w",
    "qdint8": "int8-dynamic",
    "qint8": "int8",
    "quint8": "int8",
    "qcint8": "int8-dynamic",
}


class XnnpackDelegates(DelegateReader):
    def contents(self, delegate: Delegate) -> DelegateContents:
        header = XNNHeader.from_bytes(delegate.blob[: XNNHeader.EXPECTED_LENGTH])
        table = _schema()["XNNGraphT"].InitFromPackedBuf(delegate.blob, header.flatbuffer_offset)
        codes = {getattr(each.xvalueUnion, "tensorValue", each.xvalueUnion).datatype for each in table.xvalues or ()}
        types = {_member("XNNDatatype", code).removeprefix("xnn_datatype_") for code in codes}
        operators = [_member("XNodeUnion", node.xnodeUnionType) for node in table.xnodes or ()]
        return DelegateContents(
            operators=[each for each in operators if each not in _ADDED_BY_THE_DELEGATE] or operators,
            quantized_as=[precision for name, precision in _PRECISIONS.items() if name in types][:1],
            named_data=[entry.namedKey.decode() for entry in table.constantData or () if entry.namedKey],
        )

    def quantized_weights(self, delegate: Delegate, named_data: Mapping[str, bytes]) -> Iterator[QuantizedWeight]:
        try:
            graph = read_graph(delegate.blob, named_data)
        except NotInterpretable:
            return
        for weight in (op.inputs[1] for op in graph.ops if op.type in _WITH_WEIGHTS):
            if weight.data is None:
                continue
            match weight.encoding:
                case None:  # A layer that was left in float is held to what 8 bits would keep.
                    step = float(np.abs(weight.data).max()) / 127 or 1.0
                    yield QuantizedWeight(weight.data.astype(np.float32) / step, np.array(step))
                case Encoding(scale, offset):
                    yield QuantizedWeight(weight.data.astype(np.int16) + offset, np.array(scale))
                case ChannelEncoding(scales, _, _, block) if block:
                    yield QuantizedWeight(weight.data, np.reshape(scales, (weight.shape[0], -1)).repeat(block, 1))
                case ChannelEncoding(scales, _, axis):
                    shape = [-1 if each == axis else 1 for each in range(len(weight.shape))]
                    yield QuantizedWeight(weight.data, np.reshape(scales, shape))
