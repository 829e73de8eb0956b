"""Which items, and what of each, an operation works on."""

from typing import NamedTuple

from gpucli.expr.decoding import decoded
from gpucli.expr.query import Payload, Query
from gpucli.expr.schema import KEY_FILE, Schema, Scope, item_of
from gpucli.expr.syntax import Expression, names
from gpucli.expr.tree import FIRST_BESIDE, INPUT, Condition, Junction, Load, Value, loads_within
from gpucli.expr.typing_rules import typed_condition, typed_value
from gpucli.ground.errors import BadInput
from gpucli.types.layout import Field, parse_type


class Selection(NamedTuple):
    """The options `--field`, `--where`, `--map`, `--skip-nan` and `--by`."""

    field: str | None = None
    where: tuple[Expression, ...] = ()
    map: Expression | None = None
    skip_nan: bool = False
    by: Expression | str | None = None  # An expression, or the path of the further input that is named KEY_FILE.

    def field_name(self, schema: Schema) -> str | None:
        """That of the field which is the item. Of two fields, where one makes the key, it is the other."""
        if (chosen := schema.field if self.field is None else self.field) is not None:
            return chosen
        if len(schema.layout.fields) != 2:
            return None
        others = [field.name for field in schema.layout.fields if field.name not in self.key_names]
        return others[0] if len(others) == 1 else None

    @property
    def key_names(self) -> set[str]:
        return {each.name for each in names(self.by)} if isinstance(self.by, Expression) else set()

    def key(self, schema: Schema) -> Value:
        """What --by groups the items by."""
        if isinstance(self.by, Expression):
            return typed_value(self.by, Scope(schema, schema.field if self.field is None else self.field).look_up)
        column = FIRST_BESIDE + [name for name, _ in schema.beside].index(KEY_FILE)
        layout = schema.layout_of(column)
        if len(layout.fields) > 1:
            raise BadInput(
                f"--by {self.by} holds records, with {layout.field_names}; "
                f"choose one, as in --with k={self.by} --by k.{layout.fields[0].name}"
            )
        return decoded(Load(column, layout.fields[0].numeric()))

    def item(self, schema: Schema) -> Field | None:
        """The stored field to work on, unless that is the whole of a record."""
        return item_of(schema.layout, self.field_name(schema))

    def mapped(self, schema: Schema, column: int = INPUT) -> Value | None:
        """What --map makes of the items of that column."""
        if self.map is None:
            return None
        value = typed_value(self.map, Scope(schema, self.field_name(schema), column).look_up)
        if self.field is not None and not any(_is_within(load.field, self.field) for load in loads_within([value])):
            is_hidden = self.field != "x" and schema.layout_of(column).find("x")
            cause = ", because x there is the field of that name" if is_hidden else ""
            raise BadInput(f"--map never reads --field {self.field}{cause}; name it in --map, or leave --field out")
        return value

    def computed(self, schema: Schema) -> Value | None:
        """What stands in for the stored item: what --map makes of it, or else what its encoding does."""
        if self.map is None and (item := self.item(schema)) and item.encoding:
            return decoded(Load(INPUT, item))
        return self.mapped(schema)

    @property
    def has_expressions(self) -> bool:
        return bool(self.where or self.map or self.by)

    @property
    def names(self) -> set[str]:
        """Those in the user's expressions."""
        used = {each.name for expression in (*self.where, self.map) if expression for each in names(expression)}
        return used | self.key_names

    def number(self, schema: Schema) -> Value:
        """For an operation that needs one number of each item."""
        if computed := self.computed(schema):
            return computed
        field = self.item(schema)
        if field is None:
            if self.by is not None:
                self.key(schema)  # A misspelt key is the likelier cause.
            raise BadInput(f"the items are records; choose one of {schema.layout.field_names} with --field")
        return Load(INPUT, field.numeric())

    def number_field(self, schema: Schema) -> Field:
        """The type of that number, for results that hold one."""
        return parse_type(self.number(schema).type.name)

    def query(self, schema: Schema, *values: Value) -> Query:
        """These values of the chosen items. A table's rows with nulls are never among those."""
        query = Query(values, (*self.conditions(schema), *schema.presence()))
        return query.without_nan() if self.skip_nan else query

    def conditions(self, schema: Schema) -> tuple[Condition, ...]:
        """Those of --where."""
        scope = Scope(schema, self.field_name(schema))
        terms = tuple(typed_condition(each, scope.look_up) for each in self.where)
        return (Junction("and", terms),) if terms else ()

    def number_query(self, schema: Schema) -> Query:
        return self.query(schema, self.number(schema))

    def payload(self, schema: Schema) -> Payload:
        """What is written of each item."""
        if computed := self.computed(schema):
            return Payload.of_value(computed)
        layout, name = schema.layout, self.field_name(schema)
        return Payload(0, layout) if name is None else Payload.of(layout.field(name))

    def expressions(self, schema: Schema) -> Query:
        """Just what the user's expressions compute."""
        values = self.mapped(schema), None if self.by is None else self.key(schema)
        return self.query(schema, *filter(None, values))


def _is_within(field: Field, name: str) -> bool:
    """Whether it is the field of that name, or one nested in that."""
    return f"{field.name}.".startswith(f"{name}.")
