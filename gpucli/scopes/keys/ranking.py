"""Percentiles of each group.

They need all of a group's values at once. An input of several chunks is spilled in the order of its keys, and read back
in slices of whole groups. A group that is larger than a chunk is then a flat array of its own.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpucli.aggregates.percentiles import Percentiles
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.expr.tree import FIRST_FURTHER, INPUT, Load, Value
from gpucli.gpu.recording import Inputs, Rounds
from gpucli.io.source import Source
from gpucli.io.tables import as_records
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, ScratchSink
from gpucli.passes.aligned import sorted_by_all, table_of
from gpucli.passes.groups import total_groups
from gpucli.passes.items import Rows, in_blocks
from gpucli.phases.sorted_runs import end_to_end, size_of, slices_by_key
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import ChunkPhase, Pending, Portion, Work
from gpucli.plan.sweep import Sweep
from gpucli.scopes.keys.folding import GroupCounts, WholeGroupsPhase
from gpucli.scopes.keys.grouping import Grouping, HostGroups, windows
from gpucli.scopes.narrowing import record_of_whole
from gpucli.types.elements import Array


def write_ranked_groups(
    planner: Planner, source: Source, keys: Mapping[str, Value], row: Percentiles, output: Output
) -> Program[GroupCounts]:
    """A record for each group, in the order of the keys."""
    phase = _RankGroups(Grouping(keys, row.summary), row)
    sink = output.open(phase.spec)
    at_once = Sweep(phase, source, sink)
    if source.length <= planner.chunk_limit(at_once):
        return (yield from at_once.state())

    spills = [ScratchSink(ArraySpec(value.type.dtype, None)) for value in phase.query.values]
    spilled = yield from Sweep(_SpillByKey(phase.grouping), source, given=spills).state()
    *key_columns, values = (spill.source() for spill in spills)
    rows = values._replace(further=tuple(("", column) for column in key_columns))
    loads = [Load(number, column.layout.fields[0]) for number, column in enumerate(key_columns, FIRST_FURTHER)]
    row = row.on(Query((Load(INPUT, values.layout.fields[0]),)))
    grouping = Grouping(dict(zip(keys, loads, strict=True)), row.summary)
    phase, written = _RankGroups(grouping, row), GroupCounts(0, 0)
    limit, runs = planner.chunk_limit(Sweep(phase, rows)), as_records(dict(zip(keys, key_columns, strict=True)))
    slices = slices_by_key(
        runs, spilled.lengths, lambda items: grouping.order_keys([items[name] for name in keys]), limit
    )
    for do_fit, neighbours in itertools.groupby(slices, lambda each: size_of(each) <= limit):
        if do_fit:
            joined, chunks = end_to_end(rows, list(neighbours))
            written = yield from Sweep(phase, joined, sink, before=written, fixed_chunks=chunks).state()
            continue
        for parts in neighbours:
            kept, figures = yield from record_of_whole(planner, values.picked(parts), row)
            own_keys = grouping.order_keys([column.picked(parts).items(0, 1) for column in key_columns])
            sink.write(written.groups, phase.spec.records([*grouping.key_values(own_keys), *figures]))
            written = GroupCounts(written.kept + kept, written.groups + 1)
    return written


class _RankGroups(WholeGroupsPhase):
    """Each chunk has all the items of its keys. Sorting it by key and then by value puts each group in order."""

    def __init__(self, grouping: Grouping, row: Percentiles) -> None:
        self.grouping, self.row, self.query, self.spec = grouping, row, grouping.query, grouping.spec_for(row.fields)
        self.appended_size = self.spec.dtype.itemsize

    def on_chunk(self, work: Work, portion: Portion[GroupCounts]) -> Rounds[GroupCounts]:
        gpu, entry, label = work.gpu, self.grouping.entry, self.grouping.label
        table = table_of(gpu, label, work.items, self.query)
        rows = yield from sorted_by_all(gpu, label, table, table.values)
        del table  # So that later passes can have its memory.
        groups = yield from self.grouping.groups_among(gpu, rows)
        if not groups:
            return GroupCounts(0, 0)
        assert entry.fields
        picked, state_offset, value = self.row.with_picks(entry), entry.fields["state"][1], rows.table.values[-1]
        for window in windows(gpu, groups.group_count, picked.itemsize):
            entries = total_groups(gpu, label, groups, window)
            bounds: Inputs = {"lasts": groups.lasts, "first_group": window.start}
            output = self.row.pick_on_gpu(gpu, entries, state_offset, rows.table.items, value, "groups", bounds)
            records = Rows(output.span, output.stride, picked, in_blocks(self._decode, self.spec.dtype))
            work.deliver(records, len(window), portion.sink, portion.before.groups + window.start)
            del entries, output, records
            yield
        return GroupCounts(groups.element_count, groups.group_count)

    def on_numpy(self, columns: Columns, portion: Portion[GroupCounts]) -> GroupCounts | Pending[GroupCounts]:
        keys, (values,) = self.grouping.kept_in_numpy(columns)
        if not len(values):
            return GroupCounts(0, 0)
        by_value = np.argsort(values)
        groups = HostGroups.of(self.grouping.order_keys([each[by_value] for each in keys]))
        ordered = values[by_value[groups.order]]
        partials = self.row.summary.fold([ordered], groups.lines)
        records = self._records(groups.keys, partials, self.row.pick_in_numpy(partials, ordered, groups.lines.starts))
        return Pending(
            GroupCounts(len(values), len(records)), lambda before: portion.sink.write(before.groups, records)
        )

    def _decode(self, picked: Array) -> Array:
        entries = picked["record"]
        return self._records(entries["key"], self.row.summary.from_states(entries["state"]), picked["picks"])

    def _records(self, keys: Array, partials: Array, picks: Array) -> Array:
        return self.spec.records([*self.grouping.key_values(keys), *self.row.finish(partials, picks)])


class _Spilled(NamedTuple):
    written: int = 0
    lengths: tuple[int, ...] = ()


class _SpillByKey(ChunkPhase[_Spilled]):
    """It sorts each chunk by its keys. It is given a sink for each of those, and then one for the values."""

    dry_runs_all_rounds = True

    def __init__(self, grouping: Grouping) -> None:
        self.grouping, self.query = grouping, grouping.query

    def start(self) -> _Spilled:
        return _Spilled()

    def on_chunk(self, work: Work, portion: Portion[_Spilled]) -> Rounds[_Spilled]:
        table = table_of(work.gpu, self.grouping.label, work.items, self.query)
        table, _ = yield from sorted_by_all(work.gpu, self.grouping.label, table, table.values[:-1])
        for value, sink in zip(table.values, portion.given, strict=True):
            work.deliver(table.rows(value), table.items.capacity, sink, portion.before.written)
        return _Spilled(table.items.capacity, (table.items.capacity,))

    def on_numpy(self, columns: Columns, portion: Portion[_Spilled]) -> Pending[_Spilled]:
        keys, (values,) = self.grouping.kept_in_numpy(columns)
        order = self.grouping.host_groups(columns, keys).order if len(values) else slice(None)

        def write(before: _Spilled) -> None:
            for column, sink in zip([*keys, values], portion.given, strict=True):
                sink.write(before.written, column[order])

        return Pending(_Spilled(len(values), (len(values),)), write)

    def merge(self, earlier: _Spilled, later: _Spilled) -> _Spilled:
        return _Spilled(earlier.written + later.written, earlier.lengths + later.lengths)
