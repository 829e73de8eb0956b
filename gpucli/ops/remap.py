"""The last phase of render: values to levels from 0 to 1, and those to colours."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpucli.files.sinks import Sink
from gpucli.gpu.assembly import Settings
from gpucli.gpu.recorder import Value, ceil_div
from gpucli.ops.base import Chunk, Phase, Rows, Work, field_setting
from gpucli.ops.keys import largest_key, scalar_bits, value_of
from gpucli.ops.selection import Column
from gpucli.values.comparison import rounded
from gpucli.values.layout import Array, Field

_STRAIGHT = Fraction(1, 10**7)  # Below this, symlog is a straight line to f32's precision.


class Mapping(NamedTuple):
    scale: str
    low: Fraction
    high: Fraction
    gamma: float = 1.0
    invert: bool = False


class Remap(Phase[None]):
    def __init__(self, column: Column, mapping: Mapping, colours: Array | None) -> None:
        if mapping.scale == "symlog" and max(abs(mapping.low), abs(mapping.high)) < _STRAIGHT:
            mapping = mapping._replace(scale="linear")
        self.column, self.mapping, self.colours = column, mapping, colours
        self.scratch_bytes, self.widest_bytes = 4 + column.scratch_bytes, max(4, column.scratch_bytes)

    def start(self) -> None:
        return None

    def merge(self, earlier: None, later: None) -> None:
        return None

    def on_gpu(self, work: Work, before: None) -> None:
        gpu, items, field = work.gpu, self.column.on_gpu(work), self.column.field
        output = gpu.scratch("render", 4 * items.capacity)
        settings: Settings = {
            "STRIDE": items.stride,
            "VALUE": field_setting(field),
            "DOUBLE": field.type == "f64",
            "SCALE": self.mapping.scale,
            "INVERT": self.mapping.invert,
            "COLOUR": self.colours is not None,
        }
        gpu.dispatch(
            "render.remap",
            gpu.kernel("render", settings),
            ceil_div(items.capacity, gpu.tuning.workgroup_size),
            items.nbytes + 4 * items.capacity,
            **items.values,
            **self._arguments(field),
            colours=b"" if self.colours is None else self.colours.tobytes(),
            output=output,
        )
        dtype = np.dtype("<f4" if self.colours is None else "u1")
        per_pixel = 4 // dtype.itemsize
        work.emit(Rows(output, dtype.itemsize, dtype), per_pixel * items.capacity, per_pixel * work.chunk.start)

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: None) -> None:
        scale, low, high, gamma, invert = self.mapping
        values = self.column.field.values(self.column.on_numpy(items)).astype(np.longdouble)
        ends = np.array([np.longdouble(float(end)) + float(end - Fraction(float(end))) for end in (low, high)])
        if scale == "linear":
            curved, (first, last) = values / 2, ends / 2  # Halved, so that the width cannot overflow.
        elif low >= 0 or high <= 0:  # From the end nearer zero, so that a narrow range does not cancel.
            sign, near = (1, ends[0]) if low >= 0 else (-1, ends[1])
            base = abs(near) + (scale == "symlog")
            curved, (first, last) = (
                sign * np.log1p(np.maximum(sign * (each - near), 0) / base) for each in (values, ends)
            )
        else:
            curved, (first, last) = (np.sign(each) * np.log1p(np.abs(each)) for each in (values, ends))
        levels = np.clip((curved - first) / (last - first), 0, 1) ** gamma if last > first else np.zeros(len(values))
        levels = np.where(np.isfinite(values), 1 - levels if invert else levels, np.nan)
        if self.colours is None:
            sink.write(chunk.start, levels)
        else:
            pixels = self.colours[(np.nan_to_num(levels) * 255 + 0.5).astype(np.intp)] * np.isfinite(values)[:, None]
            sink.write(4 * chunk.start, pixels.reshape(-1))

    def _arguments(self, field: Field) -> dict[str, Value]:
        scale, low, high, gamma, _ = self.mapping
        nearest = _nearest(low, field, positive=scale == "log")
        pivot = Fraction(nearest.item())
        size = {"linear": max(abs(low), abs(high)), "log": pivot, "symlog": 1 + abs(pivot)}[scale]
        shift = -math.frexp(size)[1] if field.is_float else 0

        def measure(value: Fraction) -> float:
            if scale == "linear":
                return float((value - pivot) * Fraction(2) ** shift)
            return _log(value / pivot if scale == "log" else _symlog_base(value) / _symlog_base(pivot))

        width = measure(high) - measure(low)
        return {
            "pivot": scalar_bits(nearest, field),
            "shift": shift,
            "low": _in_f32(measure(low)),
            "inverse_width": _in_f32(1 / width) if width else 0.0,
            "pivot_size": _in_f32(float(size * Fraction(2) ** shift)),
            "gamma": _in_f32(gamma),
        }


def _nearest(value: Fraction, field: Field, positive: bool) -> Any:
    """The finite value of the field's type that is nearest, as a NumPy scalar."""
    if field.is_float:
        sign = 1 << 8 * field.size - 1
        largest = Fraction(value_of(largest_key(field) - (1 << field.fraction_bits), field).item())
        smallest = Fraction(value_of(sign + 1, field).item()) if positive else -largest
        return rounded(min(max(value, smallest), largest), field.type)
    lowest, highest = (int(value_of(key, field)) for key in (0, largest_key(field)))
    return field.dtype.type(min(max(round(value), 1 if positive else lowest), highest))


def _symlog_base(value: Fraction) -> Fraction:
    """The number whose logarithm is symlog(value)."""
    return 1 + value if value >= 0 else 1 / (1 - value)


def _log(ratio: Fraction) -> float:
    return math.log1p(ratio - 1) if 0.5 < ratio < 2 else math.log(ratio.numerator) - math.log(ratio.denominator)


def _in_f32(value: float) -> float:
    return min(max(value, -1e37), 1e37)
