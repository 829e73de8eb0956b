"""A record for each group. Chunks' entries merge on the GPU while they fit, and otherwise spill as sorted runs."""

import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import INPUT
from gpucli.gpu.recording import Recording, Rounds
from gpucli.gpu.tuning import Tuning
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, ScratchSink, Sink
from gpucli.passes.groups import Groups, joined_entries, total_groups
from gpucli.passes.items import Items, Rows, in_blocks
from gpucli.passes.monoid import NO_CARRY
from gpucli.phases.sorted_runs import end_to_end, slices_by_key
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import ChunkPhase, CountingPhase, Pending, Segment, Work
from gpucli.plan.sweep import Sweep
from gpucli.scopes.groups.fold import GroupFold, windows
from gpucli.scopes.groups.key_table import KeyTable, Slotted
from gpucli.types.elements import Array
from gpucli.types.layout import Layout

_MOST_HELD = 16  # Chunks whose entries wait on the GPU for a merge.
_MOST_MERGES = 8  # Each one that a float total goes through rounds it again. Spilled runs merge as a tree.
_CROWDED = 0.4  # If one chunk fills this share of a merge, the next few will probably overflow it.
_SORTING_BYTES = 32  # For each entry in a merge: its key and its place, before and after a pass, and its group's end.

key_of_entries = operator.itemgetter("key")


class GroupCounts(NamedTuple):
    """How many items were kept, and how many groups they make."""

    kept: int
    groups: int


class WholeGroupsPhase(ChunkPhase[GroupCounts]):
    """It writes final results from each chunk, so the fewer chunks the better."""

    ignores_chunk_ends = False
    dry_runs_all_rounds = wants_large_chunks = True

    def start(self) -> GroupCounts:
        return GroupCounts(0, 0)

    def merge(self, earlier: GroupCounts, later: GroupCounts) -> GroupCounts:
        return GroupCounts(earlier.kept + later.kept, earlier.groups + later.groups)


def write_groups(planner: Planner, source: Source, fold: GroupFold, output: Output) -> Program[GroupCounts]:
    """A record for each group, in the order of the keys."""
    sink, spill = output.open(fold.spec), ScratchSink(ArraySpec(fold.entry, None))
    may_give_up = planner.is_local and not source.is_read_once
    sweep = Sweep(CollectGroups(fold, may_give_up=may_give_up), source, spill, given=sink if planner.is_local else None)
    found = yield from sweep.state()
    if found.has_given_up:
        found = yield from sweep._replace(phase=CollectGroups(fold, wants_large_chunks=True)).state()
    if found.key_table:
        pieces = map(fold.entries_of_slotted, found.key_table.pieces())
        if not found.spilled:
            return GroupCounts(found.kept, _write_in_turn(map(fold.records, pieces), sink, 0))
        found = found._replace(lengths=(*found.lengths, _write_in_turn(pieces, spill, found.spilled)), key_table=None)
    if not found.spilled:
        return GroupCounts(found.kept, found.finished)
    runs, phase = spill.source(), _MergeRuns(fold)
    slices = slices_by_key(runs, found.lengths, key_of_entries, planner.chunk_limit(Sweep(phase, runs)))
    entries, chunks = end_to_end(runs, slices)
    return GroupCounts(found.kept, (yield from Sweep(phase, entries, sink, fixed_chunks=chunks).state()))


def _write_in_turn(pieces: Iterable[Array], sink: Sink, position: int) -> int:
    """Returns how many items they had."""
    written = 0
    for piece in pieces:
        sink.write(position + written, piece)
        written += len(piece)
    return written


class Collected(NamedTuple):
    kept: int = 0
    lengths: tuple[int, ...] = ()  # Of the runs that were spilled.
    spilled: int = 0  # Their sum.
    finished: int = 0  # The records that were written instead.
    held: tuple[Items, ...] = ()  # Entries on the GPU, of the chunks since the last run. Each is sorted.
    merges: int = 0  # How many the first of those has been through.
    has_given_up: bool = False
    key_table: KeyTable | None = None  # What NumPy holds instead, of the chunks whose keys suit one.
    slotted: Slotted | None = None  # Of one such chunk, until it is merged.


class CollectGroups(ChunkPhase[Collected]):
    """Its sink takes runs of entries. It may be given the result's sink, to use instead if all makes just one run."""

    ignores_chunk_ends = False
    dry_runs_all_rounds = True

    def __init__(
        self, fold: GroupFold, holds_results: bool = True, wants_large_chunks: bool = False, may_give_up: bool = False
    ) -> None:
        """Unless it `holds_results`, each chunk makes a run, even an empty one.

        Usual chunks are faster, since GPU memory is slow to get. But with very many keys they spill, where one large
        chunk would not. So it `may_give_up` if the first has that many.
        """
        self.fold, self.query, self.holds_results = fold, fold.query, holds_results
        self.wants_large_chunks, self._may_give_up = wants_large_chunks, may_give_up
        self.appended_size, self.numpy_scratch = fold.entry.itemsize, 32 + 2 * fold.entry.itemsize

    def start(self) -> Collected:
        return Collected()

    def on_chunk(self, work: Work, segment: Segment[Collected]) -> Rounds[Collected]:
        """First it makes room for the chunk's entries, by merging those that are held, and spilling them if it must.

        Then it holds the chunk's too, if more chunks follow. Otherwise it writes everything: as final records if
        nothing has been spilled, else as one more run.
        """
        gpu, fold, before = work.gpu, self.fold, segment.before
        groups = yield from fold.groups_in(gpu, work.items)
        count, capacity = groups.group_count if groups else 0, self._capacity(gpu.tuning)
        if self._may_give_up and count > _CROWDED * capacity and _can_start_again(gpu, segment):
            return Collected(has_given_up=True)
        found = Collected(groups.element_count if groups else 0, held=before.held, merges=before.merges)
        if found.held:
            gpu.leave_room()
        held_count = sum(entries.capacity for entries in found.held)
        if held_count and (held_count + count > capacity or len(found.held) == _MOST_HELD):
            merged = yield from fold.groups_merging(gpu, joined_entries(gpu, found.held))
            if merged.group_count + count > capacity or found.merges == _MOST_MERGES:
                found = yield from self._spill(work, segment, merged, found)
            else:
                found = found._replace(held=(self._entries(work, merged),), merges=found.merges + 1)
            del merged
        if found.held or (self.holds_results and not segment.is_last and 2 * count <= capacity):
            if groups:
                found = found._replace(held=(*found.held, self._entries(work, groups)))
            if not segment.is_last:
                return found
            del groups
            groups = yield from fold.groups_merging(gpu, joined_entries(gpu, found.held))
        if groups and segment.is_last and segment.given and not before.spilled + found.spilled:
            yield from _write_entries(work, fold, groups, segment.given, 0, is_final=True)
            return Collected(found.kept, finished=groups.group_count)
        return (yield from self._spill(work, segment, groups, found))

    def dry_run(self, work: Work, segment: Segment[Collected]) -> None:
        """Merges have their memory set aside, so a tiny one will do to name their kernels."""
        super().dry_run(work, segment)
        if self.holds_results and not segment.is_last:
            size = self.fold.entry.itemsize
            some = Items.of(work.gpu.buffer(_MOST_HELD * size), size, _MOST_HELD)
            _MergeRuns(self.fold).dry_run(work._replace(items=some), Segment(segment.chunk, segment.sink, 0))

    def on_numpy(self, columns: Columns, segment: Segment[Collected]) -> Collected | Pending[Collected]:
        fold, (keys, values) = self.fold, self.fold.kept_in_numpy(columns)
        if not len(keys):
            return Collected(lengths=(0,))
        # Only a local sweep is given the sink. A cluster's ranges could not share the table.
        if segment.given and (slotted := fold.slotted(keys, values)):
            return Collected(len(keys), slotted=slotted)
        entries = fold.entries_of_items(fold.host_groups(keys), values)
        if segment.given and segment.chunk.start == 0 and segment.is_last:
            finished = Collected(len(keys), finished=len(entries))
            return Pending(finished, lambda _: segment.given.write(0, fold.records(entries)))
        spilled = Collected(len(keys), (len(entries),), len(entries))
        return Pending(spilled, lambda before: segment.sink.write(before.spilled, entries))

    def merge(self, earlier: Collected, later: Collected) -> Collected:
        """What is held on the GPU is `later`'s alone, since each chunk takes that over from the one before."""
        lengths, spilled = earlier.lengths + later.lengths, earlier.spilled + later.spilled
        kept, key_table = earlier.kept + later.kept, earlier.key_table
        if later.slotted:
            key_table = key_table or KeyTable(later.slotted.arithmetic)
            key_table.add(later.slotted)
        return later._replace(kept=kept, lengths=lengths, spilled=spilled, key_table=key_table, slotted=None)

    def has_given_up(self, state: Collected) -> bool:
        return state.has_given_up

    def _capacity(self, tuning: Tuning) -> int:
        """How many entries can be merged at once: they are held, joined and written anew, with room to spare."""
        size, memory = self.fold.entry.itemsize, tuning.gpu_memory // 2 * 8 // 9
        return min(memory // (3 * size + _SORTING_BYTES), tuning.max_binding // size)

    def _entries(self, work: Work, groups: Groups) -> Items:
        return total_groups(work.gpu, self.fold.label, groups, range(groups.group_count))

    def _spill(
        self, work: Work, segment: Segment[Collected], groups: Groups | None, found: Collected
    ) -> Rounds[Collected]:
        count, position = groups.group_count if groups else 0, segment.before.spilled + found.spilled
        if groups:
            yield from _write_entries(work, self.fold, groups, segment.sink, position, is_final=False)
        return Collected(found.kept, (*found.lengths, count), found.spilled + count)


class _MergeRuns(CountingPhase):
    """Each chunk has all the entries of its keys. Its state is how many records it has written."""

    ignores_chunk_ends = False
    dry_runs_all_rounds = True

    def __init__(self, fold: GroupFold) -> None:
        self.fold, self.query = fold, Query(payload=Payload(0, Layout.of(fold.entry)))
        self.appended_size = max(fold.entry.itemsize, fold.dtype.itemsize)

    def on_chunk(self, work: Work, segment: Segment[int]) -> Rounds[int]:
        groups = yield from self.fold.groups_merging(work.gpu, work.items)
        yield from _write_entries(work, self.fold, groups, segment.sink, segment.before, is_final=True)
        return groups.group_count

    def on_numpy(self, columns: Columns, segment: Segment[int]) -> Pending[int]:
        records = self.fold.records(self.fold.entries_of_entries(columns.arrays[INPUT]))
        return Pending(len(records), lambda before: segment.sink.write(before, records))


def _can_start_again(gpu: Recording, segment: Segment[Collected]) -> bool:
    is_first_of_several = segment.chunk.start == 0 and not segment.is_last
    return is_first_of_several and not gpu.is_dry_run and not gpu.tuning.chunk_size_is_explicit


def _write_entries(
    work: Work, fold: GroupFold, groups: Groups, sink: Sink, position: int, is_final: bool
) -> Rounds[None]:
    for window in windows(work.gpu, groups.group_count, groups.entry_size):
        entries = total_groups(work.gpu, fold.label, groups, window, fold.carry if is_final else NO_CARRY)
        decode = in_blocks(fold.records, fold.dtype) if is_final else np.asarray
        rows = Rows(entries.span, entries.stride, fold.entry, decode)
        work.deliver(rows, len(window), sink, position + window.start)
        del entries, rows  # So that the next window can have their memory.
        yield
