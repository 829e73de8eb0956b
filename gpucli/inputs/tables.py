"""Narrows each table of a job to the columns that it uses, and sets beside them its nulls and the codes of its text."""

from collections.abc import Collection, Mapping, Sequence

from gpucli.expr.schema import CODES, PRESENCE, ROWS, WHOLE_ROW, Schema, hidden_name
from gpucli.expr.tree import FIRST_BESIDE, INPUT, Load, texts_compared, words_of
from gpucli.ground.errors import BadInput
from gpucli.ground.text import listing
from gpucli.inputs.opened import Input
from gpucli.io.contents import ReadOptions, selected
from gpucli.io.rows.presentations import Presentation, TextAndNulls, WholeRows
from gpucli.io.source import Source
from gpucli.io.tables import Column, Table, all_of, all_true, as_records, refusing_nulls
from gpucli.io.views import counting
from gpucli.plan.operation import Operation
from gpucli.types.layout import SUPPORTED_TYPES, Field, Layout
from gpucli.types.results import null_flag
from gpucli.types.words import Words, as_bytes

_NULL_IN_WHOLE_ROWS = "this cannot work on whole rows with those; --exclude it, or name it in --field"


def narrowed(input: Input, operation: Operation, options: ReadOptions) -> Input:
    """Raises BadInput if the operation would lose a column, or a row whose null no option is about."""
    rows = _rows_for_the_host(input.source, operation, options)
    source = input.source.with_beside(ROWS, counting(input.source.length)) if rows else input.source
    schema = source.schema
    used = operation.fields_used(schema) | operation.fields_aggregated(schema)
    carried = operation.fields_carried(schema)
    if rows and (rows.is_plain or options.counts_every_null):
        counted = (field for field in map(schema.layout.field, rows.names) if field.is_numeric or field.words)
        used |= {Load(INPUT, field.coded(field.words) if field.words else field) for field in counted}
    sides = {INPUT: ("", source), **dict(enumerate(source.beside, FIRST_BESIDE))}
    tables = {number: side.storage for number, (_, side) in sides.items() if isinstance(side.storage, Table)}
    words = _words_needed(operation, schema, tables)
    keys = operation.keys(schema).values() if operation.writes_groups or operation.selection.by else ()
    presences: dict[str, Source] = {}
    codes: dict[str, Source] = {}
    texts: dict[str, Field] = {}
    for number, table in tables.items():
        owner, side = sides[number]
        loads = [load for load in used if load.column == number]
        wanted = sorted({side.layout.field(load.field.name) for load in loads}, key=side.layout.places.__getitem__)
        _check_can_read([load.field for load in loads if _is_read_as_it_is(load, operation, schema)])
        coded = {load.field.name for load in loads if load.field.words and load.field.is_numeric}
        fields = [each.coded(words) if each.words else each for each in wanted if each.is_numeric or each.name in coded]
        exact = [key.field.name for key in keys if isinstance(key, Load) and key.column == number]
        values = {}
        for field, column in zip(fields, table.columns(fields, exact) if fields else (), strict=True):
            load = Load(number, field)
            if load in carried:
                column = Column(refusing_nulls(column, field.name, _NULL_IN_WHOLE_ROWS), None)
            if column.presence:
                presences[hidden_name(load)] = column.presence
            if field.words:
                codes[hidden_name(load)] = column.values
                texts[hidden_name(load)] = side.layout.field(field.name)._replace(words=words)
            else:
                values[field.name] = column.values
        narrow = as_records(values) if values else all_true(side.length)  # That is a stand-in, which nothing reads.
        # Text takes no room in the records, but its fields stay, so that expressions and `compare` still find them.
        sides[number] = (
            owner,
            narrow._replace(layout=Layout.packed(wanted) if wanted else narrow.layout, shape=side.shape),
        )
    (_, own), *beside = sides.values()
    if presences and operation.axes and not operation.filters_lines and not (rows and not operation.keys(schema)):
        raise BadInput("--axis cannot take the nulls that these columns may have; a table needs no --axis")
    if len(presences) > 1:
        presences[WHOLE_ROW] = all_of(list(presences.values()))
    hidden = {PRESENCE: presences, CODES: codes}
    beside += [(name, as_records(each)._replace(shape=source.shape)) for name, each in hidden.items() if each]
    own = own._replace(beside=tuple(beside), field=source.field)
    if INPUT in tables and not source.beside and any(each.storage.is_decoded for each in own.with_those_beside):
        turns = tables[INPUT].rows_in_turns(len(own.layout.fields))
        own = own._replace(shuffled=own.picked(turns)._replace(field=source.field) if turns else None)
    presentation = rows or _text_and_nulls(operation, own.schema, texts)
    return input._replace(source=own, whole_type=input.type_name, reads_table=True, presentation=presentation)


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


def _words_needed(operation: Operation, schema: Schema, tables: Mapping[int, Table]) -> Words:
    """A column that is only held against quoted text needs no codes but for that, whatever else it has."""
    trees = [*operation.for_items(schema), *(tree for node in operation.aggregates(schema) for tree in node.trees)]
    keys = operation.keys(schema).values()
    whole = {each for each in (*keys, *texts_compared([*trees, *keys])) if isinstance(each, Load) and words_of(each)}
    texts = set(map(as_bytes, operation.selection.texts))
    for number in {load.column for load in whole}:
        texts |= tables[number].distinct([load.field for load in whole if load.column == number])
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
