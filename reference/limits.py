"""What a backend may declare that it is not for. Reports read it too, so it imports no torch."""

from enum import StrEnum


class Limit(StrEnum):
    """The closed list. Whether a case is beyond one can be told from the case alone."""

    STATIC_SHAPES = "static-shapes"  # no size of any tensor depends on the inputs
    CONTIGUOUS = "contiguous"  # inputs, weights and buffers are, and no operator asks for channels-last
    NO_STATE = "no-state"  # no call changes a buffer or a parameter
