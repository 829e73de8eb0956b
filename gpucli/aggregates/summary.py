"""`stats` of many lines or groups at once: the States of wgsl/monoids/summary.wgsl, and the figures that they give."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from gpucli.aggregates.percentiles import Percentile
from gpucli.expr.query import Query
from gpucli.expr.tree import Value
from gpucli.gpu.recording import Inputs, Recording
from gpucli.ground.arithmetic import ceil_div
from gpucli.passes.items import Items, reader_for, value_settings
from gpucli.passes.monoid import Monoid
from gpucli.types.elements import F64, Array, DType, ElementType, missing
from gpucli.types.keys import narrow_keys, values_of
from gpucli.types.layout import Layout

_COUNTS = ("finite", "below", "above", "nans", "zeros")
_SUMS = ("total", "squares")
_ZERO_EXPONENT = -4000  # As in wgsl/lib/numbers.wgsl.


class Summary:
    """For one type of item. Mean and std round, and a stretch with no finite item has NaN for them."""

    def __init__(self, element: ElementType, percentiles: Sequence[Percentile] = ()) -> None:
        self.element, self.percentiles = element, percentiles
        self.state = np.dtype(
            [
                *((name, "<i8") for name in _COUNTS),
                *((name, "<u8") for name in _SUMS),
                *((f"{name}_exponent", "<i4") for name in _SUMS),
                *((name, f"<u{element.gpu_size}") for name in ("low", "high")),
            ]
        )
        whole, item, real = np.dtype("<i8"), element.dtype, np.dtype("<f8")
        self.fields: list[tuple[str, DType]] = [
            *{"nan": whole, "inf": whole, "min": item, "max": item, "mean": real, "std": real, "zeros": whole}.items(),
            *((percentile.name, item if element.is_time else real) for percentile in percentiles),
        ]
        self.item_fields = dict.fromkeys(("min", "max"), Layout.of_type(element))

    def monoid(self) -> Monoid:
        # It commutes, but a team of threads would need more workgroup memory than there is.
        return Monoid("summary", value_settings(self.element), self.state, commutes=False, is_costly=True, is_huge=True)

    def counts(self, states: Array) -> Array:
        return np.asarray(states["finite"] + states["below"] + states["above"] + states["nans"])

    def figures(self, states: Array) -> list[Array]:
        """Those of `fields`, up to the percentiles."""
        finite, scale = states["finite"], states["squares_exponent"] // 2
        low, high = (self.element.from_bits(states[name]) for name in ("low", "high"))
        if self.element.is_float:
            low, high = (np.where(finite, end + 0, np.nan) for end in (low, high))  # Adding 0 makes a zero positive.
        elif self.element.is_time:
            low, high = (np.where(finite, end, missing(self.element)) for end in (low, high))
        offset, squares = (_sum(states, name, -power * scale) / finite for power, name in enumerate(_SUMS, 1))
        base = low.astype(np.float64)
        mean = base + np.ldexp(offset, scale)
        mean = np.where(np.isinf(mean), 2 * (base / 2 + np.ldexp(offset, scale - 1)), mean)  # The range may overflow.
        std = np.ldexp(np.sqrt(np.maximum(squares - offset * offset, 0)), scale)
        mean, std = (np.where((finite > 0) & (self.element.kind != "date"), figure, np.nan) for figure in (mean, std))
        return [states["nans"], states["below"] + states["above"], low, high, mean, std, states["zeros"]]

    def states_of(self, values: Array, starts: Array) -> Array:
        """NumPy's State for each stretch of values."""
        states, is_finite = np.zeros(len(starts), self.state), np.isfinite(values)
        flags = {"finite": is_finite, "nans": np.isnan(values), "zeros": ~values.astype(bool)}
        if self.element.is_float:
            flags |= {"below": values == -np.inf, "above": values == np.inf}
        for name, counted in flags.items():
            if counted.any():
                states[name] = np.add.reduceat(counted, starts, dtype=np.int64)
        gaps, scale = self._fill_extremes(states, starts, values, values, is_finite)
        _fill_sums(states, starts, gaps, gaps * gaps, scale)
        return states

    def merged(self, states: Array, starts: Array) -> Array:
        """Likewise, for each stretch of States."""
        merged = np.zeros(len(starts), self.state)
        for name in _COUNTS:
            merged[name] = np.add.reduceat(states[name], starts)
        lows, highs = (self.element.from_bits(states[name]) for name in ("low", "high"))
        gaps, scale = self._fill_extremes(merged, starts, lows, highs, states["finite"] > 0)
        shifts = np.repeat(-scale, np.diff(starts, append=len(states)))
        totals = _sum(states, "total", shifts)
        grown = totals + states["finite"] * gaps
        _fill_sums(merged, starts, grown, _sum(states, "squares", 2 * shifts) + gaps * (totals + grown), scale)
        return merged

    def _fill_extremes(
        self, states: Array, starts: Array, lows: Array, highs: Array, has_any: Array
    ) -> tuple[Array, Array]:
        """Of the parts that have a finite item, which `has_any` marks.

        Gives how far each low lies above its stretch's, in units of 2^scale, and each stretch's scale.
        """
        element, sizes, scale = self.element, np.diff(starts, append=len(lows)), np.zeros(len(starts), np.int32)
        low_keys = narrow_keys(lows, element)
        high_keys = low_keys if highs is lows else narrow_keys(highs, element)
        if not has_any.all():
            low_keys, high_keys = np.where(has_any, low_keys, element.all_bits), high_keys * has_any
        low_key, high_key = np.minimum.reduceat(low_keys, starts), np.maximum.reduceat(high_keys, starts)
        low, high = (values_of(key.astype(np.uint64), element) for key in (low_key, high_key))
        states["low"], states["high"] = element.to_bits(low), element.to_bits(high)
        if element == F64:  # Scaled to about 1, so that no square leaves the range.
            scale = np.frexp(np.maximum(-low, high))[1]
            gaps = np.ldexp(lows, np.repeat(-scale, sizes)) - np.repeat(np.ldexp(low, -scale), sizes)
        elif element.is_float:
            gaps = lows - np.repeat(low.astype(np.float64), sizes)
        else:  # Integers are subtracted exactly.
            gaps = (low_keys - np.repeat(low_key, sizes)).astype(np.float64)
        gaps[~has_any] = 0
        return gaps, scale

    def with_picks(self, record: DType) -> DType:
        """What wgsl/sort/pick_ranks.wgsl writes."""
        return np.dtype([("record", record), ("picks", "<u8", (len(self.percentiles), 2))])

    def pick_ranks(
        self, gpu: Recording, records: Items, state_offset: int, items: Items, value: Value, of: str, inputs: Inputs
    ) -> Items:
        """Each record holds the State of a group or a line of `items`. `inputs` tell the order of that one's values."""
        size = records.stride + 16 * len(self.percentiles)
        output = Items.of(gpu.buffer(records.capacity * size), size, records.capacity)
        settings, own_inputs = reader_for(gpu, "stats.ranks", items, Query((value,)), quads=False)
        fractions = [math.ceil(percentile.fraction * 2**63) for percentile in self.percentiles]
        gpu.dispatch(
            "stats.ranks",
            gpu.kernel("sort/pick_ranks", {**settings, **value_settings(self.element), "OF": of}),
            ceil_div(records.capacity, gpu.tuning.workgroup_size),
            records.nbytes + output.nbytes,
            **own_inputs,
            **inputs,
            records_count=records.capacity,
            record_words=records.stride // 4,
            state_word=state_offset // 4,
            fraction_count=len(fractions),
            records=records.span,
            fractions=struct.pack(f"<{len(fractions)}Q", *fractions),
            output=output.span,
        )
        return output

    def picks_in_numpy(self, states: Array, ordered: Array, starts: Array) -> Array:
        """The same picks, from values that are sorted within each stretch."""
        finite = np.maximum(states["finite"], 1)[:, None]
        firsts = (starts + np.where(states["finite"], states["below"], 0))[:, None]
        ranks = [np.minimum(each.place_among(finite)[0] + np.arange(2), finite - 1) for each in self.percentiles]
        return self.element.to_bits(ordered[np.stack([firsts + pair for pair in ranks], axis=1)])

    def fill_percentiles(self, records: Array, states: Array, picks: Array) -> Array:
        finite, values = states["finite"], self.element.from_bits(picks)
        for number, percentile in enumerate(self.percentiles):
            found = percentile.between(values[:, number, 0], values[:, number, 1], percentile.place_among(finite)[1])
            records[percentile.name] = np.where(finite, found, missing(self.element))
        return records


def _fill_sums(states: Array, starts: Array, totals: Array, squares: Array, scale: Array) -> None:
    """From their terms, which are in units of 2^scale and its square."""
    for power, (name, terms) in enumerate(zip(_SUMS, (totals, squares), strict=True), 1):
        mantissas, exponents = np.frexp(np.add.reduceat(terms, starts))
        states[name] = np.ldexp(mantissas, 64)
        states[f"{name}_exponent"] = np.where(mantissas, exponents - 1 + power * scale, _ZERO_EXPONENT)


def _sum(states: Array, name: str, shift: Array) -> Array:
    """One of the States' sums, times 2^shift."""
    return np.asarray(np.ldexp(states[name].astype(np.float64), states[f"{name}_exponent"] - 63 + shift))
