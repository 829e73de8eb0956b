"""A Summary's quick first step for whole arrays: it sums in the GPU's own floats, about a pivot that the host picks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpucli.aggregates.extremes import extremes_members
from gpucli.expr.query import Query
from gpucli.gpu.recording import Recording, Rounds
from gpucli.passes.arrays import ArrayPlace, renumbered
from gpucli.passes.items import Items, value_settings
from gpucli.passes.monoid import Monoid
from gpucli.passes.reduction import reduce_arrays
from gpucli.types.comparison import rounded
from gpucli.types.elements import Array, ElementType, as_number, real_type
from gpucli.types.keys import values_of

# Squares about the pivot may exceed those about the mean by this much before rounding shows.
_MOST_CANCELLATION = 6
_MOST_ROUNDS = 4
# If the largest magnitude lies within these, squares and their sums neither overflow nor lose anything to flushing.
_PLAIN_MAGNITUDES = {"f32": (2.0**-30, 2.0**40), "f64": (2.0**-400, 2.0**400)}
_CENTRE = np.dtype([("pivot", "<u8"), ("shift", "<i4")], align=True)  # As in wgsl/monoids/moments.wgsl.


class PivotedSums(NamedTuple):
    """For each array. The sums are of d = (x - pivot) * 2^shift, and of its square, over the finite values."""

    pivots: Array
    shifts: Array
    tallies: Array  # A row of a Tally's counters.
    low: Array
    high: Array
    total: Array
    squares: Array


def pivoted_sums(
    gpu: Recording, label: str, items: Items, query: Query, places: Sequence[ArrayPlace]
) -> Rounds[PivotedSums]:
    """The first try is about zero. The items stay on the GPU, so a poor pivot costs one more pass and no reading."""
    element, count, to_do = query.value.type, len(places), np.arange(len(places))
    pivots, low, high = np.zeros((3, count), element.dtype)
    shifts = np.full(count, 0 if element.is_float else -4 * element.size, np.int32)
    found = PivotedSums(pivots, shifts, np.zeros((count, 4), np.int64), low, high, *np.zeros((2, count)))
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        groups = [group for group in (to_do[shifts[to_do] == 0], to_do[shifts[to_do] != 0]) if len(group)]
        monoids = [_monoid(element, pivots[group], shifts[group]) for group in groups]
        tries = [
            reduce_arrays(
                gpu, label, items, query, monoid, places if len(group) == count else renumbered(places, group)
            )
            for group, monoid in zip(groups, monoids, strict=True)
        ]
        yield
        for group, awaited in zip(groups, tries, strict=True):
            states, found.tallies[group] = awaited.read()
            low[group], high[group] = values_of(states["low"], element), values_of(states["high"], element)
            found.total[group], found.squares[group] = states["sum"], states["squares"]
        if not rounds_left or not len(to_do := _recentred(found, to_do, element)):
            break
    return found


def _monoid(element: ElementType, pivots: Array, shifts: Array) -> Monoid:
    """Either all have a shift or none has."""
    real, has_shifts, centres = real_type(element), bool(shifts[0]), np.zeros(len(pivots), _CENTRE)
    centres["pivot"], centres["shift"] = element.to_bits(pivots), shifts
    return Monoid(
        "moments",
        {**value_settings(element), "REAL": real.name, "IS_FLOAT": element.is_float, "SHIFTS": has_shifts},
        np.dtype([*extremes_members(element), ("sum", real.dtype), ("squares", real.dtype)]),
        {"centres": centres.tobytes()},
        is_costly=has_shifts and element.is_float,
        tallies=True,
        begins_lines=True,
    )


def _recentred(found: PivotedSums, chosen: Array, element: ElementType) -> Array:
    """Gives a better shift or pivot to those whose sums are not accurate enough, and returns their numbers."""
    pivots, shifts, tallies, low, high, total, squares = found
    count, (least, most) = tallies[:, 0] - tallies[:, 2], _PLAIN_MAGNITUDES[real_type(element).name]
    largest = np.maximum(-low.astype(np.float64), high.astype(np.float64))
    needs_shift = (shifts == 0) & ((largest < least) | (largest > most))
    cancels = ~(squares <= _MOST_CANCELLATION * (squares - total * total / count))
    again = []
    for at in chosen[((low < high) & (needs_shift | cancels))[chosen]].tolist():
        if needs_shift[at]:
            pivots[at], shifts[at] = 0, -math.frexp(largest[at])[1]
        else:
            pivot, lowest, highest = (as_number(each[at]) for each in (pivots, low, high))
            offset = 2 * math.ldexp(total[at] / count[at], -int(shifts[at]) - 1)  # The product may overflow quietly.
            mean = min(max(pivot + (offset if element.is_float else round(offset)), lowest), highest)
            nearest = rounded(mean, element.as_computed.name) if element.is_float else mean
            if nearest == pivot:
                continue
            pivots[at] = nearest
        again.append(at)
    return np.array(again, np.intp)
