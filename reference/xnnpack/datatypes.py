"""XNNPACK's data types, under its names."""

from edge_cts.reference.emitted.graph import ElementType


class DataType(ElementType):
    """The third field tells apart the types that are stored alike here."""

    fp32 = ("float32", False)
    fp16 = ("float16", False)
    bf16 = ("float32", False, "numpy has no bfloat16")
    int32 = ("int32", False)
    qint8 = ("int8", True)
    quint8 = ("uint8", True)
    qint32 = ("int32", True)
    qcint8 = ("int8", True, "by channel")
    qcint32 = ("int32", True, "by channel")
    qcint4 = ("int8", True, "by channel, unpacked")
    qbint4 = ("int8", True, "by block, unpacked")
    qdint8 = ("float32", True, "dynamic, as real values")
