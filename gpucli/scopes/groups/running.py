"""`scan --by`: each item's running total within its key, in the file's order.

An input of several chunks is read twice. The first sweep spills each chunk's totals as a run. Those are scanned by key,
which tells each chunk where each of its groups starts from, and the second sweep goes on from there.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.aggregates.operators import Arithmetic
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import INPUT
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Rounds
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, ScratchSink
from gpucli.passes.groups import scan_groups
from gpucli.passes.items import Items, Rows
from gpucli.passes.monoid import NO_CARRY, Carry
from gpucli.phases.sorted_runs import Slice, end_to_end, ranges_of, slices_by_key
from gpucli.plan.fetching import fetched
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import CountingPhase, Pending, Segment, Work
from gpucli.plan.sweep import Sweep
from gpucli.scopes.groups.fold import GroupFold, HostGroups
from gpucli.scopes.groups.folds import TotalFold
from gpucli.scopes.groups.totals import CollectGroups, GroupCounts, WholeGroupsPhase, key_of_entries
from gpucli.types.elements import Array
from gpucli.types.layout import Layout


class ScanByKey(NamedTuple):
    """A scan by key. Only a TotalFold has a NumPy twin."""

    fold: GroupFold
    exclusive: bool
    initial: Carry
    written: Layout
    rows: Callable[[Span], Rows]  # Of finished totals.


def write_running_totals(planner: Planner, source: Source, scan: ScanByKey, output: Output) -> Program[GroupCounts]:
    """One for each kept item, in the file's order. A source of several chunks must be rereadable."""
    fold, phase = scan.fold, _ScanGroups(scan)
    sink = output.open(ArraySpec.of(scan.written, None if fold.query.conditions else (source.length,)))
    sweep = Sweep(phase, source, sink)
    limit = planner.chunk_limit(sweep)
    if source.length <= limit:
        return (yield from sweep.state())

    spill = ScratchSink(ArraySpec(fold.entry, None))
    collecting = Sweep(CollectGroups(fold, holds_results=False, wants_large_chunks=True), source, spill)
    chunks = list(sweep.chunks(min(limit, planner.chunk_limit(collecting))))
    found = yield from collecting._replace(fixed_chunks=chunks).state()
    runs, prefixing, prefixes = spill.source(), _ScanRuns(fold), ScratchSink(ArraySpec(fold.entry["state"], None))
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

    def __init__(self, scan: ScanByKey) -> None:
        self.scan, self.fold, self.query = scan, scan.fold, scan.fold.query

    def on_chunk(self, work: Work, segment: Segment[GroupCounts]) -> Rounds[GroupCounts]:
        gpu, scan = work.gpu, self.scan
        groups = yield from self.fold.groups_in(gpu, work.items, is_tracked=True)
        if not groups:
            return GroupCounts(0, 0)
        prefixes = segment.given.span if segment.given else None
        scanned = scan_groups(gpu, self.fold.label, groups, scan.exclusive, True, scan.initial, prefixes)
        work.deliver(scan.rows(scanned), groups.element_count, segment.sink, segment.before.kept)
        return GroupCounts(groups.element_count, groups.group_count)

    def dry_run(self, work: Work, segment: Segment[GroupCounts]) -> None:
        if not segment.is_last and not segment.given:  # There will be prefixes, at most one for each item.
            size, count = self.fold.entry["state"].itemsize, segment.chunk.size
            segment = segment._replace(given=Items.of(work.gpu.buffer(count * size), size, count))
        super().dry_run(work, segment)

    def on_numpy(self, columns: Columns, segment: Segment[GroupCounts]) -> GroupCounts | Pending[GroupCounts]:
        assert isinstance(self.fold, TotalFold)
        terms, arithmetic = self.fold.terms, self.fold.arithmetic
        keys, (values,) = self.fold.kept_in_numpy(columns)
        if not len(keys):
            return GroupCounts(0, 0)
        groups = self.fold.host_groups(keys)
        totals = _running_totals(arithmetic, terms.lift(values), groups, self.scan.exclusive)
        if segment.given is not None:
            prefixes = np.empty(len(totals), segment.given.dtype)
            prefixes[groups.order] = np.repeat(segment.given, groups.sizes)
            totals = arithmetic.combine(arithmetic.from_states(prefixes), totals)
        totals = arithmetic.finish(arithmetic.combine(self.fold.initial, totals))
        counts = GroupCounts(len(keys), len(groups.starts))
        return Pending(counts, lambda before: segment.sink.write(before.kept, totals))


class _ScanRuns(CountingPhase):
    """For each entry, it writes the State of the earlier ones with that key. Its state counts the keys."""

    ignores_chunk_ends = False
    dry_runs_all_rounds = True

    def __init__(self, fold: GroupFold) -> None:
        self.fold, self.query = fold, Query(payload=Payload(0, Layout.of(fold.entry)))

    def on_chunk(self, work: Work, segment: Segment[int]) -> Rounds[int]:
        state = self.fold.entry["state"]
        groups = yield from self.fold.groups_merging(work.gpu, work.items)
        scanned = scan_groups(work.gpu, f"{self.fold.label}.merge", groups, True, False, NO_CARRY, None)
        work.deliver(Rows(scanned, state.itemsize, state), segment.chunk.size, segment.sink, segment.chunk.start)
        return groups.group_count

    def on_numpy(self, columns: Columns, segment: Segment[int]) -> Pending[int]:
        assert isinstance(self.fold, TotalFold)
        entries, arithmetic = columns.arrays[INPUT], self.fold.arithmetic
        groups = HostGroups.of(entries["key"])
        totals = _running_totals(arithmetic, arithmetic.from_states(entries["state"]), groups, exclusive=True)
        states = arithmetic.to_states(totals)
        return Pending(len(groups.starts), lambda _: segment.sink.write(segment.chunk.start, states))


def _running_totals(arithmetic: Arithmetic, partials: Array, groups: HostGroups, exclusive: bool) -> Array:
    """The partials and their totals are both in the order from before the sort."""
    totals = arithmetic.accumulate_groups(partials[groups.order], groups.starts)
    if exclusive:
        totals = np.roll(totals, 1)
        totals[groups.starts] = arithmetic.identity
    placed = np.empty_like(totals)
    placed[groups.order] = totals
    return placed
