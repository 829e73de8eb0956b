"""The range of the finite values, which histogram, render and take begin with, and stats finds on its way."""

from collections.abc import Sequence

import numpy as np

from gpucli.aggregates.base import Aggregate
from gpucli.expr.query import Query
from gpucli.passes.items import value_settings
from gpucli.passes.lines import Lines
from gpucli.passes.monoid import Monoid
from gpucli.types.elements import Array, ElementType, missing
from gpucli.types.keys import narrow_keys, values_of
from gpucli.types.layout import Layout


class Extremes(Aggregate):
    """Partials are States, and hold order keys. A zero is positive. With no finite value, `low` is above `high`."""

    def __init__(self, label: str, query: Query) -> None:
        self.label, self.query, self.element = label, query, query.value.type
        self.fields = dict.fromkeys(("low", "high"), Layout.of_type(self.element))
        self.identity = np.array([(self.element.all_bits, 0)], extremes_members(self.element))

    def monoid(self, exactly: bool = False) -> Monoid:
        return Monoid("extremes", value_settings(self.element), self.identity.dtype)

    def fold(self, values: Sequence[Array], lines: Lines) -> Array:
        partials = np.empty(lines.count, self.identity.dtype)
        low, high, _ = finite_range(values[0], lines, self.element)
        partials["low"], partials["high"] = (
            narrow_keys(end.astype(self.element.dtype), self.element) for end in (low, high)
        )
        partials[low != low] = self.identity
        return partials

    def merged(self, partials: Array, lines: Lines) -> Array:
        merged = np.empty(lines.count, partials.dtype)
        merged["low"] = lines.reduce(np.minimum, partials["low"])
        merged["high"] = lines.reduce(np.maximum, partials["high"])
        return merged

    def finish(self, partials: Array) -> Sequence[Array]:
        """Where there is no finite value, `low <= high` is false."""
        return [values_of(partials[name], self.element) for name in self.fields]


def extremes_members(element: ElementType) -> list[tuple[str, str]]:
    """Those of the struct in wgsl/monoids/finite_range.wgsl."""
    return [("low", f"<u{element.gpu_size}"), ("high", f"<u{element.gpu_size}")]


def finite_range(values: Array, lines: Lines, element: ElementType) -> tuple[Array, Array, Array | None]:
    """Each line's lowest and highest finite value, or NaN. Also which values are finite, unless all are."""
    values = quick_for_numpy(values)
    low, high = lines.reduce(np.minimum, values), lines.reduce(np.maximum, values)
    if not element.has_nan or (np.isfinite(low) & np.isfinite(high)).all():  # Any NaN or infinity shows in them.
        return low, high, None
    is_finite = np.isfinite(values)
    values = np.where(is_finite, values, missing(element))
    return lines.reduce(np.fmin, values), lines.reduce(np.fmax, values), is_finite


def quick_for_numpy(values: Array) -> Array:
    return values.astype(np.float32) if values.dtype == np.float16 else values
