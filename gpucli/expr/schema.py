"""The layouts of a job's columns, and what the names in its expressions mean."""

from collections.abc import Iterable
from typing import NamedTuple

from gpucli.expr.decoding import decoded
from gpucli.expr.nulls import NO_NULLS, Nulls
from gpucli.expr.syntax import PARTS_OF_TIMES, Name
from gpucli.expr.tree import FIRST_FURTHER, INPUT, POSITION, Comparison, Condition, Load, Value
from gpucli.expr.typing_rules import Term, named_literal
from gpucli.ground.errors import BadInput
from gpucli.ground.text import listing
from gpucli.types.layout import SUPPORTED_TYPES, Field, Layout

# The names of further inputs, which no expression can spell.
SAME_TEXT = "--text"  # Of bools that tell where the two sides of `compare` have the same text.
PRESENCE = "--nulls"  # Of records with a bool for each column of a table that may have nulls: whether a row has none.
WHOLE_ROW = "all"  # A further field of those, if there are several: whether all are true.
CODES = "--codes"  # Of records with a field for each column of text that is used.
ROWS = "--rows"  # Of each row's position. It is there if the host will move the rows, and needs only those.


class Schema(NamedTuple):
    layout: Layout  # The input's.
    further: tuple[tuple[str, Layout], ...] = ()  # Those of the further inputs, by name.
    field: str | None = None  # Stands for --field, where each field gets a result of its own.

    def layout_of(self, column: int) -> Layout:
        return self.layout if column == INPUT else self.further[column - FIRST_FURTHER][1]

    def column_named(self, name: str) -> int | None:
        return next((at for at, (known, _) in enumerate(self.further, FIRST_FURTHER) if known == name), None)

    @property
    def may_have_nulls(self) -> bool:
        return bool(self.further) and self.column_named(PRESENCE) is not None

    @property
    def wants_positions(self) -> bool:
        return bool(self.further) and self.column_named(ROWS) is not None

    @property
    def nulls(self) -> Nulls:
        return Nulls(self._is_present) if self.may_have_nulls else NO_NULLS

    def presence(self, within: Iterable[Value | Condition]) -> tuple[Condition, ...]:
        """That none of these is null."""
        return self.nulls.presence(within) if self.may_have_nulls else ()

    @property
    def has_no_null(self) -> Condition:
        """Of a row, in any column that is used. The input must be one that `may_have_nulls`."""
        column = self.column_named(PRESENCE)
        assert column
        return Comparison("!=", Load(column, self.layout_of(column).fields[-1]), 0.0)

    def value_of(self, load: Load) -> Value:
        """What a field stands for: its decoded numbers, or for a table's text its codes."""
        if not load.field.words:
            return decoded(load)
        # There are none until inputs/table_columns.py has seen what is used.
        codes = self._hidden(CODES, hidden_name(load))
        return codes or load._replace(field=load.field.coded(load.field.words))

    def _is_present(self, load: Load) -> Condition | None:
        flag = self._hidden(PRESENCE, load.field.name if load.column == self.column_named(CODES) else hidden_name(load))
        return flag and Comparison("!=", flag, 0.0)

    def _hidden(self, column_name: str, name: str) -> Load | None:
        column = self.column_named(column_name)
        return Load(column, field) if column and (field := self.layout_of(column).find(name)) else None


def hidden_name(load: Load) -> str:
    """That of its field in PRESENCE or CODES."""
    return f"{load.column}:{load.field.name}"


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
        own, further = layout.find(name.name), self._in_further(name)
        if own and further:
            raise name.place.error(f"{name.name!r} is both a field and a --with", "give the --with another name")
        if not own and name.name == "x":
            own = item
        if load := Load(self.column, own) if own else further:
            if not load.field.is_numeric and not load.field.words:
                raise name.place.error(f"{name.name!r} has type {load.field.type}", SUPPORTED_TYPES)
            return self.schema.value_of(load)
        if name.name == "index":
            return POSITION
        if literal := named_literal(name):
            return literal
        raise self._unknown(name, layout)

    def _in_further(self, name: Name) -> Load | None:
        owner, dot, member = name.name.partition(".")
        if dot and (column := self.schema.column_named(name.name)):  # As `coord['x']` has it.
            return Load(column, self.schema.layout_of(column).fields[0])
        for column, (known, layout) in enumerate(self.schema.further, FIRST_FURTHER):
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
        elif ".dt." in name.name:
            advice = PARTS_OF_TIMES
        elif name.place.option == "--by" and name.place.text.strip() == name.name:
            advice += ", and there is no such file"
        elif others := [repr(known) for known, _ in self.schema.further if known.isidentifier()]:
            advice += f", and the further inputs are named {listing(others, most=12)}"
        else:
            advice += f", and --with {name.name.partition('.')[0][:40]}=FILE would add an input"
        return name.place.error(f"unknown name {name.name[:60]!r}", advice)
