"""histogram: counts between NumPy's own bin edges."""

import functools
import itertools
import math
import struct
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gpucli.aggregates.extremes import Extremes, quick_for_numpy
from gpucli.expr.costs import NEGLIGIBLE, cost_of
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.gpu.assembly import Settings
from gpucli.gpu.recording import Rounds
from gpucli.gpu.tuning import MIB, Tuning
from gpucli.ground.arithmetic import ceil_div, floor_power_of_two
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec
from gpucli.passes.arrays import array_table
from gpucli.passes.items import reader_for, value_settings
from gpucli.plan.omissions import nulls_among_nan
from gpucli.plan.operation import Operation, Planner, Program, once_for_each
from gpucli.plan.phase import Phase, Portion, Work, places_of
from gpucli.plan.sweep import Sweep
from gpucli.scopes.whole import FoldArrays
from gpucli.types.elements import BF16, F32, Array, ElementType, as_number
from gpucli.types.keys import order_keys, scalar_bits, value_of
from gpucli.types.results import Answer, Omission, Role

_SPARE_SLOTS = 4  # Below, above, infinite and NaN: see wgsl/reduce/histogram.wgsl.
_FEW_SLOTS = 512
_MOST_COMPARED_BOUNDS = 17  # Up to here, NumPy is faster with a pass for each bound than with finding each item's bin.
_BYTES_FOR_A_BIN = 12  # On the GPU: where it starts, and its count.


@dataclass(slots=True)
class HistogramAnswer(Answer):
    counts: Annotated[Array, Role.BIN_COUNTS]
    edges: Annotated[Array, Role.BIN_EDGES]
    outside: int
    nan: int


@dataclass(frozen=True)
class Histogram(Operation):
    """An item on an edge belongs to the bin that starts there, but the last bin is closed.

    NaN is counted apart, and infinities are outside even with `clamp`. With no range and no finite item, the bins of
    numbers span 0 to 1.
    """

    selection: Selection
    bins: int = 10
    range: tuple[float, float] | None = None
    clamp: bool = False
    answer_type = HistogramAnswer
    writes_array = True
    can_batch = True

    @property
    def reads_twice(self) -> bool:
        return True  # For the range, and when the bins do not fit at once.

    def further_bytes(self, source: Source) -> int:
        return super().further_bytes(source) + 4 * _BYTES_FOR_A_BIN * self.bins  # The host has edges and counts too.

    def run(self, planner: Planner, source: Source, output: Output) -> Program[HistogramAnswer]:
        (find_extremes, count), source = self._phases(source.schema), source.in_any_order
        element, step = count.element, min(96 * MIB, planner.gpu_memory // 2) // _BYTES_FOR_A_BIN
        found: list[Any] = []  # The lowest and highest finite values, if there are any.
        if not self.range:
            if self.bins <= _FEW_SLOTS:
                any_edges = np.arange(self.bins + 1).astype(element.dtype if element.is_time else np.float64)
                planner.foresee(Sweep(count, source, given=_Bounds(any_edges, element)))
            _, (low, high) = yield from find_extremes.figures(source)
            found = [low, high] if low <= high else []
        edges = self._time_edges(found, element) if element.is_time else self._edges(found, element)
        # The last bin is closed, so the first value outside it stands in for its edge.
        bounds = np.append(edges[:-1], _next_after(edges[-1:]))
        parts = []
        for at in range(0, self.bins, step):
            some = _Bounds(bounds[at : at + step + 1], element)
            parts.append((yield from Sweep(count, source, given=some, before=np.zeros(some.slots, np.int64)).state()))
        counts = np.concatenate([slots[1:-3] for slots in parts])
        below, (above, infinite, nan) = int(parts[0][0]), parts[-1][-3:].tolist()
        if self.clamp:
            counts[0] += below
            counts[-1] += above
        output.open(ArraySpec(counts.dtype, counts.shape)).write(0, counts)
        outside = infinite + (0 if self.clamp else below + above)
        return HistogramAnswer(int(parts[0].sum()), counts, edges, outside, nan)

    def omissions(self, answer: Answer, schema: Schema) -> Sequence[Omission]:
        return [*super().omissions(answer, schema), *nulls_among_nan(answer, self._phases(schema)[0].query)]

    @once_for_each
    def _phases(self, schema: Schema) -> tuple[FoldArrays, "_Count"]:
        query = self.selection.number_query(schema)
        return FoldArrays(Extremes("histogram.range", query)), _Count(query)

    def _time_edges(self, found: list[Any], element: ElementType) -> Array:
        """Each is the first tick of its bin. Where there are fewer ticks than bins, the range grows to one for each."""
        if self.range and element.kind == "date":
            raise BadInput("--range is not for dates; narrow them instead, as in --where \"x >= '2024-01-01'\"")
        if self.range and not all(abs(end) < 2**63 and end == int(end) for end in self.range):
            raise BadInput(f"--range counts the ticks of {element.name}, so it takes whole numbers")
        ends = self.range or list(map(as_number, found)) or [0, 0]
        low, high = map(int, ends)
        if self.range and high - low < self.bins:
            raise BadInput(f"cannot make {self.bins} bins of {high - low} ticks; give fewer --bins or a wider --range")
        span = max(high - low, self.bins)
        low = min(low, 2**63 - 1 - span)
        return np.array([low + ceil_div(span * at, self.bins) for at in range(self.bins + 1)], element.dtype)

    def _edges(self, ends: list[Any], element: ElementType) -> Array:
        dtype = np.dtype(np.uint8) if element.kind == "bool" else element.dtype
        for edge_type in (dtype, np.dtype(np.float64)):  # f16 and f32 may be too narrow or too coarse.
            edges = _usable_edges(np.array(ends, edge_type), self.bins, self.range)
            if edges is not None:
                return edges
        low, high = map(float, self.range or ends)
        if math.isinf(high - low):
            cause = "that width overflows f64; give a narrower --range"
        elif _usable_edges(np.array(ends, np.float64), 1, self.range) is None:
            cause = "f64 cannot tell those apart; give a wider --range"
        else:
            cause = "f64 cannot tell their edges apart; give fewer --bins or a wider --range"
        raise BadInput(f"cannot make {self.bins} bins from {low} to {high}: {cause}")


def _next_after(values: Array) -> Array:
    """After the last time comes NaT, which sorts there too."""
    if values.dtype.kind in "mM":
        return np.asarray(values.view(np.int64) + 1).view(values.dtype)
    return np.asarray(np.nextafter(values, np.inf))


def _usable_edges(ends: Array, bins: int, range: tuple[float, float] | None) -> Array | None:
    """NumPy's edges for items of this type and with these extremes, if they are distinct and finite."""
    try:
        with warnings.catch_warnings(action="ignore"):
            edges = np.histogram_bin_edges(ends, bins, range)
    except (ValueError, IndexError, OverflowError):
        return None
    return edges if np.all(edges[:-1] < edges[1:]) and np.isfinite(edges).all() else None


class _Bounds:
    """Where each of one array's bins starts, and after those where the last one ends."""

    def __init__(self, values: Array, element: ElementType) -> None:
        self.values, self.element = values, element
        self.slots = len(values) - 1 + _SPARE_SLOTS

    @functools.cached_property
    def starts(self) -> Array:
        """The first key of each slot that some key can reach."""
        return np.append(np.uint64(0), _first_keys(self.values, self.element)).astype(f"<u{self.element.gpu_size}")

    def counts_of(self, finite: Array) -> Array:
        """In NumPy: how many lie below the bins, in each, and above them."""
        bounds = self._comparable
        finite = finite.astype(bounds.dtype, copy=False)
        if len(bounds) <= _MOST_COMPARED_BOUNDS:
            return -np.diff([len(finite), *(np.count_nonzero(finite >= bound) for bound in bounds), 0])
        if self._is_regular:
            slots = self._nearest_bounds(finite)
            slots += finite >= bounds.take(slots, mode="clip")  # Twice as fast as the mode that checks.
        else:
            slots = np.searchsorted(bounds, finite, side="right")
        return np.bincount(slots, minlength=len(bounds) + 1)

    @functools.cached_property
    def _comparable(self) -> Array:
        return self.values.astype(np.float32) if self.values.dtype == np.float16 else self.values

    @functools.cached_property
    def _is_regular(self) -> bool:
        """If each bound is nearest to itself, then whatever lies between two is nearest to one of them."""
        return np.array_equal(self._nearest_bounds(self._comparable), np.arange(len(self.values)))

    def _nearest_bounds(self, values: Array) -> Array:
        """Their numbers, by arithmetic that may round but never reverses the order of two values."""
        real, last = np.float32 if values.dtype == np.float32 else np.float64, len(self.values) - 1
        low, high = self._comparable[[0, -1]].astype(real)
        places = values.astype(real, copy=False) - low
        places *= last / (high - low)
        places += 0.5
        return np.asarray(places.clip(0, last, out=places).astype(np.intp))

    def packed(self, first_start: int) -> bytes:
        """The struct Bins of wgsl/reduce/histogram.wgsl."""
        low, high = float(as_number(self.values[0])), min(float(as_number(self.values[-1])), np.finfo(np.float64).max)
        shift = -math.frexp(max(abs(low), abs(high)))[1] if self.element.is_float else 0
        origin = value_of(int(self.starts[min(1, len(self.starts) - 1)]), self.element)
        scale = (len(self.values) - 1) / max(math.ldexp(high, shift) - math.ldexp(low, shift), 1e-30)
        return struct.pack("<Qif2I", scalar_bits(origin, self.element), shift, scale, first_start, len(self.starts))


class _Count(Phase[Array]):
    """It is given the _Bounds, equally many for all portions.

    Its state has an exact count for each slot: below the bins, each bin, above them, infinite, and NaN.
    """

    def __init__(self, query: Query) -> None:
        self.query, self.element = query, query.value.type
        self._counts_bytes = self.element.as_computed.size == 1  # By value, and not by bin.

    def start(self) -> Array:
        return np.zeros(1, np.int64)  # It broadcasts.

    def on_gpu(self, work: Work, portions: Sequence[Portion[Array]]) -> Rounds[list[Array]]:
        gpu = work.gpu
        all_bounds: list[_Bounds] = [portion.given for portion in portions]
        slots, span = all_bounds[0].slots, 4 * gpu.tuning.histogram_steps * gpu.tuning.workgroup_size
        # Plain bytes are counted so quickly that adding to the global counts would set the pace. A costlier load may
        # have loops, and four times as many of those would pass lavapipe's limit: see expr/costs.py.
        if self._counts_bytes and cost_of(self.query) <= NEGLIGIBLE:
            span *= 4
        first_starts = itertools.accumulate((len(bounds.starts) for bounds in all_bounds), initial=0)
        settings, inputs = reader_for(gpu, "histogram", work.items, self.query, quads=True)
        table, size = array_table(places_of(portions), span), 4 * slots * len(portions)
        counts = gpu.zeroed("histogram.clear", size)
        gpu.dispatch(
            "histogram.count",
            gpu.kernel("reduce/histogram", {**settings, **self._settings(gpu.tuning, slots), "SPAN": span}),
            table.all_pieces,
            work.items.nbytes,
            **inputs,
            **table.inputs,
            bin_count=slots - _SPARE_SLOTS,
            all_bins=b"".join(map(_Bounds.packed, all_bounds, first_starts)),
            starts=b"".join(bounds.starts.tobytes() for bounds in all_bounds),
            counts=counts,
        )
        counted = gpu.download(counts.part(0, size))
        yield
        return list(np.frombuffer(counted.data, "<u4").astype(np.int64).reshape(-1, slots))

    def _settings(self, tuning: Tuning, slots: int) -> Settings:
        most_private = floor_power_of_two(tuning.workgroup_memory // (4 + self.element.gpu_size))
        room = next((size for size in (_FEW_SLOTS, most_private) if slots <= size), 0)
        counters, room = ("of_bytes", 256) if self._counts_bytes else ("private" if room else "global", room)
        return {**value_settings(self.element), "COUNTERS": counters, "PRIVATE_SLOTS": room}

    def on_numpy(self, columns: Columns, portion: Portion[Array]) -> Array:
        finite = values = quick_for_numpy(self.query.kept_values(columns))
        nans = 0
        if self.element.has_nan and not (is_finite := np.isfinite(values)).all():
            finite, nans = values[is_finite], int(np.count_nonzero(np.isnan(values)))
        return np.append(portion.given.counts_of(finite), [len(values) - len(finite) - nans, nans])

    def merge(self, earlier: Array, later: Array) -> Array:
        return earlier + later


def _first_keys(bounds: Array, element: ElementType) -> Array:
    """The key of the smallest item at or above each bound. Bounds above every item are left out."""
    if element.is_float:
        nearest = bounds.astype(element.dtype)  # The bounds may be f64 for narrower items.
        bounds = np.where(nearest < bounds, np.nextafter(nearest, element.dtype.type(np.inf)), nearest)
    if element.as_computed == BF16:
        keys = order_keys(bounds, F32)
        return np.asarray((keys + np.where(bounds > 0, np.uint64(0xFFFF), np.uint64(0))) >> 16)
    if element.has_nan:
        return order_keys(bounds, element)
    # NumPy compares integers as f64, which rounds the largest of them onto the bound.
    lowest, highest = (0, 1) if element.kind == "bool" else (np.iinfo(element.dtype).min, np.iinfo(element.dtype).max)
    bounds = bounds[bounds <= float(highest)]
    below = np.maximum(np.floor(np.nextafter(bounds, -np.inf)), float(lowest))
    whole = np.int64 if lowest else np.uint64
    firsts = below.astype(whole) + ((np.nextafter(below, np.inf) - below) / 2).astype(whole)
    firsts += firsts.astype(np.float64) < bounds
    return order_keys(np.where(bounds <= float(lowest), whole(lowest), firsts).astype(element.dtype), element)
