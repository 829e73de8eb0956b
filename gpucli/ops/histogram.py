"""histogram: counts between NumPy's own bin edges."""

import math
import warnings
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec, Sink
from gpucli.files.source import Source
from gpucli.gpu.recorder import ceil_div
from gpucli.gpu.tuning import MIB, floor_power_of_two
from gpucli.ground.errors import BadInput
from gpucli.ops.base import Chunk, Operation, Phase, Runner, Work, field_setting
from gpucli.ops.extremes import FindExtremes
from gpucli.ops.keys import order_keys, scalar_bits, value_of
from gpucli.ops.selection import Column, Selection
from gpucli.values.layout import Array, Field, parse_type
from gpucli.values.results import Answer, Role

_SPARE_SLOTS = 4  # Below, above, infinite and NaN: see wgsl/histogram.wgsl.
_FEW_SLOTS = 512


@dataclass(slots=True)
class HistogramAnswer(Answer):
    counts: Annotated[Array, Role.BIN_COUNTS]
    edges: Annotated[Array, Role.BIN_EDGES]
    outside: int
    nan: int


@dataclass(frozen=True)
class Histogram(Operation):
    selection: Selection
    bins: int = 10
    range: tuple[float, float] | None = None
    clamp: bool = False
    answer_type = HistogramAnswer
    writes_array = True
    reads_twice = True  # For the range, and when the bins do not fit at once.

    def run(self, runner: Runner, source: Source, output: Output) -> HistogramAnswer:
        column, source = self.selection.column(source.layout), source.in_any_order
        edges = self._edges(runner, source, column)
        # The last bin is closed, so the first value outside it stands in for its edge.
        bounds = np.append(edges[:-1], np.nextafter(edges[-1:], np.inf))
        step = min(96 * MIB, runner.gpu_memory // 2) // 12
        parts = [runner.fold(_Count(column, bounds[at : at + step + 1]), source) for at in range(0, self.bins, step)]
        counts = np.concatenate([slots[1:-3] for slots in parts])
        below, (above, infinite, nan) = int(parts[0][0]), parts[-1][-3:].tolist()
        if self.clamp:
            counts[0] += below
            counts[-1] += above
        output.open(ArraySpec(counts.dtype, counts.shape)).write(0, counts)
        outside = infinite + (0 if self.clamp else below + above)
        return HistogramAnswer(int(parts[0].sum()), counts, edges, outside, nan)

    def _edges(self, runner: Runner, source: Source, column: Column) -> Array:
        found = None if self.range else runner.fold(FindExtremes(column, "histogram.range"), source)
        ends = [found.low, found.high] if found and found.finite else []
        dtype = np.dtype(np.uint8) if column.field.type == "bool" else column.field.dtype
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


def _usable_edges(ends: Array, bins: int, range: tuple[float, float] | None) -> Array | None:
    """NumPy's edges for items of this type and with these extremes, if they are distinct and finite."""
    try:
        with warnings.catch_warnings(action="ignore"):
            edges = np.histogram_bin_edges(ends, bins, range)
    except (ValueError, IndexError, OverflowError):
        return None
    return edges if np.all(edges[:-1] < edges[1:]) and np.isfinite(edges).all() else None


class _Count(Phase[Array]):
    def __init__(self, column: Column, bounds: Array) -> None:
        self.column, self.bounds = column, bounds
        self.bins = len(bounds) - 1

    def start(self) -> Array:
        return np.zeros(self.bins + _SPARE_SLOTS, np.int64)

    def on_gpu(self, work: Work, before: Array) -> Array:
        gpu, items, field = work.gpu, work.items, self.column.field
        slots = self.bins + _SPARE_SLOTS
        starts = np.append(np.uint64(0), _first_keys(self.bounds, field)).astype("<u8" if field.size == 8 else "<u4")
        most_private = floor_power_of_two(gpu.tuning.workgroup_memory // (4 + starts.itemsize))
        private_slots = next((size for size in (_FEW_SLOTS, most_private) if slots <= size), 0)
        table = gpu.table("histogram.starts", starts.tobytes())
        counts = gpu.zeroed("histogram.clear", "histogram.counts", 4 * slots)
        settings = {
            **self.column.filter.settings,
            "STRIDE": items.stride,
            "QUADS": True,
            "VALUE": field_setting(field),
            "WIDE_KEY": field.size == 8,
            "PRIVATE_SLOTS": private_slots,
            "STEPS": gpu.tuning.histogram_steps,
        }
        low, high = float(self.bounds[0]), min(float(self.bounds[-1]), np.finfo(np.float64).max)
        shift = -math.frexp(max(abs(low), abs(high)))[1] if field.is_float else 0
        origin = value_of(int(starts[min(1, len(starts) - 1)]), field)
        gpu.dispatch(
            "histogram.count",
            gpu.kernel("histogram", settings),
            ceil_div(items.capacity, 4 * gpu.tuning.histogram_steps * gpu.tuning.workgroup_size),
            items.nbytes,
            **items.values,
            **self.column.filter.values,
            bins=self.bins,
            reachable=len(starts),
            origin=scalar_bits(origin, field),
            shift=shift,
            scale=self.bins / max(math.ldexp(high, shift) - math.ldexp(low, shift), 1e-30),
            starts=table,
            counts=counts,
        )
        return np.frombuffer(gpu.read(counts.part(0, 4 * slots))[0], "<u4").astype(np.int64)

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: Array) -> Array:
        values = self.column.values(items)
        finite = values[np.isfinite(values)].astype(self.bounds.dtype)
        counts = np.bincount(np.searchsorted(self.bounds, finite, side="right"), minlength=self.bins + 2)
        return np.append(counts, [np.count_nonzero(np.isinf(values)), np.count_nonzero(np.isnan(values))])

    def merge(self, earlier: Array, later: Array) -> Array:
        return earlier + later


def _first_keys(bounds: Array, field: Field) -> Array:
    """The key of the smallest item at or above each bound. Bounds above every item are left out."""
    if field.is_float:
        nearest = bounds.astype(field.dtype)  # The bounds may be f64 for narrower items.
        bounds = np.where(nearest < bounds, np.nextafter(nearest, field.dtype.type(np.inf)), nearest)
    if field.type == "bf16":
        keys = order_keys(bounds, parse_type("f32"))
        return np.asarray((keys + np.where(bounds > 0, np.uint64(0xFFFF), np.uint64(0))) >> 16)
    if field.is_float:
        return order_keys(bounds, field)
    # NumPy compares integers as f64, which rounds the largest of them onto the bound.
    lowest, highest = (0, 1) if field.type == "bool" else (np.iinfo(field.dtype).min, np.iinfo(field.dtype).max)
    bounds = bounds[bounds <= float(highest)]
    below = np.maximum(np.floor(np.nextafter(bounds, -np.inf)), float(lowest))
    whole = np.int64 if lowest else np.uint64
    firsts = below.astype(whole) + ((np.nextafter(below, np.inf) - below) / 2).astype(whole)
    firsts += firsts.astype(np.float64) < bounds
    return order_keys(np.where(bounds <= float(lowest), whole(lowest), firsts).astype(field.dtype), field)
