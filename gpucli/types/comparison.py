"""How NumPy values compare with literals and with each other."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, cast

import numpy as np

from gpucli.types.casts import converted
from gpucli.types.elements import TYPES, Array

Number = Fraction | float  # What users wrote is exact. A float is an infinity, NaN, -0.0, or worked out from others.

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


class Values(NamedTuple):
    array: Array
    type: str  # A layout name: bf16 and fp8 arrive as f32, but literals are still rounded to them.


def rounded(number: Number, type: str) -> np.floating[Any]:
    """The literal in a float type, by way of a Python float as in NumPy."""
    try:
        value = float(number)
    except OverflowError:
        value = math.inf if number > 0 else -math.inf
    element = TYPES[type]
    with np.errstate(all="ignore"):
        nearest = converted(np.array([value], element.dtype), element)[0]
        if element.minifloat and np.isnan(nearest):  # It is beyond a type that has no infinity, and stays there.
            return rounded(number, element.as_computed.name)
    return cast("np.floating[Any]", nearest)


def whole_neighbours(number: Number) -> tuple[int, int]:
    """The integers at or below and at or above the literal, kept near the 64-bit range."""
    near = max(-(2**65), min(number, 2**65))
    return math.floor(near), math.ceil(near)


def compare(symbol: str, left: Values, right: Values | Number) -> Any:
    """A bool for each item. It is exact, but a literal is rounded to a float's type. Only != holds of NaN or NaT."""
    if isinstance(right, Values):
        return _compare_arrays(symbol, left.array, right.array)
    if left.array.dtype.kind == "f":
        return COMPARISONS[symbol](left.array, rounded(right, left.type))
    if left.array.dtype.kind in "mM":
        holds, is_nat = compare(symbol, Values(left.array.view(np.int64), "i64"), right), np.isnat(left.array)
        return holds | is_nat if symbol == "!=" else holds & ~is_nat
    array = left.array.view("u1") if left.type == "bool" else left.array
    below, above = whole_neighbours(right)
    if symbol in ("==", "!=") and below != above:
        return np.full(array.shape, symbol == "!=")
    return COMPARISONS[symbol](array, above if symbol in ("<", ">=") else below)


def _compare_arrays(symbol: str, left: Array, right: Array) -> Any:
    with np.errstate(invalid="ignore"):
        if "f" in (left.dtype.kind, right.dtype.kind) and (_is_long_integer(left) or _is_long_integer(right)):
            return COMPARISONS[symbol](difference(left, right), 0)  # NumPy would round the integers.
        return COMPARISONS[symbol](left, right)


def difference(a: Array, b: Array) -> Array:
    """a - b as an f64. Converting 64-bit integers first would lose a small difference, so they go in two parts."""
    if a.dtype.kind in "mM":
        a, b = a.view(np.int64), b.view(np.int64)
    if not _is_long_integer(a) and not _is_long_integer(b):
        return np.asarray(np.subtract(a, b, dtype=np.float64))
    parts = _nearest_and_rest if "f" in (a.dtype.kind, b.dtype.kind) else _halves
    (a_high, a_low), (b_high, b_low) = parts(a), parts(b)
    return np.asarray((a_high - b_high) + (a_low - b_low))


def _is_long_integer(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.itemsize == 8


def _halves(integers: Array) -> tuple[Array, Array]:
    integers = integers if integers.itemsize == 8 else integers.astype(np.int64)
    return (integers >> 32 << 32).astype(np.float64), (integers & 0xFFFFFFFF).astype(np.float64)


def _nearest_and_rest(values: Array) -> tuple[Array, Array]:
    nearest = values.astype(np.float64)
    if values.dtype.kind == "f":
        return nearest, np.zeros(1)
    high, low = _halves(values)
    return nearest, (high - nearest) + low
