"""What a pass reads of each item, and how a parsed --where gets its types."""

import math
from typing import NamedTuple

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.values import comparison, syntax
from gpucli.values.evaluation import Columns, evaluate
from gpucli.values.expressions import Comparison, Condition, Constant, Junction, Load, Negation, Predicate, Value
from gpucli.values.layout import Field, Layout
from gpucli.values.types import Array


class Payload(NamedTuple):
    """Bytes of column 0 that are copied unchanged to an output."""

    offset: int
    layout: Layout

    @staticmethod
    def of(field: Field) -> "Payload":
        if field.stored.subdtype:
            raise BadInput(f"field {field.name!r} is an array of its own, which --field cannot take")
        return Payload(field.offset, Layout.of(field.stored) if field.stored.names else Layout.plain(field))

    @property
    def size(self) -> int:
        return self.layout.stride

    def values(self, items: Array) -> Array:
        """This part of each item, decoded."""
        if items.dtype != self.layout.stored:
            raw = items.view(f"V{items.itemsize}").copy().view("u1").reshape(len(items), items.itemsize)
            items = raw[:, self.offset : self.offset + self.size].copy().reshape(-1).view(self.layout.stored)
        return self.layout.decode(items)


class Query(NamedTuple):
    """The values and the payload of the items that pass every condition."""

    values: tuple[Value, ...] = ()
    conditions: tuple[Condition, ...] = ()
    payload: Payload | None = None

    @property
    def value(self) -> Value:
        (only,) = self.values
        return only

    def where(self, *conditions: Condition) -> "Query":
        return self._replace(conditions=(*self.conditions, *conditions))

    def without_nan(self) -> "Query":
        return self.where(*(Negation(Predicate("isnan", value)) for value in self.values if value.type.is_float))

    def mask(self, columns: Columns) -> Array:
        if not self.conditions:
            return np.broadcast_to(True, len(columns[0]))
        return evaluate(Junction("and", self.conditions), columns)

    def kept_values(self, columns: Columns) -> Array:
        values = evaluate(self.value, columns)
        return values[self.mask(columns)] if self.conditions else values


def typed(where: syntax.Expression, layout: Layout, item: Field | None) -> Condition:
    """A --where over column 0. `item` is what `x` means, unless the record has a field of that name."""

    def resolved(operand: syntax.Operand) -> Load | syntax.Number:
        if not isinstance(operand, str):
            return operand
        if field := layout.find(operand) or (item if operand == "x" else None):
            return Load(0, field.numeric())
        if operand == "inf":
            return math.inf
        known = f"the fields are {layout.field_names}" if layout.is_record else "the item is x"
        hint = {"nan": "test for NaN with isnan(x)", "x": f"{known}, and --field makes one of them x"}
        raise BadInput(f"--where: unknown name {operand!r}; {hint.get(operand, known)}")

    match where:
        case syntax.Logic("not", (term,)):
            return Negation(typed(term, layout, item))
        case syntax.Logic(word, terms):
            return Junction("and" if word == "and" else "or", tuple(typed(term, layout, item) for term in terms))
        case syntax.Test(function, operand) if isinstance(tested := resolved(operand), Load):
            return Predicate(function, tested)
        case syntax.Compare(symbol, first, second):
            left, right = resolved(first), resolved(second)
            if isinstance(left, Load):
                return Comparison(symbol, left, right)
            if isinstance(right, Load):
                return Comparison(syntax.MIRRORED[symbol], right, left)
    return Constant(bool(comparison.holds(where, lambda _: math.inf)))
