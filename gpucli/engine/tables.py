"""Narrows each table of a job to the columns that it uses, and sets beside them which rows have nulls."""

from collections.abc import Sequence

from gpucli.engine.accounting import Message, messages_on_skipped
from gpucli.engine.inputs import Input
from gpucli.files.source import Source
from gpucli.files.storage import Storage
from gpucli.files.tables import Table, all_true, as_records
from gpucli.files.unread import Unread
from gpucli.ground.errors import BadInput
from gpucli.plan.operation import Operation
from gpucli.values.expressions import FIRST_BESIDE, INPUT, Load
from gpucli.values.layout import SUPPORTED_TYPES, Field
from gpucli.values.schema import PRESENCE, presence_name


def narrowed(input: Input, operation: Operation, is_check: bool) -> list[Input | Message]:
    source, used = input.source, operation.fields_used(input.source.schema)
    names = ["", *(name for name, _ in source.beside)]
    sides: list[Source] = []
    presences: dict[str, Source] = {}
    skipped: dict[str, Unread] = {}
    for number, side in zip(
        [INPUT, *range(FIRST_BESIDE, FIRST_BESIDE + len(source.beside))], source.with_those_beside, strict=True
    ):
        if not isinstance(side.storage, Table):
            sides.append(side)
            continue
        wanted = [field for field in side.layout.fields if Load(number, field) in used]
        skipped |= {field.name: _unread(field) for field in wanted if not field.is_numeric}
        fields = _readable(wanted) if wanted else []
        columns = dict(
            zip((field.name for field in fields), side.storage.columns(fields) if fields else (), strict=True)
        )
        presences |= {
            presence_name(number, name): column.presence for name, column in columns.items() if column.presence
        }
        values = {name: column.values for name, column in columns.items()}
        sides.append(
            (as_records(values) if values else all_true(side.length))._replace(shape=side.shape)
        )  # Or a stand-in.
    if presences and operation.axis is not None:
        raise BadInput("--axis cannot leave out rows with nulls, which these columns may have; a table needs no --axis")
    beside = [*zip(names[1:], sides[1:], strict=True)]
    if presences:
        beside.append((PRESENCE, as_records(presences)._replace(shape=source.shape)))
    messages = messages_on_skipped(input.subject or "--concat", skipped, is_check, "--field")
    return [
        input._replace(source=sides[0]._replace(beside=tuple(beside), field=source.field), full_layout=source.layout),
        *messages,
    ]


def without_nulls(table: Storage) -> Source:
    """For a mask, indices or a shader's input: all its columns, or the plain items of its only one."""
    assert isinstance(table, Table)
    fields = [field.numeric() for field in table.layout.fields]
    columns = dict(zip((field.name for field in fields), table.columns(fields), strict=True))
    for name, (_, presence) in columns.items():
        if presence and not all(items.all() for _, items in presence.blocks()):
            raise BadInput(
                f"column {name!r} has nulls, which have no meaning here; 'gpucli cat -o' writes the other rows"
            )
    values = {name: column.values for name, column in columns.items()}
    return as_records(values) if len(values) > 1 else values[fields[0].name]


def _readable(fields: Sequence[Field]) -> list[Field]:
    readable = [field for field in fields if field.is_numeric]
    if len(fields) == 1:
        fields[0].numeric()
    if not readable:
        raise BadInput(f"the table has no column that can be read; {SUPPORTED_TYPES}")
    return readable


def _unread(field: Field) -> Unread:
    return Unread(field.type, holds_numbers=field.stored.kind != "S")
