"""What `unique`, `reduce`, `scan`, `argmin` and `argmax` compute for each group."""

from collections.abc import Sequence

import numpy as np

from gpucli.aggregates.accumulation import Terms
from gpucli.expr.query import Query
from gpucli.expr.tree import POSITION, Value
from gpucli.passes.items import value_settings
from gpucli.passes.monoid import NOTHING, Monoid
from gpucli.scopes.groups.fold import GroupFold
from gpucli.scopes.groups.key_table import Slotted
from gpucli.types.elements import Array, DType
from gpucli.types.keys import order_keys
from gpucli.types.layout import Layout


class CountFold(GroupFold):
    """It has no state, since every entry has a count."""

    key_name = "value"

    def monoid(self) -> Monoid:
        return NOTHING

    @property
    def own_fields(self) -> list[tuple[str, DType]]:
        return []

    def own_columns(self, states: Array) -> Sequence[Array]:
        return []

    def states_of(self, values: Sequence[Array], starts: Array) -> Array:
        return np.zeros(len(starts), "<u4")

    def merged(self, states: Array, starts: Array) -> Array:
        return np.zeros(len(starts), "<u4")

    def slotted(self, keys: Array, values: Sequence[Array]) -> Slotted | None:
        return Slotted.of(keys)


class TotalFold(GroupFold):
    """An operator of scan or reduce. Its States leave out the initial value, which the host adds last."""

    def __init__(self, label: str, key: Value, terms: Terms) -> None:
        super().__init__(label, key, terms.query)
        self.terms, self.arithmetic, self.initial = terms, terms.arithmetic, terms.after_initial(None)

    def monoid(self) -> Monoid:
        """The exact one from the start: beside the sort, the faster one would save nothing."""
        return self.arithmetic.monoid(exactly=True)

    def operands(self, values: Sequence[Value]) -> Sequence[Value]:
        return [self.arithmetic.operand(values[0])]

    @property
    def own_fields(self) -> list[tuple[str, DType]]:
        return [("value", self.arithmetic.dtype)]

    @property
    def item_fields(self) -> dict[str, Layout]:
        return super().item_fields | {"value": self.terms.written}

    def own_columns(self, states: Array) -> Sequence[Array]:
        """In few NumPy calls: several lanes decode at once, and each call waits for the GIL."""
        return [self.arithmetic.finish(self.arithmetic.combine(self.initial, self.arithmetic.from_states(states)))]

    def states_of(self, values: Sequence[Array], starts: Array) -> Array:
        return self.arithmetic.to_states(self.arithmetic.reduce_groups(self.terms.lift(values[0]), starts))

    def merged(self, states: Array, starts: Array) -> Array:
        return self.arithmetic.to_states(self.arithmetic.reduce_groups(self.arithmetic.from_states(states), starts))

    def slotted(self, keys: Array, values: Sequence[Array]) -> Slotted | None:
        # Only after an initial -0.0 would it show that a table's sum of negative zeros is positive.
        if not self.arithmetic.allows_any_order or (self.arithmetic.rounds and np.signbit(self.initial[0])):
            return None
        return Slotted.of(keys, self.arithmetic, self.terms.lift(values[0]))


class WinnerFold(GroupFold):
    """The first best item of each group, where NaN beats every number. It must see the items in C order."""

    def __init__(self, key: Value, query: Query, largest: bool) -> None:
        super().__init__("argmax" if largest else "argmin", key, query._replace(values=(query.value, POSITION)))
        self.element, self.largest = query.value.type, largest
        members = [("position", "<i8"), ("value", f"<u{self.element.gpu_size}")]
        self.state = np.dtype(members, align=True)  # As in wgsl/monoids/winner.wgsl.

    def monoid(self) -> Monoid:
        return Monoid("winner", {**value_settings(self.element), "LARGEST": self.largest}, self.state)

    @property
    def own_fields(self) -> list[tuple[str, DType]]:
        return [("index", np.dtype("<i8")), ("value", self.element.dtype)]

    @property
    def item_fields(self) -> dict[str, Layout]:
        return super().item_fields | {"value": Layout.of_type(self.element)}

    def own_columns(self, states: Array) -> Sequence[Array]:
        return [states["position"], self.element.from_bits(states["value"])]

    def states_of(self, values: Sequence[Array], starts: Array) -> Array:
        states = np.zeros(len(values[0]), self.state)
        states["value"], states["position"] = self.element.to_bits(values[0]), values[1]
        return self.merged(states, starts)

    def merged(self, states: Array, starts: Array) -> Array:
        keys = order_keys(self.element.from_bits(states["value"]), self.element, self.largest, nan_first=True)
        best = np.repeat(np.minimum.reduceat(keys, starts), np.diff(starts, append=len(keys)))
        ties = np.flatnonzero(keys == best)
        return states[ties[np.searchsorted(ties, starts)]]
