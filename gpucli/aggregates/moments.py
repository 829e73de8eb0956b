"""The phase of `stats`: the counts, range and sums of each segment, in one read."""

import functools
import math
import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpucli.aggregates.extremes import Extremes, extremes_members, read_extremes
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.gpu.recording import Rounds
from gpucli.passes.items import value_settings
from gpucli.passes.monoid import Monoid
from gpucli.passes.reduction import AwaitedStates, reduce_segments
from gpucli.plan.phase import Phase, Segment, Work, places_of
from gpucli.types.comparison import rounded
from gpucli.types.elements import Array, ElementType, as_number, real_type
from gpucli.types.host_sums import sum_of_squares
from gpucli.types.keys import scalar_bits

# Squares about the pivot may exceed those about the mean by this much before rounding shows.
_MOST_CANCELLATION = 6
_MOST_ROUNDS = 4
_SAMPLE_STEP = 61  # Squares about such a sample's mean are at most 61 times too large, which f64 can spare.
# If the largest magnitude lies within these, squares and their sums neither overflow nor lose anything to flushing.
_PLAIN_MAGNITUDES = {"f32": (2.0**-30, 2.0**40), "f64": (2.0**-400, 2.0**400)}
_LONGEST_FLOAT_SHIFT = 900  # Beyond it, undoing the shift in f64 could overflow.


class Centre(NamedTuple):
    """What a sum is taken of: d = (x - pivot) * 2^shift."""

    pivot: float | Fraction = 0
    shift: int = 0


class Sums(NamedTuple):
    """Of d and d squared. One chunk's are floats. Merged ones are fractions, so that merging rounds nothing."""

    centre: Centre
    total: float | Fraction
    squares: float | Fraction

    def about_zero(self, count: int) -> tuple[Fraction, Fraction]:
        pivot, unit = Fraction(self.centre.pivot), Fraction(2) ** -self.centre.shift
        first, second = Fraction(self.total) * unit, Fraction(self.squares) * unit**2
        return count * pivot + first, second + 2 * pivot * first + count * pivot**2

    def mean_and_std(self, count: int) -> tuple[float, float]:
        (pivot, shift), total, squares = self
        if isinstance(total, float) and abs(shift) < _LONGEST_FLOAT_SHIFT:
            offset = total / count
            variance = max(0.0, squares / count - offset * offset)
            return float(pivot + math.ldexp(offset, -shift)), math.ldexp(math.sqrt(variance), -shift)
        total, squares = self.about_zero(count)
        return float(total / count), _root(squares / count - (total / count) ** 2)


class Moments(NamedTuple):
    extremes: Extremes = Extremes()
    sums: Sums | None = None  # Of the finite values, if there are any.
    zeros: int = 0


class FindMoments(Phase[Moments]):
    """Counts and extremes are exact. The sums are of the finite values, and round within each chunk alone."""

    ignores_chunk_ends = False

    def __init__(self, query: Query) -> None:
        self.query, self.element = query, query.value.type
        self.plain_magnitudes = _PLAIN_MAGNITUDES[real_type(self.element).name]

    def start(self) -> Moments:
        return Moments()

    def on_gpu(self, work: Work, segments: Sequence[Segment[Moments]]) -> Rounds[list[Moments]]:
        """The items stay on the GPU, so a poor centre costs one more pass over its segment and no more reading."""
        found = [Moments()] * len(segments)
        first = Centre() if self.element.is_float else Centre(0, -4 * self.element.size)
        centres = dict.fromkeys(range(len(segments)), first)
        for _ in range(_MOST_ROUNDS):
            plain = {number: centre for number, centre in centres.items() if not centre.shift}
            shifted = {number: centre for number, centre in centres.items() if centre.shift}
            tries = [(group, self._sum_about(work, segments, group)) for group in (plain, shifted) if group]
            yield
            centres = {}
            for group, awaited in tries:
                states, tallies = awaited.read()
                all_extremes = read_extremes(states, tallies, self.element)
                totals, all_squares = states["sum"].tolist(), states["squares"].tolist()
                for number, tally, extremes, total, squares in zip(
                    group, tallies, all_extremes, totals, all_squares, strict=True
                ):
                    sums, better = self._judge(extremes, Sums(group[number], total, squares))
                    found[number] = Moments(extremes, sums, tally.zeros)
                    if better:
                        centres[number] = better
            if not centres:
                break
        return found

    def on_numpy(self, columns: Columns, segment: Segment[Moments]) -> Moments:
        found, values = Extremes.of(self.query.kept_values(columns))
        if not found.finite:
            return Moments(found)
        values = values.view(np.int64) if self.element.is_time else values
        low, high = as_number(found.low), as_number(found.high)
        zeros = int(np.count_nonzero(values == 0)) if low <= 0 <= high else 0
        return Moments(found, _sums_in_numpy(values, low, high), zeros)

    def merge(self, earlier: Moments, later: Moments) -> Moments:
        if not earlier.extremes.kept:
            return later
        extremes, zeros = earlier.extremes.joined(later.extremes), earlier.zeros + later.zeros
        if not earlier.sums or not later.sums:
            return Moments(extremes, earlier.sums or later.sums, zeros)
        old, new = earlier.sums.about_zero(earlier.extremes.finite), later.sums.about_zero(later.extremes.finite)
        return Moments(extremes, Sums(Centre(), old[0] + new[0], old[1] + new[1]), zeros)

    def _sum_about(self, work: Work, segments: Sequence[Segment[Moments]], centres: dict[int, Centre]) -> AwaitedStates:
        """The centres are by segment, and either all have a shift or none has."""
        element, real = self.element, real_type(self.element)
        shifts = bool(next(iter(centres.values())).shift)
        monoid = Monoid(
            "moments",
            {**value_settings(element), "REAL": real.name, "IS_FLOAT": element.is_float, "SHIFTS": shifts},
            np.dtype([*extremes_members(element), ("sum", real.dtype), ("squares", real.dtype)]),
            {"centres": b"".join(_packed(centre, element) for centre in centres.values())},
            is_costly=shifts and element.is_float,
            tallies=True,
            begins_lines=True,
        )
        places = places_of([segments[number] for number in centres])
        return reduce_segments(work.gpu, "stats", work.items, self.query, monoid, places)

    def _judge(self, found: Extremes, sums: Sums) -> tuple[Sums | None, Centre | None]:
        """The sums to keep, and a better centre if they are not accurate enough."""
        count = found.finite
        if not count:
            return None, None
        low, high = as_number(found.low), as_number(found.high)
        if low == high:
            return Sums(Centre(low), 0.0, 0.0), None
        (pivot, shift), total, squares = sums
        largest = max(-low, high)
        if not shift and not self.plain_magnitudes[0] <= largest <= self.plain_magnitudes[1]:
            return sums, Centre(0, -math.frexp(largest)[1])
        if squares <= _MOST_CANCELLATION * (squares - total * total / count):
            return sums, None
        nearest: float | Fraction
        offset = 2 * math.ldexp(total / count, -shift - 1)  # Unlike ldexp, the product may overflow quietly.
        if self.element.is_float:
            nearest = rounded(min(max(pivot + offset, low), high), self.element.as_computed.name).item()
        else:
            nearest = min(max(pivot + round(offset), low), high)
        return sums, None if nearest == pivot else Centre(nearest, shift)


def _sums_in_numpy(values: Array, low: float, high: float) -> Sums:
    """Of finite values with these extremes, about the mean of a sample."""
    origin, shift, (least, most) = 0, 0, _PLAIN_MAGNITUDES["f64"]
    if values.dtype.kind != "f" and values.itemsize == 8:  # They would lose a small spread on the way to f64.
        origin = int(low)
        values = (values - origin).view(np.uint64)
    if not least <= (largest := max(-low, high)) <= most:
        shift = -math.frexp(largest)[1]
        values = np.ldexp(values, shift, dtype=np.float64)
    middle = float(values[::_SAMPLE_STEP].mean(dtype=np.float64))
    offsets = np.subtract(values, middle, dtype=np.float64)
    total, squares = float(offsets.sum()), sum_of_squares(offsets)
    return Sums(Centre(origin + Fraction(middle) / Fraction(2) ** shift, shift), Fraction(total), Fraction(squares))


@functools.lru_cache(256)
def _packed(centre: Centre, element: ElementType) -> bytes:
    """As wgsl/monoids/moments.wgsl reads it."""
    return struct.pack("<Qi4x", scalar_bits(centre.pivot, element), centre.shift)


def _root(value: Fraction) -> float:
    """The square root, where the square itself may be out of a float's range."""
    if value <= 0:
        return 0.0
    half = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return float(np.ldexp(math.sqrt(value / Fraction(4) ** half), half))
