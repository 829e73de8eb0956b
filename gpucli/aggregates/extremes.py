"""The range of the finite values, which histogram and render begin with, and stats finds on its way."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.gpu.recording import Rounds
from gpucli.passes.items import value_settings
from gpucli.passes.monoid import Monoid, Tally
from gpucli.passes.reduction import reduce_segments
from gpucli.plan.phase import Phase, Segment, Work, places_of
from gpucli.types.elements import Array, ElementType
from gpucli.types.keys import values_of


class Extremes(NamedTuple):
    kept: int = 0
    nans: int = 0
    infinities: int = 0
    low: Any = None  # NumPy scalars, or None when no value is finite. A zero is positive.
    high: Any = None

    @staticmethod
    def of(values: Array) -> tuple["Extremes", Array]:
        """Also gives the finite values."""
        finite, found = _quick_for_numpy(values), Extremes(len(values))
        ends = _ends(finite)
        if not np.isfinite(ends).all():  # Any NaN or infinity shows in them.
            finite, nans, infinities = finite_among(finite)
            found, ends = Extremes(len(values), nans, infinities), _ends(finite)
        if ends.dtype.kind == "f":
            ends = ends + 0  # It makes a zero positive, as the GPU's keys do.
        return Extremes(*found[:3], *ends.astype(values.dtype)), finite

    @property
    def finite(self) -> int:
        return self.kept - self.nans - self.infinities

    def joined(self, other: "Extremes") -> "Extremes":
        found = [side for side in (self, other) if side.finite]
        return Extremes(
            self.kept + other.kept,
            self.nans + other.nans,
            self.infinities + other.infinities,
            min((side.low for side in found), default=None),
            max((side.high for side in found), default=None),
        )


def finite_among(values: Array) -> tuple[Array, int, int]:
    """And how many are NaN, and infinite. f16 comes back as f32."""
    values = _quick_for_numpy(values)
    if values.dtype.kind in "biu" or (is_finite := np.isfinite(values)).all():
        return values, 0, 0
    finite, nans = values[is_finite], int(np.count_nonzero(np.isnan(values)))
    return finite, nans, len(values) - len(finite) - nans


def _quick_for_numpy(values: Array) -> Array:
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _ends(values: Array) -> Array:
    """The least and the greatest, if there are any."""
    return np.array([values.min(), values.max()]) if len(values) else values


def extremes_members(element: ElementType) -> list[tuple[str, str]]:
    """Those of the struct in wgsl/monoids/finite_range.wgsl."""
    return [("low", f"<u{element.gpu_size}"), ("high", f"<u{element.gpu_size}")]


def read_extremes(states: Array, tallies: list[Tally], element: ElementType) -> list[Extremes]:
    lows, highs = values_of(states["low"], element), values_of(states["high"], element)
    return [
        Extremes(kept, nans, not_finite - nans, low, high) if kept > not_finite else Extremes(kept, nans, kept - nans)
        for (kept, nans, not_finite, _), low, high in zip(tallies, lows, highs, strict=True)
    ]


class FindExtremes(Phase[Extremes]):
    """It is exact. NaN and infinities are only counted, and NaT counts as NaN."""

    def __init__(self, query: Query, label: str) -> None:
        self.query, self.label = query, label

    def start(self) -> Extremes:
        return Extremes()

    def on_gpu(self, work: Work, segments: Sequence[Segment[Extremes]]) -> Rounds[list[Extremes]]:
        element = self.query.value.type
        monoid = Monoid(
            "extremes", value_settings(element), np.dtype(extremes_members(element)), tallies=element.has_nan
        )
        awaited = reduce_segments(work.gpu, self.label, work.items, self.query, monoid, places_of(segments))
        yield
        return read_extremes(*awaited.read(), element)

    def on_numpy(self, columns: Columns, segment: Segment[Extremes]) -> Extremes:
        return Extremes.of(self.query.kept_values(columns))[0]

    def merge(self, earlier: Extremes, later: Extremes) -> Extremes:
        return earlier.joined(later)
