"""Aligned values in GPU memory, and their stable sort by one of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import FIRST_FURTHER, INPUT, Load, Value
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Recording, Rounds
from gpucli.passes.compaction import compact, gather
from gpucli.passes.digits import count_digits, read_digit_counts, worst_digit_counts
from gpucli.passes.items import Column, Items, Rows
from gpucli.passes.radix import Order, Sorting, radix_sort
from gpucli.types.layout import Layout


class Table(NamedTuple):
    """Each column has items of 4 or 8 bytes, which a radix sort can move. Two values may share one."""

    items: Items
    values: tuple[Load, ...]

    def only(self, values: Sequence[Load]) -> Items:
        """The items, with just the columns of these values."""
        return self.items._replace(columns={value.column: self.items.columns[value.column] for value in values})

    def rows(self, value: Load) -> Rows:
        """Decodes this value from its column."""
        column = self.items.columns[value.column]
        return Rows(column.span, column.stride, np.dtype([("whole", f"V{column.stride}")]), value.field.values)


class SortedTable(NamedTuple):
    table: Table  # Its capacity is its exact length.
    origins: Span | None  # If they were tracked: where each row was before, as a u32.


def table_of(gpu: Recording, label: str, items: Items, query: Query) -> Table:
    """The query's values of the items that it keeps, in order. With conditions, the length stays on the GPU.

    A stored column serves as it lies where it can, so the table may share memory with `items`.
    """
    return table_at(gpu, label, items, query.values, _kept(gpu, label, items, query))


def _kept(gpu: Recording, label: str, items: Items, query: Query) -> Items | None:
    with gpu.small_tiles():
        return compact(gpu, f"{label}.where", items, query).items if query.conditions else None


def table_at(
    gpu: Recording,
    label: str,
    items: Items,
    values: Sequence[Value],
    positions: Items | None,
    first: int = FIRST_FURTHER,
) -> Table:
    """These values of the items at some u32 positions, or of them all. Its columns are numbered from `first`."""
    numbers: dict[Value | int, int] = {}  # Of the new columns, by the value or the stored column that each holds.
    columns: dict[int, Column] = {}
    loads = []
    for value in values:
        stored = items.columns.get(value.column) if isinstance(value, Load) and not positions else None
        if isinstance(value, Load) and stored and stored.stride in (4, 8) and not stored.digits:
            number, field = numbers.setdefault(value.column, first + len(numbers)), value.field
            columns[number] = stored
        else:
            payload = Payload.of_value(value)
            number, field = numbers.setdefault(value, first + len(numbers)), payload.layout.fields[0]
            if number not in columns:
                written = gather(gpu, f"{label}.values", items, payload, positions)
                columns[number] = written.columns[INPUT]
        loads.append(Load(number, field))
    counting = positions or items._replace(counted=None)
    return Table(Items(columns, counting.capacity, counting.counted), tuple(loads))


def sorted_table(
    gpu: Recording, label: str, table: Table, key: Load, descending: bool = False, is_tracked: bool = False
) -> Rounds[SortedTable]:
    """Sorts the rows stably by `key`, with NaN last in both directions. It ends one round, to count digits.

    An empty table stays empty, and has no origins. Columns that need not move may share memory with the input. Unless
    origins are tracked, a single other column of words moves along with the key's; otherwise the others are gathered
    afterwards.
    """
    items, order = table.items, Order(key.field, descending)
    others = dict(items.columns)
    keys = Items({INPUT: others.pop(key.column)}, items.capacity, items.counted)
    counted = count_digits(gpu, f"{label}.digits", keys, order.query, descending)
    yield
    counts = worst_digit_counts(key.type, items.capacity) if gpu.is_dry_run else read_digit_counts(counted)
    count = int(counts[0].sum())
    if not count:
        return SortedTable(table._replace(items=Items(items.columns, 0)), None)
    can_carry = not is_tracked and [column.stride for column in others.values()] == [4]
    carried = next(iter(others.values())).span if can_carry else None
    with gpu.small_tiles():
        ordered = radix_sort(gpu, Sorting(keys, order, is_tracked or bool(others), carried), counts)
    columns = {key.column: Column.plain(ordered.items.span, keys.stride)}
    for number, (span, (stride, *_), _) in others.items():
        assert ordered.positions
        moved = ordered.positions
        if not can_carry:
            moved = _in_order(gpu, label, Items.of(span, stride, count), moved)
        columns[number] = Column.plain(moved, stride)
    return SortedTable(Table(Items(columns, count), table.values), ordered.positions if is_tracked else None)


def sorted_by_all(
    gpu: Recording, label: str, table: Table, keys: Sequence[Load], is_tracked: bool = False
) -> Rounds[SortedTable]:
    """By the first key, then by the next. Each sort is stable, so it sorts by the last key first."""
    rows = yield from sorted_table(gpu, label, table, keys[-1], is_tracked=is_tracked)
    for key in reversed(keys[:-1]):
        (items, values), origins = rows
        if not items.capacity:
            break
        columns = {**items.columns, INPUT: Column.plain(origins, 4)} if origins else items.columns
        (items, _), _ = yield from sorted_table(gpu, label, Table(items._replace(columns=columns), values), key)
        columns = dict(items.columns)
        origins = columns.pop(INPUT).span if origins else None
        rows = SortedTable(Table(items._replace(columns=columns), values), origins)
    return rows


def sorted_values(gpu: Recording, label: str, items: Items, query: Query) -> Rounds[SortedTable]:
    """The query's table, sorted by all its values. Its origins are positions among all the items, kept or not."""
    kept = _kept(gpu, label, items, query)
    table = table_at(gpu, label, items, query.values, kept)
    table, origins = yield from sorted_by_all(gpu, label, table, table.values, is_tracked=True)
    if kept and origins:
        origins = _in_order(gpu, label, Items.of(kept.span, 4, table.items.capacity), origins)
    return SortedTable(table, origins)


def with_further_values(gpu: Recording, label: str, rows: SortedTable, items: Items, values: Sequence[Value]) -> Table:
    """The table that `sorted_values` made of these items, with more values after its own. It must have some rows."""
    (own, loads), origins = rows
    assert origins
    further = table_at(gpu, label, items, values, Items.of(origins, 4, own.capacity), max(own.columns) + 1)
    return Table(own._replace(columns={**own.columns, **further.items.columns}), (*loads, *further.values))


def _in_order(gpu: Recording, label: str, column: Items, origins: Span) -> Span:
    whole = Payload(0, Layout.of(np.dtype(f"<u{column.stride}")))
    return gather(gpu, f"{label}.gather", column, whole, Items.of(origins, 4, column.capacity)).span
