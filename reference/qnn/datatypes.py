"""QNN's data types, under its names."""

from edge_cts.reference.emitted.graph import ElementType


class DataType(ElementType):
    BOOL_8 = ("bool", False)
    INT_8 = ("int8", False)
    INT_16 = ("int16", False)
    INT_32 = ("int32", False)
    INT_64 = ("int64", False)
    UINT_8 = ("uint8", False)
    UINT_16 = ("uint16", False)
    UINT_32 = ("uint32", False)
    UINT_64 = ("uint64", False)
    FLOAT_16 = ("float16", False)
    FLOAT_32 = ("float32", False)
    SFIXED_POINT_4 = ("int8", True, "4 bits")
    SFIXED_POINT_8 = ("int8", True)
    SFIXED_POINT_16 = ("int16", True)
    SFIXED_POINT_32 = ("int32", True)
    UFIXED_POINT_8 = ("uint8", True)
    UFIXED_POINT_16 = ("uint16", True)
    UFIXED_POINT_32 = ("uint32", True)


DATA_TYPES = {dtype.value: dtype for dtype in DataType}
