"""Settles which fields of records are read: for some operations each in turn, and of a table only those in use."""

from collections.abc import Iterable, Iterator

from gpucli.ground.errors import BadInput, Failure
from gpucli.inputs.accounting import Message, messages_on_skipped
from gpucli.inputs.opened import Input
from gpucli.io.contents import ReadOptions, selected
from gpucli.io.unread import Unread
from gpucli.plan.operation import Operation
from gpucli.types.layout import SUPPORTED_TYPES, Layout
from gpucli.types.results import Problem

# With more fields, each result's `dtype` has only its own, or the report would grow with the square of their number.
_WIDEST_TYPE = 100


def each_field(
    entries: Iterable[Input | Message], operation: Operation, options: ReadOptions
) -> Iterator[Input | Message]:
    """An input whose fields do not suit the operation becomes a problem, and the others go on."""
    select = operation.selection.select
    for entry in entries:
        if not isinstance(entry, Input) or not (entry.source.layout.is_record or entry.source.further or select):
            yield entry
            continue
        try:
            is_split = entry.source.layout.is_record and operation.takes_fields_apart(entry.source.schema)
            for each in _taken_apart(entry, operation, options) if is_split else [entry]:
                yield _as_columns(each, operation, options) if isinstance(each, Input) else each
        except Failure as failure:
            yield Problem(entry.subject, failure.without_frames())


def _as_columns(input: Input, operation: Operation, options: ReadOptions) -> Input:
    """With any text and any tables turned into what a kernel can read."""
    if text_pairs := operation.text_pairs(input.source.schema):
        from gpucli.inputs.texts import with_text_compared

        input = with_text_compared(input, text_pairs)
    own = input.source
    if any(each.storage.is_table for each in own.all_columns):
        from gpucli.inputs.table_columns import narrowed

        input = narrowed(input, operation, options)
    if operation.selection.select and not own.storage.is_table:
        from gpucli.io.rows.presentations import SomeFields

        names = tuple(field.name for field in selected(own.layout, operation.selection.select))
        input = input._replace(presentation=SomeFields(names))
    return input


def _taken_apart(input: Input, operation: Operation, options: ReadOptions) -> Iterator[Input | Message]:
    """The fields that make the key of --by are left out."""
    layout = input.source.layout
    fields = [field for field in layout.leaves() if field.name not in operation.selection.key_names]
    unfit = (field for field in fields if not field.is_numeric and not (field.words and operation.takes_text))
    skipped = {field.name: Unread(field.type, field.stored.base.kind not in "SU") for field in unfit}
    if len(skipped) == len(fields):
        raise BadInput(f"the records have no field to work on, among {layout.field_names}; {SUPPORTED_TYPES}")
    source = input.source.with_random_access()  # It is read once for each field.
    # Each of a wide table's columns would otherwise take as long to pick out as there are columns.
    stands_alone = source.storage.is_table and not operation.selection.has_expressions
    for field in fields:
        if field.name not in skipped:
            alone = Layout.packed([field])
            own = source._replace(layout=alone if stands_alone else layout, field=field.name)
            yield input._replace(source=own, whole_type=(alone if len(layout.fields) > _WIDEST_TYPE else layout).name)
    yield from messages_on_skipped(input.subject or "--concat", skipped, options, "--field")
