"""Arithmetic on literals alone. It is done at once, as Python does it, and gives a literal again.

So `2**63` and `1 << 40` are exact, and `x * (1 / 3)` stays in the type of x.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gpucli.expr.functions import FUNCTIONS
from gpucli.expr.syntax import Literal, Place
from gpucli.types.comparison import COMPARISONS, rounded

_MOST_BITS = 16384


def folded(function: str, operands: Sequence[Literal], place: Place) -> Literal:
    """The function must take operands of these kinds."""
    row = FUNCTIONS[function]
    if row.on_integers and all(operand.kind != "float" for operand in operands):
        return Literal(
            Fraction(_of_integers(function, [int(each.number) for each in operands], place)), "integer", place
        )
    with np.errstate(all="ignore"):
        return Literal(
            float(row.numpy(*(np.asarray(rounded(each.number, "f64")) for each in operands))), "float", place
        )


def literals_compare(symbol: str, left: Literal, right: Literal) -> bool:
    sides = [left.number, right.number]
    if any(isinstance(side, float) and side and math.isfinite(side) for side in sides):  # It has been rounded.
        sides = [float(rounded(side, "f64")) for side in sides]
    return bool(COMPARISONS[symbol](*sides))


def _of_integers(function: str, operands: list[int], place: Place) -> int:
    first, last = operands[0], operands[-1]
    if function in ("floor_divide", "remainder") and not last:
        return 0
    if function.endswith("shift") and last < 0:
        raise place.error(f"{place.part} shifts by a negative count", "shift the other way")
    bits = {"left_shift": last, "power": last * (abs(first).bit_length() - 1)}.get(function, 0)
    if max(bits, first.bit_length(), last.bit_length()) > _MOST_BITS:
        raise place.error(f"{place.part} is too large", "write a smaller number")
    exact = (np.array([operand], object) for operand in operands)  # NumPy then leaves the work to Python's integers.
    return int(FUNCTIONS[function].numpy(*exact)[0])
