"""The layouts of a job's columns, and what the names in its expressions mean."""

from collections.abc import Iterable
from typing import NamedTuple

from gpucli.expr.decoding import decoded
from gpucli.expr.syntax import Name
from gpucli.expr.tree import FIRST_BESIDE, INPUT, POSITION, Comparison, Condition, Load, Value, loads_within
from gpucli.expr.typing_rules import Term, named_literal
from gpucli.ground.errors import BadInput
from gpucli.ground.text import listing
from gpucli.types.layout import SUPPORTED_TYPES, Field, Layout

# The names of further inputs, which no expression can spell.
SAME_TEXT = "--text"  # Of bools that tell where the two sides of `compare` have the same text.
PRESENCE = "--nulls"  # Of records that tell which rows of any tables have no null.
WHOLE_ROW = "all"  # Their first field. Each further one is about one column.


class Schema(NamedTuple):
    layout: Layout  # The input's.
    beside: tuple[tuple[str, Layout], ...] = ()  # Those of the further inputs, by name.
    field: str | None = None  # Stands for --field, where each field gets a result of its own.

    def layout_of(self, column: int) -> Layout:
        return self.layout if column == INPUT else self.beside[column - FIRST_BESIDE][1]

    @property
    def may_have_nulls(self) -> bool:
        return bool(self.beside) and any(name == PRESENCE for name, _ in self.beside)

    def presence(self, within: Iterable[Value | Condition] | None = None) -> tuple[Condition, ...]:
        """That a row has no null: in any column that is used item by item, or in those that these read.

        The second is only for an operation that `tells_nulls_apart`.
        """
        if not self.may_have_nulls:
            return ()
        names = (
            {WHOLE_ROW}
            if within is None
            else {presence_name(load.column, load.field.name) for load in loads_within(within)}
        )
        column = FIRST_BESIDE + [name for name, _ in self.beside].index(PRESENCE)
        fields = filter(None, map(self.layout_of(column).find, sorted(names)))
        return tuple(Comparison("!=", Load(column, field), 0.0) for field in fields)


def presence_name(column: int, field: str) -> str:
    return f"{column}:{field}"


def item_of(layout: Layout, field: str | None) -> Field | None:
    """The field to work on, given any --field. None stands for the whole of a record."""
    if field is not None:
        return layout.field(field)
    return layout.fields[0] if len(layout.fields) == 1 else None


class Names(NamedTuple):
    """The names in an expression about items."""

    schema: Schema
    field: str | None  # --field
    column: int = INPUT  # The one whose item is `x`. `compare` maps each of its sides in turn.

    def look_up(self, name: Name) -> Term:
        layout = self.schema.layout_of(self.column)
        item = item_of(layout, self.field)  # A --field that does not exist is an error, even where x is not used.
        own, beside = layout.find(name.name), self._beside(name)
        if own and beside:
            raise name.place.error(f"{name.name!r} is both a field and a --with", "give the --with another name")
        if not own and name.name == "x":
            own = item
        if load := Load(self.column, own) if own else beside:
            if not load.field.is_numeric:
                raise name.place.error(f"{name.name!r} has type {load.field.type}", SUPPORTED_TYPES)
            return decoded(load)
        if name.name == "index":
            return POSITION
        if literal := named_literal(name):
            return literal
        raise self._unknown(name, layout)

    def _beside(self, name: Name) -> Load | None:
        owner, dot, member = name.name.partition(".")
        for column, (known, layout) in enumerate(self.schema.beside, FIRST_BESIDE):
            if known != owner:
                continue
            if dot:
                field = layout.find(member)
            else:
                field = layout.fields[0] if len(layout.fields) == 1 else layout.find(self.field or "")
            if field:
                return Load(column, field)
            members = listing([f"{owner}.{each.name}" for each in layout.fields], most=12)
            advice = f"{owner} holds records, with {members}" if layout.is_record else f"{owner} has no fields"
            raise name.place.error(f"unknown name {name.name!r}", advice)
        return None

    def _unknown(self, name: Name, layout: Layout) -> BadInput:
        advice = f"the fields are {layout.field_names}" if layout.is_record else "the item is x"
        if "[" in name.name and not layout.is_record:
            return name.place.error(
                f"cannot add axes to {name.name.partition('[')[0]:.60}", "only a --with takes those"
            )
        if name.name == "x":
            advice += ", and --field makes one of them x"
        elif name.place.option == "--by" and name.place.text.strip() == name.name:
            advice += ", and there is no such file"
        elif others := [repr(known) for known, _ in self.schema.beside if known.isidentifier()]:
            advice += f", and the further inputs are named {listing(others, most=12)}"
        else:
            advice += f", and --with {name.name.partition('.')[0][:40]}=FILE would add an input"
        return name.place.error(f"unknown name {name.name[:60]!r}", advice)
