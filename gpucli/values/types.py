"""The table of element types. Keys, loads and conversions are all derived from its rows."""

from typing import Any, Literal, NamedTuple

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]


class ElementType(NamedTuple):
    name: str
    kind: Literal["bool", "unsigned", "signed", "float"]
    size: int
    stored_code: str  # NumPy's code for its bytes.
    decoded_code: str  # And for its values, where NumPy has no such type. Its bits are then the upper ones.
    fraction_bits: int = 0

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def dtype(self) -> DType:
        return np.dtype(f"<{self.decoded_code}")

    @property
    def gpu_size(self) -> int:
        """A GPU holds values in whole words."""
        return max(4, self.size)

    @property
    def all_bits(self) -> int:
        """Also the largest order key, which every NaN has."""
        return (1 << 8 * self.size) - 1

    @property
    def sign_bit(self) -> int:
        """Zero for a type without a sign."""
        return 1 << 8 * self.size - 1 if self.kind in ("signed", "float") else 0

    @property
    def infinity_bits(self) -> int:
        """Of a float. Larger magnitudes are NaN."""
        return self.sign_bit - (1 << self.fraction_bits)

    @property
    def exponent_bias(self) -> int:
        return self.infinity_bits >> self.fraction_bits + 1

    def holds_exactly(self, other: "ElementType") -> bool:
        """Whether every value of the other type is one of this type's."""
        if other.is_float:
            return self.fraction_bits >= other.fraction_bits and self.exponent_bias >= other.exponent_bias
        if self.is_float:
            return 8 * other.size <= self.fraction_bits + 1
        if self.kind == other.kind or other.kind == "bool":
            return self.size >= other.size
        return self.kind == "signed" and self.size > other.size

    def from_bits(self, bits: Array) -> Array:
        """The values that have these bits, given as unsigned integers of any size."""
        if self.kind == "bool":
            return np.asarray(bits != 0)
        dtype = self.dtype
        widened = bits.astype(f"<u{dtype.itemsize}")
        return np.asarray(widened << 8 * (dtype.itemsize - self.size)).view(dtype)

    def to_bits(self, values: Array) -> Array:
        """The bits of decoded values, as uint64."""
        return np.asarray(values.view(f"<u{values.itemsize}").astype(np.uint64) >> 8 * (values.itemsize - self.size))


TYPES = {
    row.name: row
    for row in (
        ElementType("bool", "bool", 1, "b1", "b1"),
        ElementType("u8", "unsigned", 1, "u1", "u1"),
        ElementType("u16", "unsigned", 2, "u2", "u2"),
        ElementType("u32", "unsigned", 4, "u4", "u4"),
        ElementType("u64", "unsigned", 8, "u8", "u8"),
        ElementType("i8", "signed", 1, "i1", "i1"),
        ElementType("i16", "signed", 2, "i2", "i2"),
        ElementType("i32", "signed", 4, "i4", "i4"),
        ElementType("i64", "signed", 8, "i8", "i8"),
        ElementType("bf16", "float", 2, "u2", "f4", fraction_bits=7),
        ElementType("f16", "float", 2, "f2", "f2", fraction_bits=10),
        ElementType("f32", "float", 4, "f4", "f4", fraction_bits=23),
        ElementType("f64", "float", 8, "f8", "f8", fraction_bits=52),
    )
}
BOOL, U32, I64, U64, F32, F64 = (TYPES[name] for name in ("bool", "u32", "i64", "u64", "f32", "f64"))
# NumPy's names, such as float32.
LONG_NAMES = {row.dtype.name: name for name, row in TYPES.items() if name != "bf16"} | {"bfloat16": "bf16"}


def real_type(element: ElementType) -> ElementType:
    """The float type in which a GPU does arithmetic on these elements."""
    return F64 if element == F64 else F32
