"""What a pass reads of each item."""

from typing import NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.functions import FUNCTIONS
from gpucli.expr.tree import (
    INPUT,
    Apply,
    Condition,
    Junction,
    Load,
    Negation,
    Predicate,
    Value,
    loads_within,
    values_within,
)
from gpucli.ground.errors import BadInput
from gpucli.types.elements import Array, ElementType
from gpucli.types.layout import Field, Layout


class Payload(NamedTuple):
    """What is copied to an output: bytes of the input as they lie, or else a value that is `computed`."""

    offset: int
    layout: Layout
    computed: Value | None = None

    @staticmethod
    def of(field: Field) -> "Payload":
        if field.stored.subdtype:
            raise BadInput(f"field {field.name!r} is an array of its own, which --field cannot take")
        return Payload(field.offset, Layout.of(field.stored) if field.stored.names else Layout.plain(field))

    @staticmethod
    def of_value(value: Value) -> "Payload":
        if isinstance(value, Load) and value.column == INPUT:
            return Payload.of(value.field)
        return Payload.computed_as(value)

    @staticmethod
    def computed_as(value: Value) -> "Payload":
        return Payload(0, Layout.of_type(value.type.as_computed), value)

    @property
    def size(self) -> int:
        return self.layout.stride

    @property
    def item_layout(self) -> Layout:
        """As users know it. Kernels compute fp8 as bf16, which is what `layout` says."""
        return Layout.of_type(self.computed.type) if self.computed else self.layout

    @property
    def once_written(self) -> "Payload":
        """The same, of the items that a pass has made of it."""
        return Payload(0, self.layout)

    @property
    def value_once_written(self) -> Load:
        """Likewise, for a payload that is one number."""
        return Load(INPUT, self.layout.fields[0])

    def values(self, columns: Columns) -> Array:
        """This part of each item, decoded."""
        return evaluate(self.computed, columns) if self.computed else self.layout.decode(self.stored(columns))

    def stored(self, columns: Columns) -> Array:
        """Likewise, as it is stored. It must not be `computed`."""
        items = columns.arrays[INPUT]
        if items.dtype != self.layout.stored:
            raw = items.view(f"V{items.itemsize}").copy().view("u1").reshape(len(items), items.itemsize)
            items = raw[:, self.offset : self.offset + self.size].copy().reshape(-1).view(self.layout.stored)
        return items


class Query(NamedTuple):
    """The values and the payload of the items that pass every condition."""

    values: tuple[Value, ...] = ()
    conditions: tuple[Condition, ...] = ()
    payload: Payload | None = None

    @property
    def value(self) -> Value:
        """For a query that has exactly one."""
        (only,) = self.values
        return only

    @property
    def outputs(self) -> tuple[Value, ...]:
        """Its values, and any that is its payload."""
        return (*self.values, self.payload.computed) if self.payload and self.payload.computed else self.values

    @property
    def loads(self) -> set[Load]:
        """Those of its values and conditions."""
        return loads_within([*self.outputs, *self.conditions])

    @property
    def columns(self) -> frozenset[int]:
        """The numbers of those that it reads."""
        loaded = {load.column for load in self.loads}
        return frozenset({*loaded, INPUT} if self.payload and not self.payload.computed else loaded)

    @property
    def arithmetic_types(self) -> frozenset[ElementType]:
        """The float types in which it does arithmetic that rounds."""
        steps = (part for part in values_within([*self.outputs, *self.conditions]) if isinstance(part, Apply))
        return frozenset(step.type for step in steps if FUNCTIONS[step.function].code(step.type).rounds)

    def where(self, *conditions: Condition) -> "Query":
        return self._replace(conditions=(*self.conditions, *conditions))

    def without_nan(self) -> "Query":
        return self.where(*(Negation(Predicate("isnan", value)) for value in self.values if value.type.has_nan))

    def mask(self, columns: Columns) -> Array:
        """A bool for each item: whether it passes every condition. It must not be written to."""
        if not self.conditions:
            return np.broadcast_to(True, columns.length)
        return evaluate(Junction("and", self.conditions), columns)

    def kept_values(self, columns: Columns) -> Array:
        values = evaluate(self.value, columns)
        # Several times as fast as indexing with the mask, which branches on each item.
        return values.compress(self.mask(columns)) if self.conditions else values
