"""An aggregate over the groups of some keys, on a GPU and in NumPy."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.aggregates.base import Aggregate, Total
from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.tree import Value
from gpucli.gpu.recording import Recording, Rounds
from gpucli.gpu.tuning import MIB
from gpucli.io.slicing import Locator
from gpucli.io.write.sinks import ArraySpec
from gpucli.passes.aligned import SortedTable, sorted_by_all, sorted_values, table_of, with_further_values
from gpucli.passes.groups import Ends, Groups, ends_of_groups, entry_dtype, groups_of_entries, groups_of_items
from gpucli.passes.items import Items
from gpucli.passes.lines import RaggedLines
from gpucli.plan.phase import Work
from gpucli.scopes.keys.key_table import Slotted
from gpucli.scopes.keys.records import leading_fields
from gpucli.types.elements import Array
from gpucli.types.host_sort import order_of_keys
from gpucli.types.keys import narrow_keys, values_of
from gpucli.types.layout import Layout

_LARGEST_WINDOW = 64 * MIB


class HostGroups(NamedTuple):
    """Rows on the host, in the stable order of their keys. There must be some."""

    order: Array  # Where each was before.
    keys: Array  # An entry's key for each group.
    lines: RaggedLines

    @staticmethod
    def of(keys: Array) -> "HostGroups":
        *earlier, last = _parts_of(keys)
        order = order_of_keys(last)
        for part in reversed(earlier):
            order = order.take(order_of_keys(part.take(order)))
        keys = keys.take(order)
        changes = functools.reduce(np.logical_or, (part[1:] != part[:-1] for part in _parts_of(keys)))
        lines = RaggedLines(np.flatnonzero(np.concatenate([[True], changes, [True]])))
        return HostGroups(order, keys.take(lines.starts), lines)


class Grouping:
    """Both devices make the same entries (passes/groups.py), so either can merge the other's.

    The two zeros are one key, and so are all NaN, which come last. A key with no kept item has no group. Each group's
    items, and the States of its chunks, are combined in their order, unless they are `slotted`.
    """

    def __init__(self, keys: Mapping[str, Value], aggregate: Aggregate, locator: Locator = Locator()) -> None:
        """`keys` are by the names of their fields, and `locator` is for any position among the figures."""
        self.names, self.keys, self.locator = list(keys), tuple(keys.values()), locator
        self.aggregate, self.label = aggregate.with_own_positions(), aggregate.label
        self.query = self.aggregate.query._replace(values=(*self.keys, *self.aggregate.query.values))
        # The exact one from the start: beside the sort, the faster one would save nothing.
        self.monoid = self.aggregate.monoid(exactly=True)
        self.entry = entry_dtype([key.type for key in self.keys], self.monoid.state)

    def spec_for(self, figures: Mapping[str, Layout]) -> ArraySpec:
        """Of records that have the keys, the count and these."""
        keys = dict(zip(self.names, self.keys, strict=True))
        return ArraySpec.of_records({**leading_fields(keys, figures), **figures}, None)

    @functools.cached_property
    def spec(self) -> ArraySpec:
        return self.spec_for(self.aggregate.fields)

    def records(self, entries: Array) -> Array:
        """The results, from entries that are complete."""
        aggregate = self.aggregate
        partials = aggregate.located(
            aggregate.after_initial(Total(aggregate.from_states(entries["state"]))), self.locator
        )
        counts = [] if "count" in aggregate.fields else [entries["count"]]
        return self.spec.records([*self.key_values(entries["key"]), *counts, *aggregate.finish(partials)])

    def key_values(self, keys: Array) -> list[Array]:
        """An array for each of its keys, from those of entries."""
        found = [values_of(part, key.type) for part, key in zip(_parts_of(keys), self.keys, strict=True)]
        return [np.where(np.isnan(values), np.nan, values) if values.dtype.kind == "f" else values for values in found]

    def order_keys(self, values: Sequence[Array]) -> Array:
        """The reverse. A single key may come in a smaller type than an entry's."""
        parts = [narrow_keys(each, key.type) for each, key in zip(values, self.keys, strict=True)]
        return parts[0] if len(parts) == 1 else ArraySpec(self.entry["key"], None).records(parts)

    def groups_in(self, gpu: Recording, items: Items, is_tracked: bool = False) -> Rounds[Groups | None]:
        """None if the query keeps no item."""
        table = table_of(gpu, self.label, items, self.query)
        rows = yield from sorted_by_all(gpu, self.label, table, table.values[: len(self.keys)], is_tracked)
        del table  # So that later passes can have its memory.
        return (yield from self.groups_among(gpu, rows))

    def groups_among(self, gpu: Recording, rows: SortedTable) -> Rounds[Groups | None]:
        if not rows.table.items.capacity:
            return None
        ends = yield from ends_of_groups(gpu, self.label, rows.table, rows.table.values[: len(self.keys)])
        return self._groups(gpu, rows, ends)

    def groups_in_turn(self, work: Work) -> Rounds[Groups | None]:
        """As `groups_in`, but figures that take turns on a chunk share one sort, if they keep the same items."""
        gpu, shared, query = work.gpu, work.shared, self.query._replace(values=self.keys)
        if shared is None:
            return (yield from self.groups_in(gpu, work.items))
        if query not in shared:
            shared.clear()  # Or its memory would grow with the figures.
            rows = yield from sorted_values(gpu, "by", work.items, query)
            if not rows.table.items.capacity:
                return None
            shared[query] = rows, (yield from ends_of_groups(gpu, "by", rows.table, rows.table.values))
        rows, ends = shared[query]
        table = with_further_values(gpu, self.label, rows, work.items, self.aggregate.query.values)
        return self._groups(gpu, SortedTable(table, None), ends)

    def _groups(self, gpu: Recording, rows: SortedTable, ends: Ends) -> Groups:
        keys, values = rows.table.values[: len(self.keys)], rows.table.values[len(self.keys) :]
        return groups_of_items(gpu, self.label, rows, keys, ends, self.aggregate.gpu_operands(values), self.monoid)

    def groups_merging(self, gpu: Recording, entries: Items) -> Rounds[Groups]:
        return groups_of_entries(gpu, f"{self.label}.merge", entries, self.entry, self.monoid)

    def kept_in_numpy(self, columns: Columns) -> tuple[list[Array], list[Array]]:
        """The keys, and the aggregate's values, of the items that count."""
        conditions = self.query.conditions
        kept = columns.once(conditions, lambda: np.flatnonzero(self.query.mask(columns))) if conditions else None

        def of_kept(values: Sequence[Value]) -> list[Array]:
            found = (evaluate(value, columns) for value in values)
            return [each if kept is None else each[kept] for each in found]

        keys = columns.once(("keys", self.keys, conditions), lambda: of_kept(self.keys))
        return keys, of_kept(self.aggregate.query.values)

    def host_groups(self, columns: Columns, keys: Sequence[Array]) -> HostGroups:
        """Of the keys that `kept_in_numpy` gave. Figures by the same keys share one sort."""
        return columns.once(("groups", self.keys, self.query.conditions), lambda: HostGroups.of(self.order_keys(keys)))

    def slotted(self, keys: Sequence[Array], values: Sequence[Array]) -> Slotted | None:
        """The items as a KeyTable takes them, where the aggregate and the keys allow one."""
        if len(keys) > 1 or (self.aggregate.fields and not self.aggregate.slot_ufunc):
            return None
        return Slotted.of(keys[0], self.aggregate, self.aggregate.lift(values)) if values else Slotted.of(keys[0])

    def entries_of_slotted(self, slotted: Slotted) -> Array:
        """Its slots must be distinct, and in order."""
        keys = self.order_keys([slotted.slots.astype(self.keys[0].type.dtype)])
        return self._entries(keys, slotted.counts, slotted.totals if slotted.aggregate else self.aggregate.identity)

    def entries_of_items(self, groups: HostGroups, values: Sequence[Array]) -> Array:
        partials = self.aggregate.fold([each.take(groups.order) for each in values], groups.lines)
        return self._entries(groups.keys, groups.lines.sizes, partials)

    def entries_of_entries(self, entries: Array) -> Array:
        """Merges those that share a key. They may come in any order of keys."""
        order, keys, lines = HostGroups.of(entries["key"])
        entries = entries.take(order)
        partials = self.aggregate.merged(self.aggregate.from_states(entries["state"]), lines)
        return self._entries(keys, lines.reduce(np.add, entries["count"]), partials)

    def _entries(self, keys: Array, counts: Array | int, partials: Array) -> Array:
        entries = np.zeros(len(keys), self.entry)
        entries["key"], entries["count"], entries["state"] = keys, counts, self.aggregate.to_states(partials)
        return entries


def _parts_of(keys: Array) -> list[Array]:
    return [keys[name] for name in keys.dtype.names] if keys.dtype.names else [keys]


def windows(gpu: Recording, count: int, size: int) -> Iterator[range]:
    """So many groups, as few at a time as keeps their results, of `size` bytes each, a small part of the memory."""
    step = max(1, min(_LARGEST_WINDOW, gpu.tuning.gpu_memory // 16) // size)
    for first in range(0, min(count, step) if gpu.is_dry_run else count, step):
        yield range(first, min(count, first + step))
