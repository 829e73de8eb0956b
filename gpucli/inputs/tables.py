"""Narrows each table of a job to the columns that it uses, and sets beside them which rows have nulls."""

from collections.abc import Sequence

from gpucli.expr.schema import PRESENCE, WHOLE_ROW, presence_name
from gpucli.expr.tree import FIRST_BESIDE, INPUT, Load
from gpucli.ground.errors import BadInput
from gpucli.ground.text import listing
from gpucli.inputs.opened import Input
from gpucli.io.source import Source
from gpucli.io.tables import Column, Table, all_of, all_true, as_records, refusing_nulls
from gpucli.plan.operation import Operation
from gpucli.types.layout import SUPPORTED_TYPES, Field, Layout

_NULL_IN_WHOLE_ROWS = "whole rows cannot carry those; --exclude it, or name it in --field to drop those rows"


def narrowed(input: Input, operation: Operation) -> Input:
    """Raises BadInput if the operation would lose a column, or a row whose null no option is about."""
    source, schema = input.source, input.source.schema
    by_item, carried = operation.fields_used(schema), operation.fields_carried(schema)
    used = by_item | operation.fields_aggregated(schema)
    reads_text = bool(operation.text_pairs(schema))
    sides = {INPUT: ("", source), **dict(enumerate(source.beside, FIRST_BESIDE))}
    presences: dict[Load, Source] = {}
    for number, (owner, side) in sides.items():
        if not isinstance(side.storage, Table):
            continue
        places = side.layout.places
        wanted = sorted({load.field for load in used if load.column == number} & places.keys(), key=places.__getitem__)
        fields = [field for field in wanted if not (reads_text and field.is_text)]
        values = {}
        for field, column in zip(fields, _columns(side.storage, fields), strict=True):
            if Load(number, field) in carried:
                values[field.name] = refusing_nulls(column, field.name, _NULL_IN_WHOLE_ROWS)
                continue
            values[field.name] = column.values
            if column.presence:
                presences[Load(number, field)] = column.presence
        narrow = as_records(values) if values else all_true(side.length)  # That is a stand-in, which nothing reads.
        # Text takes no room in the records, but its fields stay, so that the two sides pair as before.
        layout = Layout.packed(wanted) if wanted else narrow.layout
        sides[number] = owner, narrow._replace(layout=layout, shape=side.shape)
    (_, own), *beside = sides.values()
    if presences and operation.axes and not operation.filters_lines:
        raise BadInput("--axis cannot leave out rows with nulls, which these columns may have; a table needs no --axis")
    if presences:
        marks = {
            WHOLE_ROW: all_of(
                [each for load, each in presences.items() if load in by_item] or [all_true(source.length)]
            )
        }
        if operation.tells_nulls_apart:
            marks |= {presence_name(column, field.name): each for (column, field), each in presences.items()}
        beside.append((PRESENCE, as_records(marks)._replace(shape=source.shape)))
    own = own._replace(beside=tuple(beside), field=source.field)
    if isinstance(source.storage, Table) and own.storage.is_decoded and not source.beside:
        turns = source.storage.rows_in_turns(len(own.layout.fields))
        own = own._replace(shuffled=own.picked(turns)._replace(field=source.field) if turns else None)
    return input._replace(source=own, whole_type=input.type_name, reads_table=True)


def without_nulls(table: Source, role: str) -> Source:
    """For a mask, indices and the like: all its columns, or the plain items of its only one."""
    assert isinstance(table.storage, Table)
    fields = table.layout.fields
    values = {
        field.name: refusing_nulls(column, field.name, f"{role} cannot have those")
        for field, column in zip(fields, _columns(table.storage, fields), strict=True)
    }
    return as_records(values) if len(values) > 1 else next(iter(values.values()))


def _columns(table: Table, wanted: Sequence[Field]) -> list[Column]:
    if len(wanted) == 1:
        wanted[0].numeric()  # If it is not, this raises a message that names it.
    if unread := [field for field in wanted if not field.is_numeric]:
        raise BadInput(
            f"could not read {listing([f'{field.name} ({field.type})' for field in unread])} of its whole rows, since "
            f"{SUPPORTED_TYPES}; add --exclude {unread[0].name!r} to go without it"
        )
    return table.columns(wanted) if wanted else []
