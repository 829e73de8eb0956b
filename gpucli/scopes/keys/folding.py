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
from gpucli.plan.phase import ChunkPhase, CountingPhase, Pending, Portion, Work
from gpucli.plan.sweep import Sweep
from gpucli.scopes.keys.grouping import Grouping, windows
from gpucli.scopes.keys.key_table import KeyTable, Slotted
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


def write_groups(planner: Planner, source: Source, grouping: Grouping, output: Output) -> Program[GroupCounts]:
    """A record for each group, in the order of the keys."""
    sink, spill = output.open(grouping.spec), ScratchSink(ArraySpec(grouping.entry, None))
    may_give_up = planner.is_local and not source.is_read_once
    sweep = Sweep(
        CollectGroups(grouping, may_give_up=may_give_up), source, spill, given=sink if planner.is_local else None
    )
    found = yield from sweep.state()
    if found.has_given_up:
        found = yield from sweep._replace(phase=CollectGroups(grouping, wants_large_chunks=True)).state()
    if found.key_table:
        pieces = map(grouping.entries_of_slotted, found.key_table.pieces())
        if not found.spilled:
            return GroupCounts(found.kept, _write_in_turn(map(grouping.records, pieces), sink, 0))
        found = found._replace(lengths=(*found.lengths, _write_in_turn(pieces, spill, found.spilled)), key_table=None)
    if not found.spilled:
        return GroupCounts(found.kept, found.finished)
    runs, phase = spill.source(), _MergeRuns(grouping)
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
        self,
        grouping: Grouping,
        holds_results: bool = True,
        wants_large_chunks: bool = False,
        may_give_up: bool = False,
    ) -> None:
        """Unless it `holds_results`, each chunk makes a run, even an empty one.

        Usual chunks are faster, since GPU memory is slow to get. But with very many keys they spill, where one large
        chunk would not. So it `may_give_up` if the first has that many.
        """
        self.grouping, self.query, self.holds_results = grouping, grouping.query, holds_results
        self.wants_large_chunks, self._may_give_up = wants_large_chunks, may_give_up
        self.appended_size, self.numpy_scratch = grouping.entry.itemsize, 32 + 2 * grouping.entry.itemsize

    @property
    def shared(self) -> "CollectGroups":
        return CollectGroups(self.grouping, holds_results=False)

    def start(self) -> Collected:
        return Collected()

    def on_chunk(self, work: Work, portion: Portion[Collected]) -> Rounds[Collected]:
        """First it makes room for the chunk's entries, by merging those that are held, and spilling them if it must.

        Then it holds the chunk's too, if more chunks follow. Otherwise it writes everything: as final records if
        nothing has been spilled, else as one more run.
        """
        gpu, grouping, before = work.gpu, self.grouping, portion.before
        groups = yield from grouping.groups_in_turn(work)
        count, capacity = groups.group_count if groups else 0, self._capacity(gpu.tuning)
        if self._may_give_up and count > _CROWDED * capacity and _can_start_again(gpu, portion):
            return Collected(has_given_up=True)
        found = Collected(groups.element_count if groups else 0, held=before.held, merges=before.merges)
        if found.held:
            gpu.leave_room()
        held_count = sum(entries.capacity for entries in found.held)
        if held_count and (held_count + count > capacity or len(found.held) == _MOST_HELD):
            merged = yield from grouping.groups_merging(gpu, joined_entries(gpu, found.held))
            if merged.group_count + count > capacity or found.merges == _MOST_MERGES:
                found = yield from self._spill(work, portion, merged, found)
            else:
                found = found._replace(held=(self._entries(work, merged),), merges=found.merges + 1)
            del merged
        if found.held or (self.holds_results and not portion.is_last and 2 * count <= capacity):
            if groups:
                found = found._replace(held=(*found.held, self._entries(work, groups)))
            if not portion.is_last:
                return found
            del groups
            groups = yield from grouping.groups_merging(gpu, joined_entries(gpu, found.held))
        if groups and portion.is_last and portion.given and not before.spilled + found.spilled:
            yield from _write_entries(work, grouping, groups, portion.given, 0, is_final=True)
            return Collected(found.kept, finished=groups.group_count)
        return (yield from self._spill(work, portion, groups, found))

    def dry_run(self, work: Work, portion: Portion[Collected]) -> None:
        """Merges have their memory set aside, so a tiny one will do to name their kernels."""
        super().dry_run(work, portion)
        if self.holds_results and not portion.is_last:
            size = self.grouping.entry.itemsize
            some = Items.of(work.gpu.buffer(_MOST_HELD * size), size, _MOST_HELD)
            _MergeRuns(self.grouping).dry_run(work._replace(items=some), Portion(portion.chunk, portion.sink, 0))

    def on_numpy(self, columns: Columns, portion: Portion[Collected]) -> Collected | Pending[Collected]:
        grouping, (keys, values) = self.grouping, self.grouping.kept_in_numpy(columns)
        if not len(keys[0]):
            return Collected(lengths=(0,))
        # Only a local sweep is given the sink. A cluster's ranges could not share the table.
        if portion.given and (slotted := grouping.slotted(keys, values)):
            return Collected(len(keys[0]), slotted=slotted)
        entries = grouping.entries_of_items(grouping.host_groups(columns, keys), values)
        if portion.given and portion.chunk.start == 0 and portion.is_last:
            finished = Collected(len(keys[0]), finished=len(entries))
            return Pending(finished, lambda _: portion.given.write(0, grouping.records(entries)))
        spilled = Collected(len(keys[0]), (len(entries),), len(entries))
        return Pending(spilled, lambda before: portion.sink.write(before.spilled, entries))

    def merge(self, earlier: Collected, later: Collected) -> Collected:
        """What is held on the GPU is `later`'s alone, since each chunk takes that over from the one before."""
        lengths, spilled = earlier.lengths + later.lengths, earlier.spilled + later.spilled
        kept, key_table = earlier.kept + later.kept, earlier.key_table
        if later.slotted:
            key_table = key_table or KeyTable(later.slotted.aggregate)
            key_table.add(later.slotted)
        return later._replace(kept=kept, lengths=lengths, spilled=spilled, key_table=key_table, slotted=None)

    def has_given_up(self, state: Collected) -> bool:
        return state.has_given_up

    def _capacity(self, tuning: Tuning) -> int:
        """How many entries can be merged at once: they are held, joined and written anew, with room to spare."""
        size, memory = self.grouping.entry.itemsize, tuning.gpu_memory // 2 * 8 // 9
        return min(memory // (3 * size + _SORTING_BYTES), tuning.max_binding // size)

    def _entries(self, work: Work, groups: Groups) -> Items:
        return total_groups(work.gpu, self.grouping.label, groups, range(groups.group_count))

    def _spill(
        self, work: Work, portion: Portion[Collected], groups: Groups | None, found: Collected
    ) -> Rounds[Collected]:
        count, position = groups.group_count if groups else 0, portion.before.spilled + found.spilled
        if groups:
            yield from _write_entries(work, self.grouping, groups, portion.sink, position, is_final=False)
        return Collected(found.kept, (*found.lengths, count), found.spilled + count)


class _MergeRuns(CountingPhase):
    """Each chunk has all the entries of its keys. Its state is how many records it has written."""

    ignores_chunk_ends = False
    dry_runs_all_rounds = True

    def __init__(self, grouping: Grouping) -> None:
        self.grouping, self.query = grouping, Query(payload=Payload(0, Layout.of(grouping.entry)))
        self.appended_size = max(grouping.entry.itemsize, grouping.spec.dtype.itemsize)

    def on_chunk(self, work: Work, portion: Portion[int]) -> Rounds[int]:
        groups = yield from self.grouping.groups_merging(work.gpu, work.items)
        yield from _write_entries(work, self.grouping, groups, portion.sink, portion.before, is_final=True)
        return groups.group_count

    def on_numpy(self, columns: Columns, portion: Portion[int]) -> Pending[int]:
        records = self.grouping.records(self.grouping.entries_of_entries(columns.arrays[INPUT]))
        return Pending(len(records), lambda before: portion.sink.write(before, records))


def _can_start_again(gpu: Recording, portion: Portion[Collected]) -> bool:
    is_first_of_several = portion.chunk.start == 0 and not portion.is_last
    return is_first_of_several and not gpu.is_dry_run and not gpu.tuning.chunk_size_is_explicit


def _write_entries(
    work: Work, grouping: Grouping, groups: Groups, sink: Sink, position: int, is_final: bool
) -> Rounds[None]:
    # The host adds the initial value, unless it cannot combine.
    carry = grouping.aggregate.carry(None) if is_final and grouping.aggregate.is_serial else NO_CARRY
    for window in windows(work.gpu, groups.group_count, groups.entry_size):
        entries = total_groups(work.gpu, grouping.label, groups, window, carry)
        decode = in_blocks(grouping.records, grouping.spec.dtype) if is_final else np.asarray
        rows = Rows(entries.span, entries.stride, grouping.entry, decode)
        work.deliver(rows, len(window), sink, position + window.start)
        del entries, rows  # So that the next window can have their memory.
        yield
