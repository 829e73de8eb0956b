"""What a command computes for each group, on a GPU and in NumPy."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.query import Query
from gpucli.expr.tree import Value
from gpucli.gpu.recording import Recording, Rounds
from gpucli.gpu.tuning import MIB
from gpucli.io.write.sinks import ArraySpec
from gpucli.passes.groups import Groups, entry_dtype, groups_of_entries, groups_of_items
from gpucli.passes.items import Items
from gpucli.passes.monoid import NO_CARRY, Carry, Monoid
from gpucli.passes.tables import SortedTable, sorted_table, table_of
from gpucli.scopes.groups.key_table import Slotted
from gpucli.types.elements import Array, DType
from gpucli.types.host_sort import order_of_keys
from gpucli.types.keys import narrow_keys, values_of
from gpucli.types.layout import Layout

_LARGEST_WINDOW = 64 * MIB


class HostGroups(NamedTuple):
    """Rows on the host, in the stable order of their keys."""

    order: Array  # Where each was before.
    keys: Array  # Order keys.
    starts: Array  # Of the groups.

    @staticmethod
    def of(keys: Array) -> "HostGroups":
        order = order_of_keys(keys)
        keys = keys.take(order)
        return HostGroups(order, keys, np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1])))

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts, append=len(self.keys))


class GroupFold(ABC):
    """Both devices make the same entries (passes/groups.py), so either can merge the other's.

    The two zeros are one key, and so are all NaN, which come last. A key with no kept item has no group. Each group's
    items, and the States of its chunks, are combined in their order, unless the fold is `slotted`.
    """

    key_name = "key"
    carry: Carry = NO_CARRY  # Comes before each group. It is only for what the host cannot fold in by itself.

    def __init__(self, label: str, key: Value, query: Query) -> None:
        """The query gives the items that count, and the values that it takes of each."""
        self.label, self.key = label, key
        self.query = query._replace(values=(key, *query.values))

    @abstractmethod
    def monoid(self) -> Monoid: ...

    def operands(self, values: Sequence[Value]) -> Sequence[Value]:
        """What the monoid must be given of the query's values."""
        return values

    @property
    @abstractmethod
    def own_fields(self) -> list[tuple[str, DType]]:
        """Those of its records, after the key and the count."""

    @abstractmethod
    def own_columns(self, states: Array) -> Sequence[Array]:
        """Their values."""

    @abstractmethod
    def states_of(self, values: Sequence[Array], starts: Array) -> Array:
        """NumPy's State for each group of sorted items."""

    @abstractmethod
    def merged(self, states: Array, starts: Array) -> Array:
        """Likewise, for each group of sorted States."""

    @functools.cached_property
    def entry(self) -> DType:
        return entry_dtype(self.key.type, self.monoid().state)

    @functools.cached_property
    def dtype(self) -> DType:
        """That of the result."""
        return np.dtype([(self.key_name, self.key.type.dtype), ("count", "<i8"), *self.own_fields])

    @property
    def item_fields(self) -> dict[str, Layout]:
        """Those of its records that hold an item, with their types."""
        return {self.key_name: Layout.of_type(self.key.type)}

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec.of_records(self.dtype, None, self.item_fields)

    def records(self, entries: Array) -> Array:
        """The results, from entries that are complete."""
        records = np.empty(len(entries), self.dtype)
        records[self.key_name], records["count"] = self.key_values(entries["key"]), entries["count"]
        for (name, _), column in zip(self.own_fields, self.own_columns(entries["state"]), strict=False):
            records[name] = column
        return records

    def key_values(self, keys: Array) -> Array:
        values = values_of(keys, self.key.type)
        return np.where(np.isnan(values), np.nan, values) if self.key.type.is_float else values

    def groups_in(self, gpu: Recording, items: Items, is_tracked: bool = False) -> Rounds[Groups | None]:
        """None if the query keeps no item."""
        table = table_of(gpu, self.label, items, self.query)
        rows = yield from sorted_table(gpu, self.label, table, table.values[0], is_tracked=is_tracked)
        del table  # So that later passes can have its memory.
        return (yield from self.groups_among(gpu, rows))

    def groups_among(self, gpu: Recording, rows: SortedTable) -> Rounds[Groups | None]:
        if not rows.table.items.capacity:
            return None
        return (yield from groups_of_items(gpu, self.label, rows, self.operands(rows.table.values[1:]), self.monoid()))

    def groups_merging(self, gpu: Recording, entries: Items) -> Rounds[Groups]:
        return groups_of_entries(gpu, f"{self.label}.merge", entries, self.entry, self.monoid())

    def kept_in_numpy(self, columns: Columns) -> tuple[Array, list[Array]]:
        """The keys, and the other values, of the items that count."""
        kept = np.flatnonzero(self.query.mask(columns)) if self.query.conditions else slice(None)
        keys, *values = (evaluate(value, columns)[kept] for value in self.query.values)
        return keys, values

    def host_groups(self, keys: Array) -> HostGroups:
        return HostGroups.of(narrow_keys(keys, self.key.type))

    def slotted(self, keys: Array, values: Sequence[Array]) -> Slotted | None:
        """The items as a KeyTable takes them, where the fold and the keys allow one."""
        return None

    def entries_of_slotted(self, slotted: Slotted) -> Array:
        """Its slots must be distinct, and in order."""
        entries = np.zeros(len(slotted.slots), self.entry)
        entries["key"] = narrow_keys(slotted.slots.astype(self.key.type.dtype), self.key.type)
        entries["count"] = slotted.counts
        if slotted.arithmetic:
            entries["state"] = slotted.arithmetic.to_states(slotted.totals)
        return entries

    def entries_of_items(self, groups: HostGroups, values: Sequence[Array]) -> Array:
        states = self.states_of([each.take(groups.order) for each in values], groups.starts)
        return self._entries(groups, groups.sizes, states)

    def entries_of_entries(self, entries: Array) -> Array:
        """Merges those that share a key. They may come in any order of keys."""
        groups = HostGroups.of(entries["key"])
        entries = entries.take(groups.order)
        counts = np.add.reduceat(entries["count"], groups.starts)
        return self._entries(groups, counts, self.merged(entries["state"], groups.starts))

    def _entries(self, groups: HostGroups, counts: Array, states: Array) -> Array:
        entries = np.zeros(len(counts), self.entry)
        entries["key"], entries["count"], entries["state"] = groups.keys[groups.starts], counts, states
        return entries


def windows(gpu: Recording, count: int, size: int) -> Iterator[range]:
    """So many groups, as few at a time as keeps their results, of `size` bytes each, a small part of the memory."""
    step = max(1, min(_LARGEST_WINDOW, gpu.tuning.gpu_memory // 16) // size)
    for first in range(0, min(count, step) if gpu.is_dry_run else count, step):
        yield range(first, min(count, first + step))
