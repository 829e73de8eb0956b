"""Percentiles: the ranks that each needs, and its figure from the values at those."""

import copy
import math
import re
import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpucli.aggregates.summary import Summary
from gpucli.expr.query import Query
from gpucli.expr.tree import Apply, Value, cast
from gpucli.gpu.recording import Inputs, Recording
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.errors import BadInput
from gpucli.passes.items import Items, reader_for, value_settings
from gpucli.types.elements import F64, U32, U64, Array, DType, missing, real_type
from gpucli.types.keys import values_of
from gpucli.types.layout import Layout

_MOST_PERCENTILES = 1001
Picked = tuple[Any, Any, int]  # The items on either side of a percentile, and how far it lies past the lower.


class Percentile(NamedTuple):
    name: str  # Of its field.
    fraction: Fraction  # From 0 to 1. Its denominator is at most 10^9, which wgsl/sort/pick_ranks.wgsl relies on.

    def place_among(self, count: Any) -> tuple[Any, Any]:
        """The rank at or below it, and how far it lies past that, over the denominator. It takes arrays too."""
        rank, past = divmod((count - 1) * self.fraction.numerator, self.fraction.denominator)
        return rank, past

    def between(self, lower: Array, upper: Array, past: Any) -> Array:
        """Linear interpolation in f64, from the nearer end. It divides last, so that 3 and 10 give 7.9 at 0.7.

        Times keep their type instead, and round down to a tick.
        """
        whole = self.fraction.denominator
        if lower.dtype.kind in "mM":
            wholes, rest = np.divmod(upper.view("u8") - lower.view("u8"), np.uint64(whole))  # So nothing overflows.
            past = np.asarray(past).astype("u8")
            return np.asarray(lower.view("u8") + wholes * past + rest * past // np.uint64(whole)).view(lower.dtype)
        lower, upper = lower.astype(np.float64) + 0, upper.astype(np.float64) + 0  # Adding 0 makes a zero positive.
        gap = upper - lower
        found: Array = np.where(2 * past <= whole, lower + gap * past / whole, upper - gap * (whole - past) / whole)
        if not np.isfinite(found).all():  # The gap overflowed.
            found = np.where(np.isfinite(found), found, lower * ((whole - past) / whole) + upper * (past / whole))
        return np.clip(found, lower, upper)

    def figure(self, lower: Any, upper: Any, past: int) -> Any:
        """`between` two items. From 2^53 on an f64 would miss integers, so there it gives the nearest of those."""
        if lower.dtype.kind in "iu" and max(abs(int(lower)), abs(int(upper))) > 2**53:
            exact = int(lower) + (int(upper) - int(lower)) * Fraction(past, self.fraction.denominator)
            return round(exact) if abs(exact) > 2**53 else float(exact)
        found = self.between(lower, upper, past)[()]
        return found if lower.dtype.kind in "mM" else float(found)


def parse_percentiles(texts: Sequence[str]) -> tuple[Percentile, ...]:
    """In the order given, without repeats."""
    found: dict[Percentile, None] = {}
    for text in (part.strip() for each in texts for part in each.split(",")):
        match = re.fullmatch(r"(?=\.?[0-9])([0-9]{0,3})(?:\.([0-9]{0,7}?)0*)?", text)
        if not match or Fraction(text) > 100:
            raise BadInput(
                f"--percentiles takes numbers from 0 to 100 with up to 7 decimals, as in 1,50,99.9; not {text[:40]!r}"
            )
        name = f"p{int(match[1] or 0)}" + (f"_{match[2]}" if match[2] else "")
        found[Percentile(name, Fraction(text) / 100)] = None
    if len(found) > _MOST_PERCENTILES:
        raise BadInput(f"--percentiles takes at most {_MOST_PERCENTILES:,} numbers, not {len(found):,}")
    return tuple(found)


class Percentiles:
    """A Summary of each line or group, and its percentiles. A scope sorts the values, and this picks among them."""

    def __init__(self, summary: Summary, percentiles: Sequence[Percentile]) -> None:
        self.summary, self.percentiles, self.element = summary, percentiles, summary.element
        written = Layout.of_type(self.element if self.element.is_time else F64)
        self.fields = {**summary.fields, **{percentile.name: written for percentile in percentiles}}

    @property
    def label(self) -> str:
        return f"{self.summary.label}.ranks"

    def on(self, query: Query) -> "Percentiles":
        """The same, of a query that gives the same values from other columns."""
        other = copy.copy(self)
        other.summary = Summary(query, self.summary.may_be_empty, self.summary.label)
        return other

    def for_empty_lines(self) -> "Percentiles":
        return Percentiles(self.summary.for_empty_lines(), self.percentiles)

    def with_picks(self, record: DType) -> DType:
        """What wgsl/sort/pick_ranks.wgsl writes."""
        return np.dtype([("record", record), ("picks", "<u8", (len(self.percentiles), 2))])

    def pick_on_gpu(
        self, gpu: Recording, records: Items, state_offset: int, items: Items, value: Value, of: str, inputs: Inputs
    ) -> Items:
        """Each record holds the State of a group or a line of `items`. `inputs` tell the order of that one's values."""
        size = records.stride + 16 * len(self.percentiles)
        output = Items.of(gpu.buffer(records.capacity * size), size, records.capacity)
        settings, own_inputs = reader_for(gpu, self.label, items, Query((value,)), quads=False)
        fractions = [math.ceil(percentile.fraction * 2**63) for percentile in self.percentiles]
        gpu.dispatch(
            self.label,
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

    def pick_in_numpy(self, partials: Array, ordered: Array, starts: Array) -> Array:
        """The same picks, from values that are sorted within each line. There must be some."""
        finite = np.maximum(partials["finite"], 1)[:, None]
        firsts = np.where(partials["finite"], starts + partials["below"], 0)[:, None]
        ranks = [np.minimum(each.place_among(finite)[0] + np.arange(2), finite - 1) for each in self.percentiles]
        return self.element.to_bits(ordered[np.stack([firsts + pair for pair in ranks], axis=1)])

    def finish(self, partials: Array, picks: Array) -> list[Array]:
        """An array for each of the `fields`."""
        figures, finite, values = list(self.summary.finish(partials)), partials["finite"], self.element.from_bits(picks)
        for number, percentile in enumerate(self.percentiles):
            found = percentile.between(values[:, number, 0], values[:, number, 1], percentile.place_among(finite)[1])
            figures.append(np.where(finite, found, missing(self.element)))
        return figures

    def finish_whole(self, figures: Sequence[Any], picks: Sequence[Picked]) -> list[Any]:
        """A scalar for each of the `fields`, from its Summary's. There are no picks if no item is finite."""
        found = [each.figure(*pick) for each, pick in zip(self.percentiles, picks, strict=False)]
        return [*figures, *(found or [None] * len(self.percentiles))]


class Quantiles(Percentiles):
    """`median` and `percentile`, as NumPy has them: infinities have ranks too, and NaN carries. No items give NaN.

    Floats are ranked as their order keys, which are all finite.
    """

    def __init__(self, query: Query, percentiles: Sequence[Percentile], label: str) -> None:
        value = query.value
        self._ranked = real_type(value.type) if value.type.is_float else value.type
        if value.type.is_float:
            value = Apply("order_key", U64 if self._ranked == F64 else U32, (cast(value, self._ranked),))
        super().__init__(Summary(query._replace(values=(value,)), label=label), percentiles)
        self.fields = {name: self.fields[name] for name in ("count", *(each.name for each in percentiles))}

    def for_empty_lines(self) -> Percentiles:
        return self

    def finish(self, partials: Array, picks: Array) -> list[Array]:
        ranked, nans, values = partials["finite"], partials["nans"], self.element.from_bits(picks)
        places = [(*values[:, at].T, each.place_among(ranked)[1]) for at, each in enumerate(self.percentiles)]
        return [ranked + nans, *self._between(places, (ranked == 0) | (nans != 0), partials["high"])]

    def finish_whole(self, figures: Sequence[Any], picks: Sequence[Picked]) -> list[Any]:
        count, nans, _, _, high, *_ = figures
        found = self._between([tuple(map(np.atleast_1d, pick)) for pick in picks], nans != 0, high)
        return [count, *([each[0] for each in found] or [None] * len(self.percentiles))]

    def _between(self, picks: Sequence[tuple[Any, ...]], is_missing: Any, highest: Any) -> list[Array]:
        found = []
        if self._ranked.is_float:
            is_missing = is_missing | (highest == self.element.all_bits)
            picks = [
                (values_of(lower, self._ranked), values_of(upper, self._ranked), past) for lower, upper, past in picks
            ]
        for percentile, (lower, upper, past) in zip(self.percentiles, picks, strict=False):
            figures = np.where(past, percentile.between(lower, upper, past), lower)  # Beside an infinity too.
            found.append(np.where(is_missing, missing(self._ranked), figures))
        return found
