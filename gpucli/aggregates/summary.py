"""What `stats` finds: counts, and the range, mean and spread of the finite values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpucli.aggregates.base import ZERO_EXPONENT, Aggregate, Total
from gpucli.aggregates.extremes import finite_range, quick_for_numpy
from gpucli.aggregates.pivoted_sums import pivoted_sums
from gpucli.expr.query import Query
from gpucli.gpu.recording import Recording, Rounds
from gpucli.ground.errors import BadInput
from gpucli.passes.arrays import ArrayPlace
from gpucli.passes.items import Items, value_settings
from gpucli.passes.lines import Lines, count_in
from gpucli.passes.monoid import Monoid
from gpucli.plan.operation import Tolerance
from gpucli.types.elements import F64, I64, Array, missing
from gpucli.types.host_sums import sum_of_squares
from gpucli.types.layout import Layout

_COUNTS = ("finite", "below", "above", "nans", "zeros")  # `below` is of -inf, and `above` of inf.
_SUMS = ("total", "squares")
_PLAIN_EXPONENT = 400  # Within it, the squares of f64 neither overflow nor underflow.


class Summary(Aggregate):
    """The mean and std round. A min or max of zero is positive. A line with no finite item has NaN, or NaT, for those.

    However they were summed, a partial's `total` is that of its values less their *origin*, and its `squares` are about
    their mean. The origin is the point of their range that is nearest to zero, so neither a far outlier nor a large
    offset makes anything cancel. Both are in units of 2^scale, which follows from the range as the origin does.
    """

    rounds = True

    def __init__(self, query: Query, may_be_empty: bool = False, label: str = "stats") -> None:
        self.label, self.query, self.element, self.may_be_empty = label, query, query.value.type, may_be_empty
        self.needs_f64 = self.element == F64
        is_widened = may_be_empty and not self.element.has_nan  # An integer cannot hold an empty line's NaN.
        whole, item, real = map(Layout.of_type, (I64, F64 if is_widened else self.element, F64))
        self.fields = {"count": whole, "nan": whole, "inf": whole, "min": item, "max": item}
        self.fields |= {"mean": real, "std": real, "zeros": whole}
        counts, ends = [(name, "<i8") for name in _COUNTS], self._as_numbers(np.empty(0, self.element.dtype)).dtype
        self.identity = np.zeros(1, [*counts, ("low", ends), ("high", ends), ("total", "<f8"), ("squares", "<f8")])
        sums = [*((name, "<u8") for name in _SUMS), *((f"{name}_exponent", "<i4") for name in _SUMS)]
        self._state = np.dtype([*counts, *sums, *((name, f"<u{self.element.gpu_size}") for name in ("low", "high"))])

    def for_empty_lines(self) -> "Summary":
        return Summary(self.query, may_be_empty=True)

    def tolerances(self, length: int) -> Mapping[str, Tolerance]:
        return {"mean": Tolerance(1e-5, scale="mean magnitude"), "std": Tolerance(1e-5)}

    def monoid(self, exactly: bool = False) -> Monoid:
        # It commutes, but a team of threads would need more workgroup memory than there is.
        return Monoid(
            "summary", value_settings(self.element), self._state, commutes=False, is_costly=True, is_huge=True
        )

    def from_states(self, states: Array) -> Array:
        low, high = (self.element.from_bits(states[name]) for name in ("low", "high"))
        partials = self._partials({name: states[name] for name in _COUNTS}, low, high)
        total, squares = (states[name].astype(np.float64) for name in _SUMS)
        exponents = (states[f"{name}_exponent"] - 63 for name in _SUMS)
        return _with_sums(partials, partials["low"], total, squares, *exponents)

    def to_states(self, partials: Array) -> Array:
        states, scales, count = np.zeros(len(partials), self._state), _scales(partials), partials["finite"]
        for name in _COUNTS:
            states[name] = partials[name]
        states["low"], states["high"] = (self.element.to_bits(self._as_items(partials[end])) for end in ("low", "high"))
        total = np.maximum(partials["total"] - count * _gaps(partials["low"], _origins(partials), scales), 0)
        squares = partials["squares"] + total * total / np.maximum(count, 1)
        for power, (name, sums) in enumerate(zip(_SUMS, (total, squares), strict=True), 1):
            mantissas, exponents = np.frexp(sums)
            states[name] = np.ldexp(mantissas, 64)
            states[f"{name}_exponent"] = np.where(mantissas, exponents - 1 + power * scales, ZERO_EXPONENT)
        return states

    def fold_arrays(
        self, gpu: Recording, items: Items, places: Sequence[ArrayPlace], before: Total | None
    ) -> Rounds[tuple[Array, list[int]]]:
        """Whole arrays are few enough to get a pivot each, which lets the GPU's own floats do the sums."""
        found = yield from pivoted_sums(gpu, self.label, items, self.query, places)
        kept, nans, not_finite, zeros = found.tallies.T
        counts = {"finite": kept - not_finite, "above": not_finite - nans, "nans": nans, "zeros": zeros}
        partials, pivots = self._partials(counts, found.low, found.high), self._as_numbers(found.pivots)
        return _with_sums(partials, pivots, found.total, found.squares, -found.shifts, -2 * found.shifts), kept.tolist()

    def fold(self, values: Sequence[Array], lines: Lines) -> Array:
        items = quick_for_numpy(values[0])
        low, high, is_finite = finite_range(items, lines, self.element)
        counts: dict[str, Any] = {"finite": lines.sizes}
        if is_finite is not None:
            marks = {"finite": is_finite, "nans": np.isnan(items)}
            marks |= {"below": items == -np.inf, "above": items == np.inf} if self.element.is_float else {}
            counts = {name: count_in(lines, each) for name, each in marks.items()}
        partials, numbers = self._partials(counts, low, high), lines.shaped(self._as_numbers(items))
        origins, scales = _origins(partials), _scales(partials)
        if not origins.all():
            partials["zeros"] = count_in(lines, numbers == 0)
        gaps = _gaps(numbers, lines.spread(origins), lines.spread(scales) if scales.any() else 0)
        if is_finite is not None:
            np.copyto(gaps, 0, where=~lines.shaped(is_finite))
        total = partials["total"] = lines.reduce(np.add, gaps)
        squares = sum_of_squares(gaps.reshape(-1)) if lines.count == 1 else lines.reduce(np.add, gaps * gaps)
        partials["squares"] = np.maximum(squares - total * total / np.maximum(partials["finite"], 1), 0)
        return partials

    def merged(self, partials: Array, lines: Lines) -> Array:
        parts, counts = lines.shaped(partials), {name: lines.reduce(np.add, partials[name]) for name in _COUNTS}
        has_any, count = parts["finite"] > 0, np.maximum(parts["finite"], 1)
        low = lines.reduce(np.minimum, np.where(has_any, parts["low"], partials["low"].max()))
        high = lines.reduce(np.maximum, np.where(has_any, parts["high"], partials["high"].min()))
        merged = self._partials(counts, low, high)
        scales = lines.spread(_scales(merged))
        shifts, gaps = _scales(parts) - scales, _gaps(_origins(parts), lines.spread(_origins(merged)), scales)
        totals = np.where(has_any, np.ldexp(parts["total"], shifts) + count * gaps, 0)
        merged["total"] = lines.reduce(np.add, totals)
        apart = totals / count - lines.spread(merged["total"] / np.maximum(merged["finite"], 1))
        merged["squares"] = lines.reduce(
            np.add, np.ldexp(parts["squares"], 2 * shifts) + parts["finite"] * apart * apart
        )
        return merged

    def finish(self, partials: Array) -> Sequence[Array]:
        finite, nans, infinities = partials["finite"], partials["nans"], partials["below"] + partials["above"]
        low, high = (self._end(partials[name], finite) for name in ("low", "high"))
        moments = self.moment("mean", partials), self.moment("std", partials)
        return [finite + nans + infinities, nans, infinities, low, high, *moments, partials["zeros"]]

    def moment(self, name: str, partials: Array) -> Array:
        """The "mean", "var" or "std" of the finite values, in f64."""
        finite, scales = partials["finite"], _scales(partials)
        count = np.where(finite * (self.element.kind != "date"), finite, np.nan)
        if name == "mean":
            total = np.ldexp(_origins(partials).astype(np.float64), -scales) * count + partials["total"]
            return np.asarray(np.ldexp(total / count, scales).clip(partials["low"], partials["high"]))
        variance = partials["squares"] / count
        return np.asarray(np.ldexp(variance, 2 * scales) if name == "var" else np.ldexp(np.sqrt(variance), scales))

    def _end(self, numbers: Array, finite: Array) -> Array:
        items = self._as_items(numbers)
        if self.fields["min"].dtype != items.dtype:
            items = items.astype(np.float64)
            if (np.abs(items) >= 2**53).any():
                raise BadInput(
                    f"lines may be empty, so min and max are f64, which cannot hold these {self.element.name}; "
                    "--map 'f64(x)' accepts the nearest"
                )
        elif not self.element.has_nan:
            return items
        return np.where(finite, items, missing(self.element))

    def _partials(self, counts: Mapping[str, Any], low: Array, high: Array) -> Array:
        """Still without their sums. Where nothing is finite, the range is from 0 to 0."""
        partials = np.zeros(len(low), self.identity.dtype)
        for name, count in counts.items():
            partials[name] = count
        for name, end in (("low", low), ("high", high)):
            partials[name] = np.where(partials["finite"], self._as_numbers(end), 0) + 0  # It makes a zero positive.
        return partials

    def _as_numbers(self, items: Array) -> Array:
        """In a type that NumPy can compute with quickly."""
        if self.element.is_time:
            return items.view(np.int64)
        return items.view(np.uint8) if items.dtype == bool else quick_for_numpy(items)

    def _as_items(self, numbers: Array) -> Array:
        return numbers.astype(self.element.dtype)


def _origins(partials: Array) -> Array:
    return np.asarray(np.minimum(np.maximum(partials["low"], 0), partials["high"]))


def _scales(partials: Array) -> Array:
    if partials.dtype["low"] != np.float64:
        return np.zeros(partials.shape, np.int32)
    exponents = np.frexp(np.maximum(-partials["low"], partials["high"]))[1]
    return np.where(np.abs(exponents) > _PLAIN_EXPONENT, exponents, 0)


def _gaps(numbers: Array, origins: Array, scales: Array | int) -> Array:
    """Their differences, as new f64 in units of 2^scale. Integers are subtracted exactly."""
    if numbers.dtype.kind == "f" or numbers.itemsize < 8:
        if np.any(scales):
            numbers, origins = np.ldexp(numbers, -scales), np.ldexp(origins, -scales)
        return np.asarray(np.subtract(numbers, origins, dtype=np.float64))
    gaps = (numbers - origins).astype(np.float64)
    if numbers.dtype.kind == "u" and (is_below := numbers < origins).any():
        return np.where(is_below, -(origins - numbers).astype(np.float64), gaps)
    return np.asarray(gaps)


def _with_sums(
    partials: Array, pivots: Array, total: Array, squares: Array, total_unit: Array, squares_unit: Array
) -> Array:
    """From the sums of each value less the pivot, and of its square. Their units are powers of two."""
    scales, count = _scales(partials), partials["finite"]
    total, squares = np.ldexp(total, total_unit - scales), np.ldexp(squares, squares_unit - 2 * scales)
    varies = partials["low"] < partials["high"]
    partials["total"] = np.where(varies, total + count * _gaps(pivots, _origins(partials), scales), 0)
    partials["squares"] = np.where(varies, np.maximum(squares - total * total / count, 0), 0)
    return partials
