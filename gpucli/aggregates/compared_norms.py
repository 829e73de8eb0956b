"""The lengths of the two sides of `compare`, and the angle between them, for numbers of any size."""

import math
from typing import NamedTuple

import numpy as np

from gpucli.aggregates.base import ZERO_EXPONENT
from gpucli.types.elements import Array
from gpucli.types.host_sums import sum_of_products, sum_of_squares

_SAFE_SQUARES = (1e-20, 1e30)  # Even in f32, a sum between these has neither overflowed nor lost what matters.
_NEARBY = 0.1  # Up to this rel_l2, the gaps give a better cosine than the products do.


class Norms(NamedTuple):
    """The sums of the squares of A / 2^a_scale and B / 2^b_scale, and of their products."""

    a_squares: float = 0.0
    a_scale: int = ZERO_EXPONENT
    b_squares: float = 0.0
    b_scale: int = ZERO_EXPONENT
    products: float = 0.0

    @staticmethod
    def of(a: Array, b: Array) -> "Norms":
        """Of finite numbers. Giving one array twice saves work."""
        ours, a_squares, a_scale = _scaled(a)
        if b is a:
            return Norms(a_squares, a_scale, a_squares, a_scale, a_squares)
        theirs, b_squares, b_scale = _scaled(b)
        return Norms(a_squares, a_scale, b_squares, b_scale, sum_of_products(ours, theirs))

    def joined(self, other: "Norms") -> "Norms":
        a_scale, b_scale = max(self.a_scale, other.a_scale), max(self.b_scale, other.b_scale)
        a_squares = b_squares = products = 0.0
        for part in (self, other):
            a_shift, b_shift = part.a_scale - a_scale, part.b_scale - b_scale
            a_squares += math.ldexp(part.a_squares, 2 * a_shift)
            b_squares += math.ldexp(part.b_squares, 2 * b_shift)
            products += math.ldexp(part.products, a_shift + b_shift)
        return Norms(a_squares, a_scale, b_squares, b_scale, products)

    def rel_l2_and_cosine(self, gap: float, gap_squares: float) -> tuple[float, float]:
        """`gap_squares` is the sum of the squares of (A - B) / `gap`, which is the largest of them."""
        if not gap:
            return 0.0, 1.0
        if not self.b_squares:
            return math.inf, 0.0
        a, b = math.sqrt(self.a_squares), math.sqrt(self.b_squares)
        cosine = self.products / a / b if a else 0.0
        ratio = _times_power_of_two(a / b, self.a_scale - self.b_scale)
        if math.isinf(gap):  # A - B overflowed, but the triangle's other sides are known.
            rel_l2 = math.hypot(ratio - cosine, math.sqrt(max(0.0, 1 - cosine * cosine)))
        else:
            mantissa, exponent = math.frexp(gap)
            rel_l2 = _times_power_of_two(mantissa * math.sqrt(gap_squares) / b, exponent - self.b_scale)
        if rel_l2 <= _NEARBY:
            cosine = 1 - (rel_l2**2 - (ratio - 1) ** 2) / (2 * ratio)
        return rel_l2, min(1.0, max(-1.0, cosine))


def _times_power_of_two(number: float, exponent: int) -> float:
    try:
        return math.ldexp(number, exponent)
    except OverflowError:
        return math.inf


def _scaled(numbers: Array) -> tuple[Array, float, int]:
    """As floats over 2^scale, the sum of the squares of those, and that scale. f32 is ten times as quick as f64."""
    floats = numbers.astype(np.promote_types(numbers.dtype, np.float32), copy=False)
    squares = sum_of_squares(floats)
    if _SAFE_SQUARES[0] < squares < _SAFE_SQUARES[1]:
        return floats, squares, 0
    if not floats.any():
        return floats, 0.0, ZERO_EXPONENT
    scale = math.frexp(np.abs(floats).max())[1]
    floats = np.ldexp(floats, -scale)
    return floats, sum_of_squares(floats), scale
