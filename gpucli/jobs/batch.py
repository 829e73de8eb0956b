"""A batch: small inputs whose programs advance together, and so share uploads, dispatches and readbacks."""

import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpucli.expr.tree import POSITIONS
from gpucli.expr.wgsl_load import Addressing
from gpucli.gpu.memory import padded
from gpucli.gpu.tuning import Tuning
from gpucli.ground.arithmetic import floor_power_of_two
from gpucli.ground.errors import Failure
from gpucli.inputs.accounting import Message
from gpucli.inputs.opened import Input
from gpucli.io.source import Source
from gpucli.io.storage.base import Storage
from gpucli.io.views import sliced
from gpucli.io.write.output import Output
from gpucli.jobs.concluding import Computed, accounted, result_of
from gpucli.jobs.job import Entry, Job
from gpucli.passes.items import Column, Items, Positions
from gpucli.plan.chunks import Chunk
from gpucli.plan.columns import as_sent, bytes_sent_for_an_item, starts_with_a_block
from gpucli.plan.phase import Phase
from gpucli.plan.sweep import Sweep
from gpucli.runtime.executor import Assignment, Executor
from gpucli.runtime.packing import Packing, Shelf, grain_for
from gpucli.runtime.runners import RunningSweep
from gpucli.types.layout import Layout
from gpucli.types.results import Answer, Event, Result

_MOST_ENTRIES = 2048
_MOST_ASSIGNMENTS = 128  # Each has dispatches and buffers of its own.
_MOST_OPEN_FILES = 128


def batch_capacity(tuning: Tuning) -> int:
    """In bytes of input. What phases write may be several times that, and two batches are under way at once."""
    return min(tuning.chunk_size, tuning.gpu_memory // 32, tuning.max_binding // 16 * 3)


def cost_in_batch(job: Job, source: Source, capacity: int) -> int | None:
    """The bytes of a batch's capacity that an input takes. None if it is too large for one."""
    source = sliced(source, job.reading.slicing)
    columns = source.all_columns
    padding = max([grain_for(_addressing_of(each.layout)) for each in columns])
    item_size = sum(map(bytes_sent_for_an_item, columns))
    cost = (source.length + padding) * item_size + job.operation.further_bytes(source)
    # Alone, its chunks would have a power of two of items. It must be one chunk either way, or its floats would differ.
    return cost if cost <= capacity and source.length <= floor_power_of_two(capacity // (item_size or 1)) else None


def _addressing_of(layout: Layout) -> Addressing:
    return Addressing(layout.stride, blocks=layout.blocks)


class _Packed(NamedTuple):
    """The columns of a member's first sweep, and where they lie."""

    source: Source
    columns: tuple[int, ...]
    shelf: Shelf
    nth: int  # Among the inputs on that shelf.

    @property
    def numbers(self) -> range:
        return self.shelf.numbers(self.nth)


class _Member:
    """One input's program, from its start to its outcome."""

    def __init__(self, job: Job, executor: Executor, input: Input, output: Output) -> None:
        self.input, self.source, self.output = input, input.source, output
        self.sweep: Sweep[Any] | None = None  # The one that the program is waiting for.
        self.outcome: Answer | Failure | None = None
        self.packed: _Packed | None = None
        try:
            self.source = job.prepared(input.source)
        except Failure as failure:
            self.fail(failure)
        else:
            self._program = job.program(executor, self.source, output)
            self.advance(None)

    def advance(self, state: Any) -> None:
        try:
            self.sweep = self._program.send(state)
        except StopIteration as stop:
            self.sweep, self.outcome = None, stop.value
        except Failure as failure:
            self.fail(failure)

    def fail(self, failure: Failure) -> None:
        self.sweep, self.outcome = None, failure.without_frames()

    def open_files(self) -> Iterator[Storage]:
        """Those that hold a descriptor, or may come to."""
        for origin in self.input.origins:
            yield from origin.storage.files()
        for source in self.source.all_columns:
            storage = as_sent(source).storage
            if not storage.sequential and not storage.place_in_file():  # It was inflated or transposed into a file.
                yield storage


class Batch:
    """`add` inputs while it has room, `send` it, and later take its `events`. Messages keep their place."""

    def __init__(self, job: Job, executor: Executor, output: Output) -> None:
        self._entries: list[_Member | Message | Result] = []
        self._job, self._executor, self._output = job, executor, output
        self._packing = Packing(executor)
        self._room = batch_capacity(executor.tuning)
        self._files: set[Storage] = set()
        self._most_files = most_open_files()
        self._assignment_count = 0
        self._by_phase: dict[Phase[Any], list[tuple[_Member, Source]]] = {}  # Those to pack, and what they first read.

    @property
    def nbytes(self) -> int:
        return sum(array.size for array in self._packing.arrays)

    @property
    def originals(self) -> list[Entry]:
        """The entries as they were added, to run one by one if the batch fails."""
        return [entry.input if isinstance(entry, _Member) else entry for entry in self._entries]

    def has_room_for(self, cost: int) -> bool:
        is_full = (
            len(self._entries) >= _MOST_ENTRIES
            or len(self._files) >= self._most_files
            or self._assignment_count >= _MOST_ASSIGNMENTS
        )
        return not is_full and cost <= self._room

    def add(self, entry: Entry, cost: int) -> None:
        if not isinstance(entry, Input):
            self._entries.append(entry)
            return
        member = _Member(self._job, self._executor, entry, self._output.another())
        self._entries.append(member)
        self._room -= cost
        self._files.update(member.open_files())
        sweep = member.sweep
        if not sweep or sweep.part is not None:  # Only whole arrays are packed. Any other sweep uploads for itself.
            return
        if any(each.layout.blocks and not starts_with_a_block(each) for each in sweep.source.all_columns):
            return
        if not self._by_phase:
            self._executor.foresee(sweep)
        if sweep.phase not in self._by_phase or not sweep.phase.takes_many:
            self._assignment_count += 1
        self._by_phase.setdefault(sweep.phase, []).append((member, sweep.source))

    def send(self) -> None:
        """Members that share a phase have the same columns and types. Others that lie alike join their shelf."""
        alike: dict[tuple[tuple[int, Addressing], ...], list[tuple[_Member, Source]]] = {}
        for members in self._by_phase.values():
            sweep = members[0][0].sweep
            assert sweep
            if form := tuple((number, _addressing_of(column.layout)) for number, column in sweep.columns.items()):
                alike.setdefault(form, []).extend(members)
        self._by_phase = {}
        for form, members in alike.items():
            columns, addressings = zip(*form, strict=True)
            sources = [[source.column(number) for _, source in members] for number in columns]
            shelf = self._packing.add_alike(sources, addressings)
            for nth, (member, source) in enumerate(members):
                member.packed = _Packed(source, columns, shelf, nth)
        if alike:
            self._packing.send()

    def events(self) -> list[Event]:
        """A failure that this raises is not any one input's, such as a lack of GPU memory."""
        members = [entry for entry in self._entries if isinstance(entry, _Member)]
        if failures := self._packing.receive():
            for member in members:
                if member.packed and (failed := [failures[at] for at in member.packed.numbers if at in failures]):
                    member.fail(failed[0])
        waiting = members
        while waiting := [member for member in waiting if member.sweep]:
            self._run_sweeps(waiting)
        accounts = iter(accounted(self._job, [(member.input, self._result(member)) for member in members]))
        events = [
            event for entry in self._entries for event in (next(accounts) if isinstance(entry, _Member) else [entry])
        ]
        # The reporter flushes at the end of each run of results, so that they come before any message.
        for at, (event, following) in enumerate(itertools.zip_longest(events, events[1:])):
            if isinstance(event, Result) and not isinstance(following, Result):
                events[at] = event._replace(more_follow=False)
        return events

    def _run_sweeps(self, members: list[_Member]) -> None:
        """Takes each of these programs past the sweep that it is waiting for."""
        by_phase: dict[Phase[Any], list[tuple[_Member, RunningSweep, Chunk]]] = {}
        for member in members:
            sweep = member.sweep
            assert sweep
            if chunk := self._packed_chunk(member, sweep):
                by_phase.setdefault(sweep.phase, []).append((member, RunningSweep(sweep, None), chunk))
            else:
                member.advance(self._executor.fold(sweep))
        assignments = [each for phase, sharing in by_phase.items() for each in self._assignments(phase, sharing)]
        states = (state for some in self._executor.run(assignments) for state in some)
        self._executor.session.lanes.finish_downloads()
        for sharing in by_phase.values():
            for member, running, chunk in sharing:
                running.add(chunk, next(states))
                member.advance(running.state)

    def _packed_chunk(self, member: _Member, sweep: Sweep[Any]) -> Chunk | None:
        """The sweep's one chunk, if that is just what was packed."""
        packed = member.packed
        if not packed or sweep.source is not packed.source or sweep.part is not None or sweep.fixed_chunks is not None:
            return None
        if not sweep.phase.columns <= {POSITIONS, *packed.columns}:
            return None
        length = sweep.source.length
        return next(sweep.phase.chunks(0, length, length)) if length else None

    def _assignments(
        self, phase: Phase[Any], sharing: list[tuple[_Member, RunningSweep, Chunk]]
    ) -> Iterator[Assignment]:
        """Members that share a phase have the same types, and so share a shelf."""
        portions, takes_many = [], phase.takes_many
        for member, running, chunk in sharing:
            assert member.packed
            packed = member.packed
            first = packed.shelf.firsts[packed.nth]
            if takes_many:
                portions.append(running.portion(chunk, first))
            else:
                items = self._items(packed, first, chunk.size)._replace(
                    positions=Positions(packed.source.first_position)
                )
                yield Assignment(phase, items, [running.portion(chunk)])
        if portions:
            yield Assignment(phase, self._items(packed, 0, portions[-1].first + portions[-1].chunk.size), portions)

    def _items(self, packed: _Packed, first: int, length: int) -> Items:
        """A stretch of a member's shelf."""
        columns = {}
        for column, offset, addressing in zip(
            packed.columns, packed.shelf.offsets, packed.shelf.addressings, strict=True
        ):
            span = self._packing.span.part(offset + addressing.size_of(first), padded(addressing.size_of(length)))
            columns[column] = Column(span, addressing)
        return Items(columns, length)

    def _result(self, member: _Member) -> Result | Failure:
        assert member.outcome
        if isinstance(member.outcome, Failure):
            return member.outcome
        were_resident = self._packing.were_resident
        was_resident = bool(were_resident and member.packed and were_resident.issuperset(member.packed.numbers))
        computed = Computed(member.outcome, self._executor.session.device.adapter.name, was_resident)
        return result_of(self._job, member.input, member.source, member.output, computed, more_follow=True)


def most_open_files() -> int:
    """Two batches hold files open at once, and the rest of the process needs some descriptors too."""
    allowed = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
    return max(1, min(_MOST_OPEN_FILES, allowed // 8))
