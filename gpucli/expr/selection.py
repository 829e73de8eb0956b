"""Which items, and what of each, an operation works on."""

from collections.abc import Callable
from typing import NamedTuple

from gpucli.expr.decoding import decoded
from gpucli.expr.query import Payload, Query
from gpucli.expr.schema import Names, Schema, item_of
from gpucli.expr.syntax import Expression, names
from gpucli.expr.tree import FIRST_BESIDE, INPUT, Condition, Junction, Load, Value, loads_within
from gpucli.expr.typing_rules import typed_condition, typed_value
from gpucli.ground.errors import BadInput
from gpucli.types.layout import Field, parse_type

Rewrite = Callable[[Value], Value]


class Key(NamedTuple):
    """One key of `--by`."""

    name: str  # Of its field in the results.
    made_of: Expression | str  # Or the path of a file, which goes beside the input as `key_file(path)`.


class Selection(NamedTuple):
    """The options `--field`, `--where`, `--map`, `--skip-nan` and `--by`."""

    field: str | None = None
    where: tuple[Expression, ...] = ()
    map: Expression | None = None
    skip_nan: bool = False
    by: tuple[Key, ...] = ()
    rewrite: Rewrite | None = None  # Of the number that an aggregate is given, once the items have been chosen.

    def field_name(self, schema: Schema) -> str | None:
        """That of the field which is the item. Where all fields but one make the keys, it is that one."""
        if (chosen := schema.field if self.field is None else self.field) is not None:
            return chosen
        in_keys = self.key_names
        if not 2 <= len(schema.layout.fields) <= len(in_keys) + 1:
            return None
        others = [field.name for field in schema.layout.fields if field.name not in in_keys]
        return others[0] if len(others) == 1 else None

    @property
    def key_names(self) -> set[str]:
        return {each.name for key in self.by if not isinstance(key.made_of, str) for each in names(key.made_of)}

    def keys(self, schema: Schema) -> dict[str, Value]:
        """What --by groups the items by."""
        look_up = Names(schema, schema.field if self.field is None else self.field).look_up
        return {
            name: _key_from_file(made_of, schema) if isinstance(made_of, str) else typed_value(made_of, look_up)
            for name, made_of in self.by
        }

    def item(self, schema: Schema) -> Field | None:
        """The stored field to work on, unless that is the whole of a record."""
        return item_of(schema.layout, self.field_name(schema))

    def mapped(self, schema: Schema, column: int = INPUT) -> Value | None:
        """What --map makes of the items of that column."""
        if self.map is None:
            return None
        value = typed_value(self.map, Names(schema, self.field_name(schema), column).look_up)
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
            self.keys(schema)  # A misspelt key is the likelier cause.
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
        scope = Names(schema, self.field_name(schema))
        terms = tuple(typed_condition(each, scope.look_up) for each in self.where)
        return (Junction("and", terms),) if terms else ()

    def number_query(self, schema: Schema) -> Query:
        query = self.query(schema, self.number(schema))
        return query._replace(values=(self.rewrite(query.value),)) if self.rewrite else query

    def payload(self, schema: Schema) -> Payload:
        """What is written of each item."""
        if computed := self.computed(schema):
            return Payload.of_value(computed)
        layout, name = schema.layout, self.field_name(schema)
        return Payload(0, layout) if name is None else Payload.of(layout.field(name))

    def expressions(self, schema: Schema) -> Query:
        """Just what the user's expressions compute."""
        values = self.mapped(schema), *self.keys(schema).values()
        return self.query(schema, *filter(None, values))


def key_file(path: str) -> str:
    """No expression can spell this name."""
    return f"--by {path}"


def _key_from_file(path: str, schema: Schema) -> Value:
    column = FIRST_BESIDE + [name for name, _ in schema.beside].index(key_file(path))
    layout = schema.layout_of(column)
    if len(layout.fields) > 1:
        raise BadInput(
            f"--by {path} holds records, with {layout.field_names}; "
            f"choose one, as in --with k={path} --by k.{layout.fields[0].name}"
        )
    return decoded(Load(column, layout.fields[0].numeric()))


def _is_within(field: Field, name: str) -> bool:
    """Whether it is the field of that name, or one nested in that."""
    return f"{field.name}.".startswith(f"{name}.")
