"""Which items, and what of each, an operation works on."""

from typing import NamedTuple

from gpucli.ground.errors import BadInput
from gpucli.values.expressions import INPUT, Junction, Load, Value
from gpucli.values.layout import Field, parse_type
from gpucli.values.query import Payload, Query
from gpucli.values.schema import Schema, Scope, item_of
from gpucli.values.syntax import Expression, names
from gpucli.values.typing_rules import typed_condition, typed_value


class Selection(NamedTuple):
    """The options `--field`, `--where`, `--map` and `--skip-nan`."""

    field: str | None = None
    where: tuple[Expression, ...] = ()
    map: Expression | None = None
    skip_nan: bool = False

    def item(self, schema: Schema) -> Field | None:
        """The stored field to work on, unless that is the whole of a record."""
        return item_of(schema.layout, self.field)

    def mapped(self, schema: Schema, column: int = INPUT) -> Value | None:
        """What --map makes of the items of that column."""
        if self.map is None:
            return None
        return typed_value(self.map, Scope(schema, self.field, column).look_up)

    @property
    def has_expressions(self) -> bool:
        return bool(self.where or self.map)

    @property
    def names(self) -> set[str]:
        """Those in the user's expressions."""
        return {each.name for expression in (*self.where, self.map) if expression for each in names(expression)}

    def number(self, schema: Schema) -> Value:
        """For an operation that needs one number of each item."""
        if mapped := self.mapped(schema):
            return mapped
        field = self.item(schema)
        if field is None:
            raise BadInput(f"the items are records; choose one of {schema.layout.field_names} with --field")
        return Load(INPUT, field.numeric())

    def number_field(self, schema: Schema) -> Field:
        """The type of that number, for results that hold one."""
        return parse_type(self.number(schema).type.name)

    def query(self, schema: Schema, *values: Value) -> Query:
        """These values of the chosen items."""
        terms = tuple(typed_condition(each, Scope(schema, self.field).look_up) for each in self.where)
        query = Query(values, (Junction("and", terms),) if terms else ())
        return query.without_nan() if self.skip_nan else query

    def number_query(self, schema: Schema) -> Query:
        return self.query(schema, self.number(schema))

    def payload(self, schema: Schema) -> Payload:
        """What is written of each item."""
        if mapped := self.mapped(schema):
            return Payload.of_value(mapped)
        layout = schema.layout
        return Payload(0, layout) if self.field is None else Payload.of(layout.field(self.field))

    def expressions(self, schema: Schema) -> Query:
        """Just what the user's expressions compute."""
        mapped = self.mapped(schema)
        return self.query(schema, *([mapped] if mapped else []))
