"""Which items, and which part of each, an operation works on."""

import copy
from typing import NamedTuple

from gpucli.ground.errors import BadInput
from gpucli.ops.base import Items, Work
from gpucli.ops.where import Filter
from gpucli.values.layout import Array, Field, Layout
from gpucli.values.syntax import Expression


class Column:
    """One number from each item that passes a filter."""

    scratch_bytes = 0

    def __init__(self, field: Field, filter: Filter) -> None:
        self.field = field
        self.filter = filter

    def filtered(self, filter: Filter) -> "Column":
        narrowed = copy.copy(self)
        narrowed.filter = filter
        return narrowed

    def on_gpu(self, work: Work) -> Items:
        """The items that `field` and `filter` describe."""
        return work.items

    def on_numpy(self, items: Array) -> Array:
        return items

    def values(self, items: Array) -> Array:
        return self.field.values(self.filter.apply(self.on_numpy(items)))


class Selection(NamedTuple):
    """The options `--field`, `--where` and `--skip-nan`."""

    field: str | None = None
    where: Expression | None = None
    skip_nan: bool = False

    def item(self, layout: Layout) -> Field | None:
        """The field to work on, unless that is the whole of a record."""
        if self.field is not None:
            return layout.field(self.field)
        return layout.fields[0] if len(layout.fields) == 1 else None

    def filter(self, layout: Layout) -> Filter:
        return Filter.bind(self.where, layout, self.item(layout))

    def column(self, layout: Layout) -> Column:
        field = self.item(layout)
        if field is None:
            raise BadInput(f"the items are records; choose one of {layout.field_names} with --field")
        filter = self.filter(layout)
        return Column(field.numeric(), filter.without_nan(field) if self.skip_nan else filter)

    def payload(self, layout: Layout) -> "Payload":
        if self.field is None:
            return Payload(0, layout)
        return Payload.of(layout.field(self.field))


class Payload(NamedTuple):
    """The part of an item that is copied to the output."""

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

    def stored(self, items: Array) -> Array:
        """This part of each item, with its bytes unchanged."""
        raw = items.view(f"V{items.itemsize}").copy().view("u1").reshape(len(items), items.itemsize)
        return raw[:, self.offset : self.offset + self.size].copy().reshape(-1).view(self.layout.stored)

    def values(self, items: Array) -> Array:
        return self.layout.decode(items if items.dtype == self.layout.stored else self.stored(items))
