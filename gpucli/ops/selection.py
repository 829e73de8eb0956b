"""Which items, and which part of each, an operation works on."""

from typing import NamedTuple

from gpucli.ground.errors import BadInput
from gpucli.values.expressions import Load
from gpucli.values.layout import Field, Layout
from gpucli.values.query import Payload, Query, typed
from gpucli.values.syntax import Expression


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

    def number(self, layout: Layout) -> Field:
        """The field, for an operation that needs one number of each item."""
        field = self.item(layout)
        if field is None:
            raise BadInput(f"the items are records; choose one of {layout.field_names} with --field")
        return field.numeric()

    def query(self, layout: Layout, *fields: Field) -> Query:
        """These fields of the chosen items."""
        conditions = () if self.where is None else (typed(self.where, layout, self.item(layout)),)
        query = Query(tuple(Load(0, field) for field in fields), conditions)
        return query.without_nan() if self.skip_nan else query

    def number_query(self, layout: Layout) -> Query:
        return self.query(layout, self.number(layout))

    def payload(self, layout: Layout) -> Payload:
        return Payload(0, layout) if self.field is None else Payload.of(layout.field(self.field))
