"""How NumPy values compare with literals and with each other, and so whether a parsed expression holds."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, cast

import numpy as np

from gpucli.values.syntax import COMPARISONS, MIRRORED, Compare, Expression, Logic, Number, Operand, Test
from gpucli.values.types import TYPES, Array


class Values(NamedTuple):
    array: Array
    type: str  # A layout name: bf16 arrives as f32, but literals are still rounded to bf16.


def rounded(number: Number, type: str) -> np.floating[Any]:
    """The literal in a float type, by way of a Python float as in NumPy."""
    try:
        value = float(number)
    except OverflowError:
        value = math.inf if number > 0 else -math.inf
    with np.errstate(all="ignore"):
        if type != "bf16":
            return cast("np.floating[Any]", TYPES[type].dtype.type(value))
        bits = int(np.float32(value).view("u4"))
    return np.uint32((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def whole_neighbours(number: Number) -> tuple[int, int]:
    """The integers at or below and at or above the literal, kept near the 64-bit range."""
    near = max(-(2**65), min(number, 2**65))
    return math.floor(near), math.ceil(near)


def holds(expression: Expression, look_up: Callable[[str], Values | Number | None]) -> Any:
    """A boolean, or an array of them. `look_up` gives None for a null, which fails every test."""

    def resolve(operand: Operand) -> Values | Number | None:
        return look_up(operand) if isinstance(operand, str) else operand

    match expression:
        case Logic("not", (term,)):
            return np.logical_not(holds(term, look_up))
        case Logic(word, terms):
            join = np.logical_and if word == "and" else np.logical_or
            return functools.reduce(join, (holds(term, look_up) for term in terms))
        case Test(function, operand):
            value = resolve(operand)
            if isinstance(value, Fraction):
                value = 0.0
            return value is not None and getattr(np, function)(getattr(value, "array", value))
        case Compare(symbol, left, right):
            return compare(symbol, resolve(left), resolve(right))


def compare(symbol: str, left: Values | Number | None, right: Values | Number | None) -> Any:
    if left is None or right is None:
        return False
    if not isinstance(left, Values):
        return compare(MIRRORED[symbol], right, left) if isinstance(right, Values) else COMPARISONS[symbol](left, right)
    if isinstance(right, Values):
        return _compare_arrays(symbol, left.array, right.array)
    if left.array.dtype.kind == "f":
        return COMPARISONS[symbol](left.array, rounded(right, left.type))
    array = left.array.view("u1") if left.type == "bool" else left.array
    below, above = whole_neighbours(right)
    if symbol in ("==", "!=") and below != above:
        return np.full(array.shape, symbol == "!=")
    return COMPARISONS[symbol](array, above if symbol in ("<", ">=") else below)


def _compare_arrays(symbol: str, left: Array, right: Array) -> Any:
    kinds = {left.dtype.kind, right.dtype.kind}
    if "f" in kinds and any(side.dtype.kind in "iu" and side.itemsize == 8 for side in (left, right)):
        left, right = left.astype(object), right.astype(object)  # NumPy would round the integers.
    with np.errstate(invalid="ignore"):
        return COMPARISONS[symbol](left, right)
