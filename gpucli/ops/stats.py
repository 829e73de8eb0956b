"""stats: counts of NaN and infinity, and the range, mean and spread of the rest, in one read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import Sink
from gpucli.files.source import Source
from gpucli.gpu.assembly import Settings
from gpucli.ops.base import Chunk, Operation, Phase, Runner, Slack, Work, field_setting
from gpucli.ops.extremes import Extremes, FindExtremes
from gpucli.ops.keys import order_keys, scalar_bits
from gpucli.ops.lines import Level, Monoid, reduce_lines
from gpucli.ops.selection import Column, Selection
from gpucli.values.comparison import rounded
from gpucli.values.layout import Array, Field
from gpucli.values.results import Answer, Item

# Squares about the pivot may exceed those about the mean by this much before rounding shows.
_MOST_CANCELLATION = 6


@dataclass(slots=True)
class StatsAnswer(Answer):
    """The last four are over the finite items, and null if there are none."""

    nan: int
    inf: int
    min: Item | None = None
    max: Item | None = None
    mean: float | None = None
    std: float | None = None


@dataclass(frozen=True)
class Stats(Operation):
    selection: Selection
    of_magnitudes: bool = False  # For --verify: the mean's bound is relative to the mean magnitude.
    answer_type = StatsAnswer
    has_array_fields = False

    def run(self, runner: Runner, source: Source, output: Output) -> StatsAnswer:
        phase = _FindMoments(self.selection.column(source.layout), self.of_magnitudes)
        found, total, squares = runner.fold(phase, source.in_any_order)
        if not found.finite:
            return StatsAnswer(found.kept, found.nans, found.infinities)
        mean = total / found.finite
        std = _root(squares / found.finite - mean**2)
        return StatsAnswer(found.kept, found.nans, found.infinities, found.low, found.high, float(mean), float(std))

    def needs_f64(self, source: Source) -> bool:
        return self.selection.column(source.layout).field.type == "f64"

    def item_fields(self, source: Source) -> Mapping[str, Field]:
        return dict.fromkeys(("min", "max"), self.selection.column(source.layout).field)

    def slack(self, source: Source) -> Mapping[str, Slack]:
        return {"mean": Slack(1e-5, scale=replace(self, of_magnitudes=True)), "std": Slack(1e-5)}


class Moments(NamedTuple):
    """The sums of x and x squared are fractions, so that merging and the final subtraction round nothing."""

    extremes: Extremes
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)

    @staticmethod
    def about(pivot: Fraction, shift: int, total: float, squares: float, extremes: Extremes) -> "Moments":
        """From the sums of d and d squared, where d = (x - pivot) * 2^shift."""
        unit, count = Fraction(2) ** -shift, extremes.finite
        first, second = Fraction(total) * unit, Fraction(squares) * unit**2
        return Moments(extremes, count * pivot + first, second + 2 * pivot * first + count * pivot**2)


class _FindMoments(Phase[Moments]):
    exact = False

    def __init__(self, column: Column, of_magnitudes: bool) -> None:
        self.column, self.of_magnitudes = column, of_magnitudes
        self.range = FindExtremes(column, "stats.range")

    def start(self) -> Moments:
        return Moments(Extremes())

    def on_gpu(self, work: Work, before: Moments) -> Moments:
        found = self.range.on_gpu(work, before.extremes)
        if not found.finite:
            return Moments(found)
        field = self.column.field
        real = "<f8" if field.type == "f64" else "<f4"
        settings: Settings = {"MONOID": "moments", "VALUE": field_setting(field), "DOUBLE": field.type == "f64"}
        bottom, shift = Level(work.items, work.chunk.shape, self.column.filter), self._shift(found)
        # The chunk is on the GPU already, so a poor pivot costs one more pass and no more reading.
        pivot = self._nearest(Fraction(0), found)
        for _ in range(3):
            values = {"pivot": scalar_bits(pivot, field), "shift": shift}
            monoid = Monoid(settings, np.dtype([("sum", real), ("squares", real)]), values)
            states, _ = reduce_lines(work.gpu, "stats.moments", bottom, monoid).read(work.gpu)
            total, squares = states[0].tolist()
            moments = Moments.about(_exact(pivot), shift, total, squares, found)
            if squares <= _MOST_CANCELLATION * (squares - total * total / found.finite):
                break
            pivot = self._nearest(moments.total / found.finite, found)
        return moments

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: Moments) -> Moments:
        found = self.range.on_numpy(items, chunk, sink, before.extremes)
        if not found.finite:
            return Moments(found)
        field, values = self.column.field, self.column.values(items)
        values, shift, origin = values[np.isfinite(values)], self._shift(found), Fraction(0)
        if field.is_float or self.of_magnitudes:
            offsets = values.astype(np.float64)
        else:  # 64-bit integers would lose a small spread on the way to f64.
            keys = order_keys(values, field)
            offsets, origin = (keys - keys.min()).astype(np.float64), _exact(found.low)
        offsets = np.ldexp(np.abs(offsets) if self.of_magnitudes else offsets, shift)
        centre = float(offsets.mean())
        offsets -= centre
        pivot = origin + Fraction(centre) / Fraction(2) ** shift
        return Moments.about(pivot, shift, float(offsets.sum()), float(np.square(offsets).sum()), found)

    def merge(self, earlier: Moments, later: Moments) -> Moments:
        extremes = self.range.merge(earlier.extremes, later.extremes)
        return Moments(extremes, earlier.total + later.total, earlier.squares + later.squares)

    def _shift(self, found: Extremes) -> int:
        """A power of two that keeps the squares in range."""
        if not self.column.field.is_float:
            return -4 * self.column.field.size
        return -math.frexp(max(abs(float(found.low)), abs(float(found.high))))[1]

    def _nearest(self, value: Fraction, found: Extremes) -> Any:
        value = min(max(value, _exact(found.low)), _exact(found.high))
        return rounded(value, self.column.field.type) if self.column.field.is_float else round(value)


def _exact(value: Any) -> Fraction:
    return Fraction(value.item() if isinstance(value, np.generic) else value)


def _root(value: Fraction) -> float:
    """The square root, where the square itself may be out of a float's range."""
    if value <= 0:
        return 0.0
    half = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return float(np.ldexp(math.sqrt(value / Fraction(4) ** half), half))
