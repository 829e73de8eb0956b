"""Narrows each table of a job to the columns that it uses, and adds columns for its nulls and its text's codes."""

from collections.abc import Collection, Mapping, Sequence

from gpucli.expr.schema import CODES, PRESENCE, ROWS, WHOLE_ROW, Schema, hidden_name
from gpucli.expr.tree import FIRST_FURTHER, INPUT, Load, loads_within, texts_compared, words_of
from gpucli.ground.errors import BadInput
from gpucli.ground.text import listing
from gpucli.inputs.opened import Input
from gpucli.io.contents import ReadOptions, selected
from gpucli.io.rows.presentations import Presentation, TextAndNulls, WholeRows
from gpucli.io.source import Source
from gpucli.io.tables import Table, TableColumn, all_true, as_records, logical_and, refusing_nulls
from gpucli.io.views import counting
from gpucli.plan.operation import Operation
from gpucli.types.layout import SUPPORTED_TYPES, Field, Layout
from gpucli.types.results import null_flag
from gpucli.types.words import Words, as_bytes

_NULL_IN_WHOLE_ROWS = "this cannot work on whole rows with those; --exclude it, or name it in --field"


def narrowed(input: Input, operation: Operation, options: ReadOptions) -> Input:
    """Raises BadInput if the operation would lose a column, or a row whose null no option is about."""
    rows = _rows_for_the_host(input.source, operation, options)
    source = input.source.with_further(ROWS, counting(input.source.length)) if rows else input.source
    counted = rows.names if rows and (rows.is_plain or options.counts_every_null) else ()
    columns = _Columns(source, operation, counted)
    own = columns.of(INPUT)._replace(field=source.field)
    further = [(name, columns.of(number)) for number, (name, _) in enumerate(source.further, FIRST_FURTHER)]
    own = own._replace(further=(*further, *columns.hidden()))
    takes_rows_as_they_are = rows and not operation.keys(source.schema)
    if columns.presences and operation.axes and not operation.filters_lines and not takes_rows_as_they_are:
        raise BadInput("--axis cannot take the nulls that these columns may have; a table needs no --axis")
    is_decoded = any(each.storage.is_decoded for each in own.all_columns)
    if isinstance(source.storage, Table) and not source.further and is_decoded:
        turns = source.storage.rows_in_turns(len(own.layout.fields))
        own = own._replace(shuffled=own.picked(turns)._replace(field=source.field) if turns else None)
    presentation = rows or _text_and_nulls(operation, own.schema, columns.texts)
    return input._replace(source=own, whole_type=input.type_name, reads_table=True, presentation=presentation)


class _Columns:
    """What an operation reads of the input and of those beside it. Nulls and codes gather as each is asked for."""

    def __init__(self, source: Source, operation: Operation, counted: Sequence[str]) -> None:
        """The input's `counted` fields are wanted just for their nulls."""
        self._source, self._operation, self._schema = source, operation, (schema := source.schema)
        self._carried = operation.fields_carried(schema)
        self._used = operation.fields_used(schema) | operation.fields_aggregated(schema)
        fields = (field for field in map(schema.layout.field, counted) if field.is_numeric or field.words)
        self._used |= loads_within(schema.value_of(Load(INPUT, field)) for field in fields)
        self._group_keys = operation.keys(schema).values() if operation.writes_groups or operation.selection.by else ()
        self._words = _words_needed(source, operation)
        # All three are by the `hidden_name` of their columns.
        self.presences: dict[str, Source] = {}
        self.texts: dict[str, Field] = {}
        self._codes: dict[str, Source] = {}

    def of(self, number: int) -> Source:
        """A table becomes records of the numbers that are used."""
        side = self._source.column(number)
        if not isinstance(side.storage, Table):
            return side
        loads = [load for load in self._used if load.column == number]
        _check_can_read([load.field for load in loads if _is_read_as_it_is(load, self._operation, self._schema)])
        wanted = sorted({side.layout.field(load.field.name) for load in loads}, key=side.layout.places.__getitem__)
        read = {load.field.name for load in loads if load.field.is_numeric}
        fields = [each.coded(self._words) if each.words else each for each in wanted if each.name in read]
        keys = [key.field.name for key in self._group_keys if isinstance(key, Load) and key.column == number]
        numbers = {}
        for field, column in zip(fields, side.storage.columns(fields, keys) if fields else (), strict=True):
            name = hidden_name(load := Load(number, field))
            if load in self._carried:
                column = TableColumn(refusing_nulls(column, field.name, _NULL_IN_WHOLE_ROWS), None)
            if column.presence:
                self.presences[name] = column.presence
            if field.words:
                self._codes[name] = column.values
                self.texts[name] = side.layout.field(field.name)._replace(words=self._words)
            else:
                numbers[field.name] = column.values
        narrow = as_records(numbers) if numbers else all_true(side.length)  # That is a stand-in, which nothing reads.
        # Text takes no room in the records, but its fields stay, so that expressions and `compare` still find them.
        return narrow._replace(layout=Layout.packed(wanted) if wanted else narrow.layout, shape=side.shape)

    def hidden(self) -> list[tuple[str, Source]]:
        of_whole_rows = {WHOLE_ROW: logical_and(list(self.presences.values()))} if len(self.presences) > 1 else {}
        columns = {PRESENCE: self.presences | of_whole_rows, CODES: self._codes}
        return [(name, as_records(each)._replace(shape=self._source.shape)) for name, each in columns.items() if each]


def without_nulls(table: Source, role: str) -> Source:
    """For a mask, indices and the like: all its columns, or the plain items of its only one."""
    assert isinstance(table.storage, Table)
    fields = table.layout.fields
    _check_can_read(fields)
    values = {
        field.name: refusing_nulls(column, field.name, f"{role} cannot have those")
        for field, column in zip(fields, table.storage.columns(fields), strict=True)
    }
    return as_records(values) if len(values) > 1 else next(iter(values.values()))


def _rows_for_the_host(source: Source, operation: Operation, options: ReadOptions) -> WholeRows | None:
    """None if no rows move, or if they are plain numbers that a device can move itself."""
    table, (field, select) = source.storage, (operation.selection.field, operation.selection.select)
    if not isinstance(table, Table) or not operation.moves_rows:
        return None
    is_whole = operation.moves_whole_rows
    fields = selected(source.layout, select) if is_whole else [source.layout.field(field or "")]
    are_numbers = not options.writes_table and all(each.is_numeric and not each.is_decimal for each in fields)
    if are_numbers and not select and not (is_whole and any(column.presence for column in table.columns(fields))):
        return None
    return WholeRows(table, tuple(each.name for each in fields), is_plain=not is_whole)


def _words_needed(source: Source, operation: Operation) -> Words:
    """A column that is only held against quoted text needs no codes but for that, whatever else it has."""
    schema = source.schema
    trees = [*operation.for_items(schema), *(tree for node in operation.aggregates(schema) for tree in node.trees)]
    keys = operation.keys(schema).values()
    whole = {each for each in (*keys, *texts_compared([*trees, *keys])) if isinstance(each, Load) and words_of(each)}
    texts = set(map(as_bytes, operation.selection.texts))
    for number in {load.column for load in whole}:
        table = source.column(number).storage
        assert isinstance(table, Table)
        texts |= table.distinct([load.field for load in whole if load.column == number])
    return Words(texts)


def _text_and_nulls(operation: Operation, schema: Schema, texts: Mapping[str, Field]) -> Presentation | None:
    if operation.items_present(schema):
        return TextAndNulls({}, is_plain=True)
    keys = operation.keys(schema) if operation.writes_groups else {}
    coded = {name: texts[key.field.name] for name, key in keys.items() if isinstance(key, Load) and key.field.words}
    has_flags = any(null_flag(name) in keys for name in keys) or operation.has_null_figures(schema)
    return TextAndNulls(coded) if coded or has_flags else None


def _is_read_as_it_is(load: Load, operation: Operation, schema: Schema) -> bool:
    """Otherwise --field only names it, or it is text that the operation has a use for."""
    if load.field.is_text and (operation.takes_text or operation.text_pairs(schema)):
        return False
    return not schema.wants_positions and (operation.uses_item or operation.moves_rows)


def _check_can_read(fields: Collection[Field]) -> None:
    unread: Sequence[Field] = sorted((field for field in fields if not field.is_numeric), key=lambda field: field.name)
    if len(fields) == len(unread) == 1:
        unread[0].numeric()  # It raises a message that names it.
    if unread:
        raise BadInput(
            f"could not read {listing([f'{field.name} ({field.type})' for field in unread])} of its whole rows, since "
            f"{SUPPORTED_TYPES}; add --exclude {unread[0].name!r} to go without it"
        )
