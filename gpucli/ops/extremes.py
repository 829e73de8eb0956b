"""The range of a column's finite items, which stats, histogram and render all begin with."""

from typing import Any, NamedTuple

import numpy as np

from gpucli.files.sinks import Sink
from gpucli.ops.base import Chunk, Phase, Work, field_setting
from gpucli.ops.keys import value_of
from gpucli.ops.lines import Level, Monoid, reduce_lines
from gpucli.ops.selection import Column
from gpucli.values.layout import Array


class Extremes(NamedTuple):
    kept: int = 0
    nans: int = 0
    infinities: int = 0
    low: Any = None  # NumPy scalars, or None when no item is finite.
    high: Any = None

    @property
    def finite(self) -> int:
        return self.kept - self.nans - self.infinities


class FindExtremes(Phase[Extremes]):
    def __init__(self, column: Column, label: str) -> None:
        self.column, self.label = column, label
        self.scratch_bytes = 1 + column.scratch_bytes
        self.widest_bytes = max(1, column.scratch_bytes)

    def start(self) -> Extremes:
        return Extremes()

    def on_gpu(self, work: Work, before: Extremes) -> Extremes:
        field = self.column.field
        state = np.dtype([("low", "<u8"), ("high", "<u8")])
        monoid = Monoid({"MONOID": "extremes", "VALUE": field_setting(field)}, state, tallies=field.is_float)
        bottom = Level(self.column.on_gpu(work), work.chunk.shape, self.column.filter)
        (keys,), tally = reduce_lines(work.gpu, self.label, bottom, monoid).read(work.gpu)
        found = Extremes(tally.kept, tally.nans, tally.infinities)
        if not found.finite:
            return found
        return found._replace(low=value_of(int(keys["low"]), field), high=value_of(int(keys["high"]), field))

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: Extremes) -> Extremes:
        values = self.column.values(items)
        finite = values[np.isfinite(values)]
        nans = int(np.count_nonzero(np.isnan(values)))
        found = Extremes(len(values), nans, len(values) - len(finite) - nans)
        return found._replace(low=finite.min(), high=finite.max()) if len(finite) else found

    def merge(self, earlier: Extremes, later: Extremes) -> Extremes:
        found = [side for side in (earlier, later) if side.finite]
        return Extremes(
            earlier.kept + later.kept,
            earlier.nans + later.nans,
            earlier.infinities + later.infinities,
            min((side.low for side in found), default=None),
            max((side.high for side in found), default=None),
        )
