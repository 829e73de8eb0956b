"""The floats of one byte, on the host. wgsl/functions/minifloat.wgsl does the same on a GPU."""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

_Array = np.ndarray[Any, np.dtype[Any]]
_SIGN = 0x80


class Minifloat(NamedTuple):
    """How a byte, its *code*, stands for a number. bf16 holds every such number exactly."""

    fraction_bits: int
    bias: int
    # ieee: infinities and NaN, as in f16. fn: no infinity, and NaN only where all other bits are set.
    # fnuz: no infinity, and NaN in place of -0.0. powers: only powers of two, with no sign or zero, and 0xff for NaN.
    family: Literal["ieee", "fn", "fnuz", "powers"]

    @property
    def largest_code(self) -> int:
        """That of the largest finite value."""
        return {"ieee": 0x7F - (1 << self.fraction_bits), "fn": 0x7E, "fnuz": 0x7F, "powers": 0xFE}[self.family]

    @property
    def nan_code(self) -> int:
        return {"fnuz": _SIGN, "powers": 0xFF}.get(self.family, 0x7F)

    @property
    def overflow_code(self) -> int:
        """What a number beyond the range becomes: infinity if there is one, and otherwise NaN."""
        return self.largest_code + 1

    def decoded(self, codes: _Array) -> _Array:
        """As f32."""
        return np.asarray(_values(self)[codes])

    def codes_of(self, bf16_bits: _Array) -> _Array:
        """As `encoded`, and much quicker, for values that a bf16 holds."""
        return np.asarray(_codes_by_bf16(self)[bf16_bits])

    def encoded(self, values: _Array) -> _Array:
        """The codes of the nearest values. Ties go to the even code, or among powers of two upwards."""
        values, sizes = values.astype(np.float64), _sizes(self)
        halfway = (sizes[:-1] + sizes[1:]) / 2
        down, up = (np.searchsorted(halfway, np.abs(values), side) for side in ("left", "right"))
        if self.family == "powers":
            return np.where(values > 0, up, self.nan_code).astype(np.uint8)
        codes = np.where(np.isnan(values), self.nan_code, np.where(down % 2, up, down))
        is_negative = np.signbit(values) & ((codes != 0) | (self.family != "fnuz"))
        return np.asarray(codes | is_negative * _SIGN, np.uint8)


@functools.cache
def _sizes(minifloat: Minifloat) -> _Array:
    """For each code without a sign, up to the overflow code as if that were one more finite value."""
    exponents, fractions = np.divmod(np.arange(minifloat.overflow_code + 1), 1 << minifloat.fraction_bits)
    if minifloat.family == "powers":
        return np.asarray(np.ldexp(1.0, exponents - minifloat.bias))
    mantissas = (exponents > 0) + fractions / (1 << minifloat.fraction_bits)
    return np.asarray(np.ldexp(mantissas, np.maximum(exponents, 1) - minifloat.bias))


@functools.cache
def _values(minifloat: Minifloat) -> _Array:
    """For all 256 codes."""
    values = np.full(256, np.nan, np.float32)
    values[: minifloat.overflow_code] = _sizes(minifloat)[:-1]
    if minifloat.family == "ieee":
        values[minifloat.overflow_code] = np.inf
    if minifloat.family != "powers":
        values[_SIGN:] = -values[:_SIGN]
        values[minifloat.nan_code] = np.nan
    return values


@functools.cache
def _codes_by_bf16(minifloat: Minifloat) -> _Array:
    with np.errstate(invalid="ignore"):  # Some of those bits are signalling NaN.
        return minifloat.encoded((np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32))
