"""Which items, and what of each, an operation works on."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from gpucli.expr import syntax
from gpucli.expr.aggregate_rules import Aggregating
from gpucli.expr.decoding import decoded
from gpucli.expr.figures import ITEM, Figure, name_is_taken
from gpucli.expr.keys import with_null_keys
from gpucli.expr.query import Payload, Query
from gpucli.expr.schema import Names, Schema, item_of
from gpucli.expr.syntax import Call, Expression, Literal, Name, names
from gpucli.expr.tree import (
    INPUT,
    Condition,
    Junction,
    Load,
    Node,
    Value,
    aggregates_in,
    loads_within,
    with_aggregates_replaced,
)
from gpucli.expr.typing_rules import LookUp, Term, Typing
from gpucli.ground.errors import BadInput
from gpucli.types.layout import Field, Layout, parse_type

Rewrite = Callable[[Value], Value]


class Key(NamedTuple):
    """One key of `--by`."""

    name: str  # Of its field in the results.
    made_of: Expression | str  # Or the path of a file, which goes beside the input as `key_file(path)`.


class Selection(NamedTuple):
    """The options `--field`, `--where`, `--map`, `--skip-nan`, `--by` and `--agg`."""

    field: str | None = None
    where: tuple[Expression, ...] = ()
    map: Expression | None = None
    skip_nan: bool = False  # Whether an item is left out if its own number is NaN.
    by: tuple[Key, ...] = ()
    rewrite: Rewrite | None = None  # Of the number that an aggregate is given, once the items have been chosen.
    figures: tuple[Figure, ...] = ()
    aggregates_skip_nan: bool = False
    # What stands for each aggregate in its expressions, once nesting/ has worked them out for one array.
    known: Mapping[Value, Value] = {}
    select: tuple[str, ...] = ()  # Names or patterns, of the fields that whole rows keep.
    instead: Value | None = None  # What is written of each item, whatever the options say.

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
        """What --by groups the items by, as `with_null_keys` has them."""
        typing = Typing(Names(schema, schema.field if self.field is None else self.field).look_up, nulls=schema.nulls)
        keys = {
            name: _key_from_file(made_of, schema) if isinstance(made_of, str) else typing.key(made_of)
            for name, made_of in self.by
        }
        return with_null_keys(keys, schema)

    def item(self, schema: Schema) -> Field | None:
        """The stored field to work on, unless that is the whole of a record."""
        return item_of(schema.layout, self.field_name(schema))

    def mapped(self, schema: Schema, column: int = INPUT) -> Value | None:
        """What --map makes of the items of that column."""
        if self.map is None:
            return None
        look_up = Names(schema, self.field_name(schema), column).look_up
        value = self._typing("--map", schema, look_up, look_up).value(self.map)
        self._check_reads_field("--map", [value], schema.layout_of(column))
        return self._with_known(value)

    def figure_values(self, schema: Schema) -> dict[str, Value]:
        """By name. They have no Load outside an aggregate. Within one, x is what any --map makes of the item."""
        names, reads_item = Names(schema, self.field_name(schema)), False

        def within(name: Name) -> Term:
            nonlocal reads_item
            if name.name == ITEM or (name.name == "x" and self.map and not schema.layout.find("x")):
                reads_item = True
                return self.number(schema)
            return names.look_up(name)

        def outside(name: Name) -> Term:
            if not isinstance(term := within(name), Literal):
                advice = f"put it in one, as in sum({name.name}), or use --map"
                if "[" in name.name:
                    advice = f"put it in one: if it is the same along each line, max({name.name}) is that value"
                raise name.place.error(f"{name.name!r} stands outside any aggregate", advice)
            return term

        values = {}
        for figure in self.figures:
            is_a_column = schema.layout.find(figure.name) or figure.name in (
                name.partition("[")[0] for name, _ in schema.further
            )
            if is_a_column and figure.place.option == "--agg":
                raise name_is_taken(figure)
            values[figure.name] = self._typing(figure.name, schema, outside, within).value(figure.expression)
        if self.figures and self.map and not reads_item:
            raise BadInput("--map would go unused, because --agg never reads the x that it makes")
        if self.figures and self.figures[0].place.option == "--agg":
            self._check_reads_field("--agg", values.values(), schema.layout)
        return values

    def computed(self, schema: Schema) -> Value | None:
        """What stands in for the stored item: what --map makes of it, or else what its encoding does."""
        if self.instead:
            return self.instead
        if self.map is None and (item := self.item(schema)) and item.encoding:
            return decoded(Load(INPUT, item))
        return self.mapped(schema)

    @property
    def has_expressions(self) -> bool:
        return bool(self.where or self.map or self.by or self.figures)

    @property
    def has_aggregates(self) -> bool:
        return bool(self.figures) or self.has_aggregates_for_items

    @property
    def has_aggregates_for_items(self) -> bool:
        return any(any(syntax.aggregates(each)) for each in (*self.where, self.map) if each)

    @property
    def names(self) -> set[str]:
        """Those in the user's expressions."""
        return {each.name for expression in self._written for each in names(expression)}

    @property
    def texts(self) -> set[str]:
        """All that those have in quotes."""
        return {text for expression in self._written for text in syntax.texts(expression)}

    @property
    def _written(self) -> list[Expression]:
        keys = (key.made_of for key in self.by if not isinstance(key.made_of, str))
        return list(filter(None, [*self.where, self.map, *(figure.expression for figure in self.figures), *keys]))

    def text(self, schema: Schema) -> Value | None:
        """The item's codes, if it is a table's text."""
        item = None if self.map else self.item(schema)
        return schema.value_of(Load(INPUT, item)) if item and item.words else None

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
        """These values of the chosen items, where none of them is null."""
        query = Query(values, (*self.conditions(schema), *schema.presence(values)))
        return query.without_nan() if self.skip_nan else query

    def conditions(self, schema: Schema) -> tuple[Condition, ...]:
        """Those of --where."""
        return tuple(map(self._with_known, self.kept(schema)))

    def number_query(self, schema: Schema) -> Query:
        query = self.query(schema, self.number(schema))
        return query._replace(values=(self.rewrite(query.value),)) if self.rewrite else query

    def payload(self, schema: Schema) -> Payload:
        """What is written of each item."""
        if computed := self.computed(schema):
            return Payload.of_value(computed)
        layout, name = schema.layout, schema.field if self.field is None else self.field
        return Payload(0, layout) if name is None else Payload.of(layout.field(name))

    def written(self, schema: Schema) -> list[Value]:
        """The numbers that the payload is made of."""
        if computed := self.computed(schema):
            return [computed]
        fields = schema.layout.fields if self.field is None else [schema.layout.field(self.field)]
        return [Load(INPUT, field) for field in fields]

    def expressions(self, schema: Schema) -> Query:
        """Just what the user's expressions compute."""
        values = self.mapped(schema), *self.keys(schema).values()
        return self.query(schema, *filter(None, values))

    def kept(self, schema: Schema) -> tuple[Condition, ...]:
        """Which items an aggregate sees. One that stands in --where sees them all."""
        if not self.where:
            return ()
        look_up = Names(schema, self.field_name(schema)).look_up
        aggregating = Aggregating("--where", schema, look_up, (), self.aggregates_skip_nan).typed
        return (Junction("and", tuple(map(Typing(look_up, aggregating, schema.nulls).condition, self.where))),)

    def _typing(self, owner: str, schema: Schema, outside: LookUp, within: LookUp) -> Typing:
        """The two are for the names outside any aggregate, and within one."""

        def aggregate(call: Call) -> Value:
            return Aggregating(owner, schema, within, self.kept(schema), self.aggregates_skip_nan).typed(call)

        return Typing(outside, aggregate, schema.nulls)

    def _with_known(self, node: Node) -> Node:
        return with_aggregates_replaced(node, self.known) if self.known else node

    def _check_reads_field(self, option: str, values: Iterable[Value], layout: Layout) -> None:
        if self.field is None:
            return
        values = list(values)
        operands = [each for node in aggregates_in(values, at_any_depth=True) for each in node.operands]
        if not any(_is_within(load.field, self.field) for load in loads_within([*values, *operands])):
            is_hidden = self.field != "x" and layout.find("x")
            cause = ", because x there is the field of that name" if is_hidden else ""
            raise BadInput(
                f"{option} never reads --field {self.field}{cause}; name it in {option}, or leave --field out"
            )


def key_file(path: str) -> str:
    """No expression can spell this name."""
    return f"--by {path}"


def _key_from_file(path: str, schema: Schema) -> Value:
    column = schema.column_named(key_file(path))
    assert column
    layout = schema.layout_of(column)
    if len(layout.fields) > 1:
        raise BadInput(
            f"--by {path} holds records, with {layout.field_names}; "
            f"choose one, as in --with k={path} --by k.{layout.fields[0].name}"
        )
    field = layout.fields[0]
    return schema.value_of(Load(column, field if field.words else field.numeric()))


def _is_within(field: Field, name: str) -> bool:
    """Whether it is the field of that name, or one nested in that."""
    own = field.name.partition(":")[2] if field.words and field.name.startswith(f"{INPUT}:") else field.name
    return f"{own}.".startswith(f"{name}.")
