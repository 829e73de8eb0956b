"""A batch: small inputs whose programs advance together, and so share uploads, dispatches and readbacks."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from gpucli.engine.accounting import Message
from gpucli.engine.arrays import Input
from gpucli.engine.executor import Assignment, Executor
from gpucli.engine.job import Computed, Job, accounted, result_of
from gpucli.engine.packing import Packing, alignment_for
from gpucli.engine.runners import RunningSweep
from gpucli.files.output import Output
from gpucli.files.source import Source
from gpucli.files.storage import Storage
from gpucli.gpu.memory import padded
from gpucli.gpu.tuning import Tuning
from gpucli.ground.errors import Failure
from gpucli.passes.items import Items
from gpucli.plan.chunks import Chunk
from gpucli.plan.phase import ChunkPhase, Phase
from gpucli.plan.sweep import Sweep
from gpucli.values.results import Answer, Event, Result

_MOST_ENTRIES = 2048
_MOST_ASSIGNMENTS = 128  # Each has dispatches and buffers of its own.
_MOST_OPEN_FILES = 128


def batch_capacity(tuning: Tuning) -> int:
    """In bytes of input. What phases write may be several times that, and two batches are under way at once."""
    return min(tuning.chunk_size, tuning.gpu_memory // 32, tuning.max_binding // 16 * 3)


def cost_in_batch(job: Job, source: Source) -> int:
    """The bytes of a batch's capacity that an input takes."""
    return source.nbytes + alignment_for(source.layout.stride) + job.operation.bytes_for_each_array


class _Member:
    """One input's program, from its start to its outcome."""

    def __init__(self, job: Job, executor: Executor, input: Input, output: Output) -> None:
        self.input, self.source, self.output = input, input.source, output
        self.sweep: Sweep[Any] | None = None  # The one that the program is waiting for.
        self.outcome: Answer | Failure | None = None
        self.number: int | None = None  # In the packing.
        try:
            self.source = job.prepared(input.source)
        except Failure as failure:
            self.fail(failure)
        else:
            self._program = job.operation.run(executor, self.source, output)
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


class Batch:
    """`add` inputs while it has room, `send` it, and later take its `events`. Messages keep their place."""

    def __init__(self, job: Job, executor: Executor, output: Output) -> None:
        self.entries: list[_Member | Message] = []
        self._job, self._executor, self._output = job, executor, output
        self._packing = Packing(executor)
        self._room = batch_capacity(executor.tuning)
        self._files: set[Storage] = set()  # Those that hold a descriptor, or may come to.
        self._most_files = _most_open_files()
        self._phases: set[Phase[Any]] = set()

    @property
    def nbytes(self) -> int:
        return sum(array.size for array in self._packing.arrays)

    @property
    def originals(self) -> list[Input | Message]:
        return [entry.input if isinstance(entry, _Member) else entry for entry in self.entries]

    def has_room_for(self, cost: int) -> bool:
        is_full = (
            len(self.entries) >= _MOST_ENTRIES
            or len(self._files) >= self._most_files
            or len(self._phases) >= _MOST_ASSIGNMENTS
        )
        return not is_full and cost <= self._room

    def add(self, entry: Input | Message, cost: int) -> None:
        if not isinstance(entry, Input):
            self.entries.append(entry)
            return
        member = _Member(self._job, self._executor, entry, self._output.another())
        self.entries.append(member)
        self._room -= cost
        self._files.update(entry.source.storage.files())
        storage = member.source.storage
        if not storage.sequential and not storage.place_in_file():  # It was inflated, or is transposed, into a file.
            self._files.add(storage)
        if member.sweep and member.sweep.part is None:
            if not self._phases:
                self._executor.foresee(member.sweep)
            self._phases.add(member.sweep.phase)
            member.number = self._packing.add(member.sweep.source)

    def send(self) -> None:
        if self._packing.arrays:
            self._packing.send()

    def events(self) -> list[Event]:
        """A failure that this raises is not any one input's, such as a lack of GPU memory."""
        members = [entry for entry in self.entries if isinstance(entry, _Member)]
        failures = self._packing.receive()
        for member in members:
            if member.number in failures:
                member.fail(failures[member.number])
        waiting = members
        while waiting := [member for member in waiting if member.sweep]:
            self._run_sweeps(waiting)
        accounts = iter(accounted(self._job, [(member.input, self._result(member)) for member in members]))
        events = [
            event for entry in self.entries for event in (next(accounts) if isinstance(entry, _Member) else [entry])
        ]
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
        """The sweep's one chunk, if that is just what was packed for this member."""
        if member.number is None or sweep.part is not None or sweep.beside or sweep.fixed_chunks is not None:
            return None
        source, _, size = self._packing.arrays[member.number]
        if sweep.source is not source or not size:
            return None
        length = size // source.layout.stride
        return next(sweep.phase.chunks(0, length, length))

    def _assignments(
        self, phase: Phase[Any], sharing: list[tuple[_Member, RunningSweep, Chunk]]
    ) -> Iterator[Assignment]:
        packing, segments, stride = self._packing, [], 1
        for member, running, chunk in sharing:
            assert member.number is not None
            source, offset, size = packing.arrays[member.number]
            stride = source.layout.stride
            if isinstance(phase, ChunkPhase):
                items = Items.of(packing.span.part(offset, padded(size)), stride, chunk.size)
                yield Assignment(phase, items, [running.segment(chunk)])
            else:
                segments.append(running.segment(chunk, offset // stride))
        if segments:
            yield Assignment(
                phase, Items.of(packing.span, stride, segments[-1].first + segments[-1].chunk.size), segments
            )

    def _result(self, member: _Member) -> Result | Failure:
        assert member.outcome
        if isinstance(member.outcome, Failure):
            return member.outcome
        device, was_resident = self._executor.session.device.adapter.name, member.number in self._packing.were_resident
        computed = Computed(member.outcome, device, was_resident)
        return result_of(self._job, member.input, member.source, member.output, computed, more_follow=True)


def _most_open_files() -> int:
    """Two batches hold files open at once, and the rest of the process needs some descriptors too."""
    allowed = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
    return max(1, min(_MOST_OPEN_FILES, allowed // 8))
