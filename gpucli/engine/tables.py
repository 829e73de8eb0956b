"""Narrows each table of a job to the columns that it uses, and sets beside them which rows have nulls."""

from collections.abc import Sequence

from gpucli.engine.accounting import Message, messages_on_skipped
from gpucli.engine.inputs import Input
from gpucli.files.source import Source
from gpucli.files.storage import Storage
from gpucli.files.tables import Column, Table, all_of, all_true, as_records
from gpucli.files.unread import Unread
from gpucli.ground.errors import BadInput
from gpucli.plan.operation import Operation
from gpucli.values.expressions import FIRST_BESIDE, INPUT, Load
from gpucli.values.layout import SUPPORTED_TYPES, Field
from gpucli.values.schema import PRESENCE, WHOLE_ROW, presence_name


def narrowed(input: Input, operation: Operation, is_check: bool) -> list[Input | Message]:
    """The input, and what there is to say of columns that it would use but cannot read."""
    source, used = input.source, operation.fields_used(input.source.schema)
    sides = {INPUT: ("", source), **dict(enumerate(source.beside, FIRST_BESIDE))}
    presences: dict[str, Source] = {}
    skipped: dict[str, Unread] = {}
    for number, (owner, side) in sides.items():
        if not isinstance(side.storage, Table):
            continue
        wanted = [field for field in side.layout.fields if Load(number, field) in used]
        skipped |= {
            f"{owner}.{each.name}" if owner else each.name: _unread(each) for each in wanted if not each.is_numeric
        }
        columns = _columns(side.storage, wanted)
        presences |= {presence_name(number, name): each.presence for name, each in columns.items() if each.presence}
        values = {name: column.values for name, column in columns.items()}
        narrow = as_records(values) if values else all_true(side.length)  # That is a stand-in, which nothing reads.
        sides[number] = owner, narrow._replace(shape=side.shape)
    (_, own), *beside = sides.values()
    if presences and operation.axis is not None:
        raise BadInput("--axis cannot leave out rows with nulls, which these columns may have; a table needs no --axis")
    if presences:
        marks = {WHOLE_ROW: all_of(list(presences.values())), **(presences if operation.compares_nulls else {})}
        beside.append((PRESENCE, as_records(marks)._replace(shape=source.shape)))
    own = own._replace(beside=tuple(beside), field=source.field)
    if isinstance(source.storage, Table) and own.storage.is_decoded and not source.beside:
        turns = source.storage.rows_in_turns(len(own.layout.fields))
        own = own._replace(shuffled=own.picked(turns)._replace(field=source.field) if turns else None)
    input = input._replace(source=own, whole_type=input.type_name)
    return [input, *messages_on_skipped(input.subject or "--concat", skipped, is_check, "--field")]


def without_nulls(table: Storage) -> Source:
    """For a mask, indices or a shader's input: all its columns, or the plain items of its only one."""
    assert isinstance(table, Table)
    columns = _columns(table, [field.numeric() for field in table.layout.fields])
    for name, (_, presence) in columns.items():
        if presence and not all(items.all() for _, items in presence.blocks()):
            raise BadInput(f"column {name!r} has nulls, which only an input or a --with may have")
    values = {name: column.values for name, column in columns.items()}
    return as_records(values) if len(values) > 1 else next(iter(values.values()))


def _columns(table: Table, wanted: Sequence[Field]) -> dict[str, Column]:
    """Those that can be read, of which there must be some."""
    if not wanted:
        return {}
    readable = [field for field in wanted if field.is_numeric]
    if len(wanted) == 1:
        wanted[0].numeric()  # If it is not, this raises a message that names it.
    if not readable:
        raise BadInput(f"the table has no column that can be read; {SUPPORTED_TYPES}")
    return dict(zip((field.name for field in readable), table.columns(readable), strict=True))


def _unread(field: Field) -> Unread:
    return Unread(field.type, holds_numbers=field.stored.kind != "S")
