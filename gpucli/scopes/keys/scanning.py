"""`scan --by`: each item's running total within its key, in the file's order.

An input of several chunks is read twice. The first sweep spills each chunk's totals as a run. Those are scanned by key,
which tells each chunk where each of its groups starts from, and the second sweep goes on from there.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gpucli.aggregates.base import Aggregate, Total
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import INPUT
from gpucli.gpu.recording import Rounds
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, ScratchSink
from gpucli.passes.groups import scan_groups
from gpucli.passes.items import Items, Rows
from gpucli.passes.monoid import NO_CARRY
from gpucli.phases.sorted_runs import Slice, end_to_end, ranges_of, slices_by_key
from gpucli.plan.fetching import fetched
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import CountingPhase, Pending, Portion, Work
from gpucli.plan.sweep import Sweep
from gpucli.scopes.keys.folding import CollectGroups, GroupCounts, WholeGroupsPhase, key_of_entries
from gpucli.scopes.keys.grouping import Grouping, HostGroups
from gpucli.types.elements import Array
from gpucli.types.layout import Layout


def write_running_totals(
    planner: Planner, source: Source, grouping: Grouping, exclusive: bool, output: Output
) -> Program[GroupCounts]:
    """One for each kept item, in the file's order. A source of several chunks must be rereadable."""
    phase = _ScanGroups(grouping, exclusive)
    sink = output.open(grouping.aggregate.spec(None if grouping.query.conditions else (source.length,)))
    sweep = Sweep(phase, source, sink)
    limit = planner.chunk_limit(sweep)
    if source.length <= limit:
        return (yield from sweep.state())

    spill = ScratchSink(ArraySpec(grouping.entry, None))
    collecting = Sweep(CollectGroups(grouping, holds_results=False, wants_large_chunks=True), source, spill)
    chunks = list(sweep.chunks(min(limit, planner.chunk_limit(collecting))))
    found = yield from collecting._replace(fixed_chunks=chunks).state()
    runs = spill.source()
    prefixing = _ScanRuns(grouping)
    prefixes = ScratchSink(ArraySpec(grouping.entry["state"], None))
    slices = slices_by_key(runs, found.lengths, key_of_entries, planner.chunk_limit(Sweep(prefixing, runs)))
    entries, slice_chunks = end_to_end(runs, slices)
    groups = yield from Sweep(prefixing, entries, prefixes, fixed_chunks=slice_chunks).state()

    written = GroupCounts(0, 0)
    for chunk, parts in zip(chunks, _parts_of_each_run(slices), strict=False):
        if any(parts):
            own = yield from fetched(prefixes.source().picked(parts))
            part = range(chunk.start, chunk.start + chunk.size)
            written = yield from sweep._replace(given=own, before=written, part=part, fixed_chunks=[chunk]).state()
    return GroupCounts(written.kept, groups)


def _parts_of_each_run(slices: Sequence[Slice]) -> Iterator[Sequence[range]]:
    """Where each run's items lie, once the slices are end to end."""
    parts = ranges_of(len(part) for each in slices for part in each)
    run_count = len(slices[0]) if slices else 0
    return (parts[run::run_count] for run in range(run_count))


class _ScanGroups(WholeGroupsPhase):
    """It may be given a State for each of the chunk's groups to start from, as `fetched` gives them."""

    def __init__(self, grouping: Grouping, exclusive: bool) -> None:
        self.grouping, self.query, self.exclusive = grouping, grouping.query, exclusive

    def on_chunk(self, work: Work, portion: Portion[GroupCounts]) -> Rounds[GroupCounts]:
        gpu, aggregate = work.gpu, self.grouping.aggregate
        groups = yield from self.grouping.groups_in(gpu, work.items, is_tracked=True)
        if not groups:
            return GroupCounts(0, 0)
        prefixes = portion.given.span if portion.given else None
        scanned = scan_groups(gpu, self.grouping.label, groups, self.exclusive, True, aggregate.carry(None), prefixes)
        work.deliver(aggregate.rows(scanned), groups.element_count, portion.sink, portion.before.kept)
        return GroupCounts(groups.element_count, groups.group_count)

    def dry_run(self, work: Work, portion: Portion[GroupCounts]) -> None:
        if not portion.is_last and not portion.given:  # There will be prefixes, at most one for each item.
            size, count = self.grouping.entry["state"].itemsize, portion.chunk.size
            portion = portion._replace(given=Items.of(work.gpu.buffer(count * size), size, count))
        super().dry_run(work, portion)

    def on_numpy(self, columns: Columns, portion: Portion[GroupCounts]) -> GroupCounts | Pending[GroupCounts]:
        aggregate = self.grouping.aggregate
        keys, values = self.grouping.kept_in_numpy(columns)
        if not len(keys[0]):
            return GroupCounts(0, 0)
        groups = self.grouping.host_groups(columns, keys)
        totals = _running_totals(aggregate, aggregate.lift(values), groups, self.exclusive)
        if portion.given is not None:
            prefixes = np.empty(len(totals), portion.given.dtype)
            prefixes[groups.order] = groups.lines.spread(portion.given)
            totals = aggregate.combine(aggregate.from_states(prefixes), totals)
        totals = aggregate.results(aggregate.after_initial(Total(totals)))
        counts = GroupCounts(len(keys[0]), groups.lines.count)
        return Pending(counts, lambda before: portion.sink.write(before.kept, totals))


class _ScanRuns(CountingPhase):
    """For each entry, it writes the State of the earlier ones with that key. Its state counts the keys."""

    ignores_chunk_ends = False
    dry_runs_all_rounds = True

    def __init__(self, grouping: Grouping) -> None:
        self.grouping, self.query = grouping, Query(payload=Payload(0, Layout.of(grouping.entry)))

    def on_chunk(self, work: Work, portion: Portion[int]) -> Rounds[int]:
        state = self.grouping.entry["state"]
        groups = yield from self.grouping.groups_merging(work.gpu, work.items)
        scanned = scan_groups(work.gpu, f"{self.grouping.label}.merge", groups, True, False, NO_CARRY, None)
        work.deliver(Rows(scanned, state.itemsize, state), portion.chunk.size, portion.sink, portion.chunk.start)
        return groups.group_count

    def on_numpy(self, columns: Columns, portion: Portion[int]) -> Pending[int]:
        entries, aggregate = columns.arrays[INPUT], self.grouping.aggregate
        groups = HostGroups.of(entries["key"])
        totals = _running_totals(aggregate, aggregate.from_states(entries["state"]), groups, exclusive=True)
        states = aggregate.to_states(totals)
        return Pending(groups.lines.count, lambda _: portion.sink.write(portion.chunk.start, states))


def _running_totals(aggregate: Aggregate, partials: Array, groups: HostGroups, exclusive: bool) -> Array:
    """The partials and their totals are both in the order from before the sort."""
    totals = aggregate.accumulate(partials[groups.order], groups.lines)
    if exclusive:
        totals = np.roll(totals, 1)
        totals[groups.lines.starts] = aggregate.identity
    placed = np.empty_like(totals)
    placed[groups.order] = totals
    return placed
