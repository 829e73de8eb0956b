"""What scan and reduce share: an operator bound to a query, and the total so far."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from gpucli.aggregates.float_operators import FloatProduct, FloatSum, arithmetic_for
from gpucli.aggregates.operators import Arithmetic, Total
from gpucli.expr.query import Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Rounds
from gpucli.io.source import Source
from gpucli.passes.items import Rows
from gpucli.passes.monoid import Monoid
from gpucli.plan.operation import Operation, Shrunk, Tolerance, once_for_each_schema
from gpucli.types.comparison import Number
from gpucli.types.elements import Array
from gpucli.types.layout import Field, Layout
from gpucli.types.results import Item

T = TypeVar("T")

_SHRINK = 2.0**-64  # No sum of items this much smaller can overflow.


class Subtotal(NamedTuple):
    kept: int = 0
    total: Total | None = None  # Of the lines that are still open, without the initial value.


class Terms(NamedTuple):
    """What is accumulated, and how."""

    query: Query  # Its value is the item, or what --map makes of it, before any conversion.
    arithmetic: Arithmetic
    initial: Total
    written: Layout  # The type of its results.
    of_magnitudes: bool  # These two are as in Accumulation, and only NumPy heeds them.
    shrunk: bool

    @property
    def gpu_query(self) -> Query:
        return self.query._replace(values=(self.arithmetic.operand(self.query.value),))

    def rows(self, finished: Span) -> Rows:
        return Rows(finished, self.arithmetic.result.gpu_size, self.arithmetic.result.dtype)

    def accurately(self, carry: Array, attempt: Callable[[Monoid], Rounds[T | None]]) -> Rounds[T]:
        """Tries the faster monoid, unless the carry rules it out. `attempt` gives None if it tallied tiny items."""
        outcome = None
        if not self.arithmetic.needs_exactness(carry):
            outcome = yield from attempt(self.arithmetic.monoid())
        if outcome is None:
            outcome = yield from attempt(self.arithmetic.monoid(exactly=True))
        assert outcome is not None
        return outcome

    def merged(self, earlier: Subtotal, later: Subtotal) -> Subtotal:
        if earlier.total is None or later.total is None:
            return Subtotal(earlier.kept + later.kept, earlier.total or later.total)
        return Subtotal(earlier.kept + later.kept, self.arithmetic.merge(earlier.total, later.total))

    def lift(self, values: Array) -> Array:
        return self._adjusted(self.arithmetic.lift(values))

    def after_initial(self, total: Total | None) -> Array:
        """The partials of the initial value and then `total`."""
        initial = Total(self._adjusted(self.initial.value))
        return self.arithmetic.resolve(initial if total is None else self.arithmetic.merge(initial, total))

    def finish(self, total: Total | None) -> Array:
        """The results, with the initial value."""
        return self.arithmetic.finish(self.after_initial(total)).astype(self.arithmetic.dtype, copy=False)

    def _adjusted(self, partials: Array) -> Array:
        if self.of_magnitudes:
            partials = np.where(np.isfinite(partials), np.abs(partials), 0)
        return partials * _SHRINK if self.shrunk else partials


@dataclass(frozen=True)
class Accumulation(Operation):
    """The items are combined in order, after any `initial`.

    No items give that, or else null for min and max, or else the identity. Integers wrap in the result's type. Float
    sums and products round. NaN carries forward, unless it is skipped. Of 0.0 and -0.0, min and max may give either.
    """

    operator: str
    selection: Selection
    dtype: Field | None = None
    initial: Number | None = None
    axis: int | None = None
    # These two are for --verify of a float sum, whose bound is relative to the sum of the finite magnitudes.
    of_magnitudes: bool = False
    shrunk: bool = False

    def needs_f64(self, source: Source) -> bool:
        return self._terms(source.schema).arithmetic.needs_f64 or super().needs_f64(source)

    @once_for_each_schema
    def item_fields(self, schema: Schema) -> Mapping[str, Field]:
        picks_an_item = self._terms(schema).arithmetic.picks and not self.dtype
        return dict.fromkeys(("value", "total"), self.selection.number_field(schema)) if picks_an_item else {}

    def tolerance(self, source: Source) -> Mapping[str, Tolerance]:
        arithmetic = self._terms(source.schema).arithmetic
        if isinstance(arithmetic, FloatSum):
            shrunk = Shrunk(replace(self, shrunk=True), replace(self, shrunk=True, of_magnitudes=True), _SHRINK)
            relative = 1e-14 if arithmetic.result.size == 8 else 2e-6
            tolerance = Tolerance(relative, scale=replace(self, of_magnitudes=True), shrunk=shrunk)
        elif isinstance(arithmetic, FloatProduct):
            # One rounding to the result's type, and one to f64 for each of NumPy's multiplications.
            info = np.finfo(arithmetic.result.dtype)
            tolerance = Tolerance(float(info.eps) + source.length * 2.0**-52, float(info.smallest_subnormal))
        else:
            return {}
        return dict.fromkeys(("items", "items.value", "value", "total"), tolerance)

    def _initial(self, arithmetic: Arithmetic) -> Total:
        return arithmetic.initial(self.initial)

    @once_for_each_schema
    def _terms(self, schema: Schema) -> Terms:
        query, wanted = self.selection.number_query(schema), self.dtype.element if self.dtype else None
        arithmetic = arithmetic_for(self.operator, query.value.type, wanted, self.selection.skip_nan)
        gives_items = arithmetic.picks and not self.dtype and not self._starts_apart(arithmetic)
        written = Layout.of_type(arithmetic.element) if gives_items else Layout.of(arithmetic.dtype)
        return Terms(query, arithmetic, self._initial(arithmetic), written, self.of_magnitudes, self.shrunk)

    def _starts_apart(self, arithmetic: Arithmetic) -> bool:
        """Whether a result may be a value before the first item, which the items' type need not hold."""
        return self.initial is not None

    def _final_value(self, terms: Terms, subtotal: Subtotal) -> Item | None:
        """None for a min or max that had nothing to pick from."""
        arithmetic = terms.arithmetic
        if subtotal.kept or self.initial is not None:
            value: Item = terms.finish(subtotal.total)[0]
            return value
        empty: Item = np.array([arithmetic.empty_value], arithmetic.dtype)[0]
        return None if arithmetic.picks else empty
