"""The table of element types. Keys, loads and conversions are all derived from its rows."""

from typing import Any, Literal, NamedTuple

import numpy as np

from gpucli.types.minifloats import Minifloat
from gpucli.types.times import UNITS

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]


class ElementType(NamedTuple):
    name: str
    kind: Literal["bool", "unsigned", "signed", "float", "date", "duration"]
    size: int  # Of a value's bits, as kernels and order keys have them.
    stored_code: str  # NumPy's code for its bytes.
    decoded_code: str  # And for its values, where NumPy has no such type. Its bits are then the upper ones.
    fraction_bits: int = 0
    minifloat: Minifloat | None = None  # It is stored as a byte, which each load decodes to the bits of a bf16.

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "duration")

    @property
    def unit(self) -> str:
        """Of a time's ticks."""
        return np.datetime_data(self.dtype)[0]

    @property
    def has_nan(self) -> bool:
        """A time's is NaT."""
        return self.kind in ("float", "date", "duration")

    @property
    def as_computed(self) -> "ElementType":
        """The type whose bits a kernel holds and writes for these values."""
        return BF16 if self.minifloat else self

    @property
    def wgsl_name(self) -> str:
        """It ends the names of the type's functions. Types that share one share their kernels."""
        return "time" if self.is_time else self.as_computed.name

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
        return 1 << (8 * self.size - 1) if self.kind not in ("bool", "unsigned") else 0

    @property
    def infinity_bits(self) -> int:
        """Of a float. Larger magnitudes are NaN."""
        return self.sign_bit - (1 << self.fraction_bits)

    @property
    def exponent_bias(self) -> int:
        return self.infinity_bits >> (self.fraction_bits + 1)

    @property
    def largest(self) -> float:
        """A float's largest finite value."""
        code = self.minifloat.largest_code if self.minifloat else self.infinity_bits - 1
        return float(self.from_stored(np.array([code], np.uint64))[0])

    def holds_exactly(self, other: "ElementType") -> bool:
        """Whether every value of the other type is one of this type's."""
        if other.is_float:
            return self.fraction_bits >= other.fraction_bits and self.exponent_bias >= other.exponent_bias
        if self.is_float:
            return 8 * other.size <= self.fraction_bits + 1
        if self.kind == other.kind or other.kind == "bool":
            return self.size >= other.size
        return self.kind == "signed" and self.size > other.size

    def from_stored(self, stored: Array) -> Array:
        """For a type that NumPy lacks: the values of items that it has read as unsigned integers."""
        return self.minifloat.decoded(stored) if self.minifloat else self.from_bits(stored)

    def to_stored(self, values: Array) -> Array:
        """The reverse, and for any other type the bits."""
        return self.minifloat.encoded(values) if self.minifloat else self.to_bits(values).astype(f"<u{self.size}")

    def narrowed(self, values: Array) -> Array:
        """As `to_stored`, for values that came from bf16 or fp8 and so need no rounding."""
        bits = (values.astype(np.float32, copy=False).view(np.uint32) >> 16).astype(np.uint16)
        return self.minifloat.codes_of(bits) if self.minifloat else bits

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


def _minifloat(name: str, minifloat: Minifloat) -> ElementType:
    return ElementType(name, "float", 2, "u1", "f4", 7, minifloat)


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
        _minifloat("f8_e4m3", Minifloat(3, bias=7, family="fn")),
        _minifloat("f8_e5m2", Minifloat(2, bias=15, family="ieee")),
        _minifloat("f8_e4m3fnuz", Minifloat(3, bias=8, family="fnuz")),
        _minifloat("f8_e5m2fnuz", Minifloat(2, bias=16, family="fnuz")),
        _minifloat("f8_e8m0", Minifloat(0, bias=127, family="powers")),
        *(ElementType(f"datetime64[{unit}]", "date", 8, f"M8[{unit}]", f"M8[{unit}]") for unit in UNITS),
        *(ElementType(f"timedelta64[{unit}]", "duration", 8, f"m8[{unit}]", f"m8[{unit}]") for unit in UNITS),
    )
}
BOOL, U32, I64, U64, BF16, F32, F64 = (TYPES[name] for name in ("bool", "u32", "i64", "u64", "bf16", "f32", "f64"))
# The names that NumPy, PyTorch and ml_dtypes use, such as float32.
LONG_NAMES = {
    **{row.dtype.name: name for name, row in TYPES.items() if row.stored_code == row.decoded_code and not row.is_time},
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8_e4m3",
    "float8_e5m2": "f8_e5m2",
    "float8_e4m3fnuz": "f8_e4m3fnuz",
    "float8_e5m2fnuz": "f8_e5m2fnuz",
    "float8_e8m0fnu": "f8_e8m0",
}


def time_type(kind: str, unit: str) -> ElementType:
    return TYPES[f"{'datetime64' if kind == 'date' else 'timedelta64'}[{unit}]"]


def missing(element: ElementType) -> Any:
    """What an array of figures about such items has where there is none: NaN, or for times NaT."""
    return element.dtype.type("NaT", element.unit) if element.is_time else np.nan


def as_number(value: Any) -> Any:
    """A NumPy scalar as an int or a float. A time gives its ticks."""
    return (value.astype(np.int64) if value.dtype.kind in "mM" else value).item()


def real_type(element: ElementType) -> ElementType:
    """The float type in which a GPU does arithmetic on these elements."""
    return F64 if element == F64 else F32


def sum_type(element: ElementType) -> ElementType:
    """That of a sum or a product of these elements."""
    if element.is_time:
        return element
    return real_type(element) if element.is_float else U64 if element.kind == "unsigned" else I64


def mean_type(element: ElementType) -> ElementType:
    """That of a mean, a norm and the like."""
    return real_type(element) if element.is_float else F64
