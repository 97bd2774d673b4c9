"""Every dtype, and its spelling in each format. loader/format/dtypes.h is the table for C++."""

from typing import NamedTuple


class DType(NamedTuple):
    #: Its attribute of `torch`.
    name: str
    #: Empty if we neither read nor write it in that format.
    safetensors: str
    #: The `ScalarType` of a .pt2 archive's schema.
    pt2: int


DTYPES = (
    DType("bool", "BOOL", 12),
    DType("uint8", "U8", 1),
    DType("int8", "I8", 2),
    DType("int16", "I16", 3),
    DType("int32", "I32", 4),
    DType("int64", "I64", 5),
    DType("float16", "F16", 6),
    DType("bfloat16", "BF16", 13),
    DType("float32", "F32", 7),
    DType("float64", "F64", 8),
    DType("uint16", "U16", 28),
    DType("uint32", "U32", 34),
    DType("uint64", "U64", 35),
    DType("complex64", "", 10),
    DType("complex128", "", 11),
)
