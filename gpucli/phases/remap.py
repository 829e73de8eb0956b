"""The last phase of render: values to levels from 0 to 1, and those to colours."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.query import Query
from gpucli.expr.tree import Value
from gpucli.gpu.assembly import Settings
from gpucli.gpu.recording import Inputs, Rounds
from gpucli.ground.arithmetic import ceil_div
from gpucli.passes.items import Rows, reader_for, value_settings
from gpucli.plan.phase import Pending, Portion, StatelessPhase, Work, writing_at
from gpucli.types.comparison import rounded
from gpucli.types.elements import Array, ElementType, real_type
from gpucli.types.keys import scalar_bits, value_of

_STRAIGHT = Fraction(1, 10**7)  # Below this, symlog is a straight line to f32's precision.


class ToneCurve(NamedTuple):
    """`low` becomes level 0 and `high` level 1, on the scale. Then come `gamma` and `invert`."""

    scale: str
    low: Fraction
    high: Fraction
    gamma: float = 1.0
    invert: bool = False

    @property
    def host_type(self) -> type[np.floating]:
        """To compute it in. Long doubles are many times slower, so they are only for ranges that f64 would blur."""
        sizes = [abs(end) for end in (self.low, self.high) if end]
        is_wide = self.high - self.low >= max(sizes, default=0) / 2**30
        return np.float64 if is_wide and all(2**-200 < size < 2**53 for size in sizes) else np.longdouble


class Remap(StatelessPhase):
    """It writes f32 levels, or with `colours` RGBA bytes.

    Values beyond the curve's ends are clamped. NaN and infinities give NaN, or a transparent pixel.
    """

    def __init__(self, value: Value, curve: ToneCurve, colours: Array | None) -> None:
        if curve.scale == "symlog" and max(abs(curve.low), abs(curve.high)) < _STRAIGHT:
            curve = curve._replace(scale="linear")
        self.value, self.curve, self.colours = value, curve, colours
        self.query = Query((value,))

    def on_chunk(self, work: Work, portion: Portion[None]) -> Rounds[None]:
        gpu, items, element = work.gpu, work.items, self.value.type
        reader = reader_for(gpu, "render", items, self.query, quads=False)
        output = gpu.buffer(4 * items.capacity)
        settings: Settings = {
            **reader.settings,
            **value_settings(element),
            "REAL": real_type(element).name,
            "IS_FLOAT": element.is_float,
            "SCALE": self.curve.scale,
            "INVERT": self.curve.invert,
            "COLOUR": self.colours is not None,
        }
        gpu.dispatch(
            "render.remap",
            gpu.kernel("map/render", settings),
            ceil_div(items.capacity, gpu.tuning.workgroup_size),
            items.nbytes + 4 * items.capacity,
            **reader.inputs,
            **self._arguments(element),
            colours=b"" if self.colours is None else self.colours.tobytes(),
            output=output,
        )
        dtype = np.dtype("<f4" if self.colours is None else "u1")
        per_pixel = 4 // dtype.itemsize
        pixels = Rows(output, dtype.itemsize, dtype)
        work.deliver(pixels, per_pixel * items.capacity, portion.sink, per_pixel * portion.chunk.start)
        yield

    def on_numpy(self, columns: Columns, portion: Portion[None]) -> Pending[None]:
        chunk, sink = portion.chunk, portion.sink
        scale, low, high, gamma, invert = self.curve
        values, real = evaluate(self.value, columns), self.curve.host_type
        ends = np.array([real(float(end)) + float(end - Fraction(float(end))) for end in (low, high)])
        if scale == "linear":
            levels, (first, last) = np.multiply(values, 0.5, dtype=real), ends / 2  # So the width cannot overflow.
        elif low >= 0 or high <= 0:  # From the end nearer zero, so that a narrow range does not cancel.
            sign, near = (1, ends[0]) if low >= 0 else (-1, ends[1])
            base = abs(near) + (scale == "symlog")
            levels, (first, last) = (
                sign * np.log1p(np.maximum(sign * (each - near), 0) / base) for each in (values.astype(real), ends)
            )
        else:
            levels, (first, last) = (np.sign(each) * np.log1p(np.abs(each)) for each in (values.astype(real), ends))
        if last > first:  # In place, since this is most of the work.
            levels -= first
            levels /= last - first
            levels.clip(0, 1, out=levels)
            levels = levels if gamma == 1 else levels**gamma
        else:
            levels[:] = 0
        if invert:
            levels = 1 - levels
        blank = np.flatnonzero(~np.isfinite(values))
        if self.colours is None:
            levels[blank] = np.nan
            return writing_at(chunk.start, levels, sink)
        levels[blank] = 0
        pixels = self.colours.take((levels * 255 + 0.5).astype(np.intp), axis=0)
        pixels[blank] = 0
        return writing_at(4 * chunk.start, pixels.reshape(-1), sink)

    def _arguments(self, element: ElementType) -> Inputs:
        scale, low, high, gamma, _ = self.curve
        nearest = _nearest(low, element, positive=scale == "log")
        pivot = Fraction(nearest.item())
        size = {"linear": max(abs(low), abs(high)), "log": pivot, "symlog": 1 + abs(pivot)}[scale]
        shift = -math.frexp(size)[1] if element.is_float else 0

        def measure(value: Fraction) -> float:
            if scale == "linear":
                return float((value - pivot) * Fraction(2) ** shift)
            return _log(value / pivot if scale == "log" else _symlog_base(value) / _symlog_base(pivot))

        width = measure(high) - measure(low)
        return {
            "pivot": scalar_bits(nearest, element),
            "shift": shift,
            "low": _in_f32(measure(low)),
            "inverse_width": _in_f32(1 / width) if width else 0.0,
            "pivot_size": _in_f32(float(size * Fraction(2) ** shift)),
            "gamma": _in_f32(gamma),
        }


def _nearest(value: Fraction, element: ElementType, positive: bool) -> Any:
    """The finite value of the type that is nearest, as a NumPy scalar."""
    if element.is_float:
        largest = Fraction(element.as_computed.largest)
        smallest = Fraction(value_of(element.sign_bit + 1, element).item()) if positive else -largest
        return rounded(min(max(value, smallest), largest), element.as_computed.name)
    lowest, highest = (int(value_of(key, element)) for key in (0, element.all_bits))
    return element.dtype.type(min(max(round(value), 1 if positive else lowest), highest))


def _symlog_base(value: Fraction) -> Fraction:
    """The number whose logarithm is symlog(value)."""
    return 1 + value if value >= 0 else 1 / (1 - value)


def _log(ratio: Fraction) -> float:
    return math.log1p(ratio - 1) if 0.5 < ratio < 2 else math.log(ratio.numerator) - math.log(ratio.denominator)


def _in_f32(value: float) -> float:
    return min(max(value, -1e37), 1e37)
