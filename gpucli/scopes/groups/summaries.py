"""`stats --by`.

Percentiles need all of a group's values at once. An input of several chunks is spilled in the order of its keys, and
read back in slices of whole groups. A group that is larger than a chunk is then a flat array of its own.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpucli.aggregates.percentiles import Percentile
from gpucli.aggregates.summary import Summary
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.expr.tree import FIRST_BESIDE, INPUT, Load, Value
from gpucli.gpu.recording import Inputs, Rounds
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, ScratchSink
from gpucli.passes.groups import total_groups
from gpucli.passes.items import Rows, in_blocks
from gpucli.passes.monoid import Monoid
from gpucli.passes.tables import sorted_table, table_of
from gpucli.phases.sorted_runs import end_to_end, size_of, slices_by_key
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import ChunkPhase, Pending, Segment, Work
from gpucli.plan.sweep import Sweep
from gpucli.scopes.flat_stats import FlatStats
from gpucli.scopes.groups.fold import GroupFold, windows
from gpucli.scopes.groups.totals import GroupCounts, WholeGroupsPhase, write_groups
from gpucli.types.elements import Array, DType
from gpucli.types.keys import order_keys
from gpucli.types.layout import Layout


def write_summaries(
    planner: Planner, source: Source, key: Value, query: Query, percentiles: Sequence[Percentile], output: Output
) -> Program[GroupCounts]:
    """A record for each group, in the order of the keys. Percentiles come from exact ranks."""
    fold = _SummaryFold(key, query, percentiles)
    if not percentiles:
        return (yield from write_groups(planner, source, fold, output))
    sink = output.open(fold.spec)
    at_once = Sweep(_RankGroups(fold), source, sink)
    if source.length <= planner.chunk_limit(at_once):
        return (yield from at_once.state())

    key_spill, value_spill = (ScratchSink(ArraySpec(value.type.dtype, None)) for value in fold.query.values)
    spilled = yield from Sweep(_SpillByKey(fold), source, key_spill, given=value_spill).state()
    keys, values = key_spill.source(), value_spill.source()
    rows, value = keys.with_beside("", values), Load(INPUT, values.layout.fields[0])
    fold = _SummaryFold(Load(INPUT, keys.layout.fields[0]), Query((value._replace(column=FIRST_BESIDE),)), percentiles)
    phase, flat, written = _RankGroups(fold), FlatStats(Query((value,)), percentiles), GroupCounts(0, 0)
    limit = planner.chunk_limit(Sweep(phase, rows))
    slices = slices_by_key(keys, spilled.lengths, lambda items: order_keys(items, fold.key.type), limit)
    for do_fit, neighbours in itertools.groupby(slices, lambda each: size_of(each) <= limit):
        if do_fit:
            joined, chunks = end_to_end(rows, list(neighbours))
            written = yield from Sweep(phase, joined, sink, before=written, fixed_chunks=chunks).state()
            continue
        for parts in neighbours:
            (own_key,) = fold.key_values(order_keys(keys.picked(parts).items(0, 1), fold.key.type))
            figures = yield from flat.record(planner, values.picked(parts))
            sink.write(written.groups, np.array([(own_key, *figures)], fold.dtype))
            written = GroupCounts(written.kept + figures[0], written.groups + 1)
    return written


class _SummaryFold(GroupFold):
    def __init__(self, key: Value, query: Query, percentiles: Sequence[Percentile]) -> None:
        super().__init__("stats", key, query)
        self.summary = Summary(query.value.type, percentiles)

    def monoid(self) -> Monoid:
        return self.summary.monoid()

    @property
    def own_fields(self) -> list[tuple[str, DType]]:
        return self.summary.fields

    @property
    def item_fields(self) -> dict[str, Layout]:
        return super().item_fields | self.summary.item_fields

    def own_columns(self, states: Array) -> Sequence[Array]:
        return self.summary.figures(states)

    def states_of(self, values: Sequence[Array], starts: Array) -> Array:
        return self.summary.states_of(values[0], starts)

    def merged(self, states: Array, starts: Array) -> Array:
        return self.summary.merged(states, starts)

    def with_percentiles(self, entries: Array, picks: Array) -> Array:
        return self.summary.fill_percentiles(self.records(entries), entries["state"], picks)


class _RankGroups(WholeGroupsPhase):
    """Each chunk has all the items of its keys. Sorting it by value and then by key puts each group in order."""

    def __init__(self, fold: _SummaryFold) -> None:
        self.fold, self.query, self.appended_size = fold, fold.query, fold.dtype.itemsize

    def on_chunk(self, work: Work, segment: Segment[GroupCounts]) -> Rounds[GroupCounts]:
        gpu, fold, summary = work.gpu, self.fold, self.fold.summary
        table = table_of(gpu, "stats", work.items, self.query)
        key, value = table.values
        table, _ = yield from sorted_table(gpu, "stats", table, value)
        if not table.items.capacity:
            return GroupCounts(0, 0)
        rows = yield from sorted_table(gpu, "stats", table, key)
        del table  # So that later passes can have its memory.
        groups = yield from fold.groups_among(gpu, rows)
        assert groups and fold.entry.fields
        picked, state_offset = summary.with_picks(fold.entry), fold.entry.fields["state"][1]
        for window in windows(gpu, groups.group_count, picked.itemsize):
            entries = total_groups(gpu, "stats", groups, window)
            bounds: Inputs = {"lasts": groups.lasts, "first_group": window.start}
            output = summary.pick_ranks(gpu, entries, state_offset, rows.table.items, value, "groups", bounds)
            records = Rows(output.span, output.stride, picked, in_blocks(self._decode, fold.dtype))
            work.deliver(records, len(window), segment.sink, segment.before.groups + window.start)
            del entries, output, records
            yield
        return GroupCounts(groups.element_count, groups.group_count)

    def on_numpy(self, columns: Columns, segment: Segment[GroupCounts]) -> GroupCounts | Pending[GroupCounts]:
        keys, (values,) = self.fold.kept_in_numpy(columns)
        if not len(keys):
            return GroupCounts(0, 0)
        by_value = np.argsort(values)
        groups, values = self.fold.host_groups(keys[by_value]), values[by_value]
        entries = self.fold.entries_of_items(groups, [values])
        picks = self.fold.summary.picks_in_numpy(entries["state"], values[groups.order], groups.starts)
        records = self.fold.with_percentiles(entries, picks)
        return Pending(GroupCounts(len(keys), len(records)), lambda before: segment.sink.write(before.groups, records))

    def _decode(self, picked: Array) -> Array:
        return self.fold.with_percentiles(picked["record"], picked["picks"])


class _Spilled(NamedTuple):
    written: int = 0
    lengths: tuple[int, ...] = ()


class _SpillByKey(ChunkPhase[_Spilled]):
    """It sorts each chunk by key. The keys go to its sink, and the values to the one that it is given."""

    dry_runs_all_rounds = True

    def __init__(self, fold: _SummaryFold) -> None:
        self.fold, self.query = fold, fold.query

    def start(self) -> _Spilled:
        return _Spilled()

    def on_chunk(self, work: Work, segment: Segment[_Spilled]) -> Rounds[_Spilled]:
        table = table_of(work.gpu, "stats", work.items, self.query)
        table, _ = yield from sorted_table(work.gpu, "stats", table, table.values[0])
        count, (key, value), position = table.items.capacity, table.values, segment.before.written
        work.deliver(table.rows(key), count, segment.sink, position)
        work.deliver(table.rows(value), count, segment.given, position)
        return _Spilled(count, (count,))

    def on_numpy(self, columns: Columns, segment: Segment[_Spilled]) -> Pending[_Spilled]:
        keys, (values,) = self.fold.kept_in_numpy(columns)
        groups = self.fold.host_groups(keys)

        def write(before: _Spilled) -> None:
            segment.sink.write(before.written, self.fold.key_values(groups.keys))
            segment.given.write(before.written, values[groups.order])

        return Pending(_Spilled(len(keys), (len(keys),)), write)

    def merge(self, earlier: _Spilled, later: _Spilled) -> _Spilled:
        return _Spilled(earlier.written + later.written, earlier.lengths + later.lengths)
