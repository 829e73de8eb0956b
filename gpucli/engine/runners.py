"""Streams a source's chunks through a phase: on a GPU, or in NumPy."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpucli.engine.lanes import Task
from gpucli.engine.residency import Resident
from gpucli.engine.session import Session
from gpucli.files.sinks import ArraySpec, Sink
from gpucli.files.source import Source
from gpucli.gpu.device import Span
from gpucli.gpu.tuning import GIB, MIB, Overrides, Tuning, floor_power_of_two
from gpucli.ground.errors import OutOfGpuMemory
from gpucli.ops.base import Chunk, Items, Phase, Rows, State, flat_chunk

Progress = Callable[[int, int], None]  # Bytes done, and in all, of the current sweep.
# Each chunk once it has arrived, and what takes the state before it to the chunk's own.
Steps = Iterator[tuple[Chunk, Callable[[State], State]]]

_GRAIN = 8  # Flat chunks start on multiples of this, so that packed bits start on a byte.
_MAX_CHUNK_ITEMS = 1 << 29  # Look-back words hold 30-bit counts.
_PIPE_CHUNK = 16 * MIB  # What has been read from a pipe cannot be retried in smaller chunks.
_NUMPY_CHUNK_ITEMS = 1 << 20


def _whole_grains(items: int) -> int:
    return max(_GRAIN, items // _GRAIN * _GRAIN)


class LocalRunner(ABC):
    gpu_memory: int
    _progress: Progress | None

    @abstractmethod
    def chunk_limit(self, phase: Phase[Any], source: Source) -> int: ...

    def fold(
        self,
        phase: Phase[State],
        source: Source,
        sink: Sink | None = None,
        part: range | None = None,
        before: State | None = None,
    ) -> State:
        """`before` is the state of all that precedes `part`, if not the phase's start."""
        part = range(source.length) if part is None else part
        sink, stride = sink or Sink(ArraySpec(np.dtype("u1"), None)), source.layout.stride
        state, done = phase.start() if before is None else before, 0
        for chunk, step in self._steps(phase, source, sink, part):
            state = phase.settle(phase.merge(state, step(state)), chunk, sink)
            done += chunk.size
            if self._progress:
                self._progress(done * stride, len(part) * stride)
        return state

    @abstractmethod
    def _steps(self, phase: Phase[State], source: Source, sink: Sink, part: range) -> Steps[State]: ...


class NumpyRunner(LocalRunner):
    def __init__(self, overrides: Overrides, progress: Progress | None = None) -> None:
        self.gpu_memory = GIB
        self._chunk_size = overrides.chunk_size
        self._progress = progress

    def chunk_limit(self, phase: Phase[Any], source: Source) -> int:
        most = _NUMPY_CHUNK_ITEMS * (16 if phase.wants_large_chunks else 1)
        return _whole_grains(min(most, (self._chunk_size or 16 * most) // source.layout.stride))

    def _steps(self, phase: Phase[State], source: Source, sink: Sink, part: range) -> Steps[State]:
        for chunk in phase.chunks(part.start, part.stop, self.chunk_limit(phase, source)):
            data = np.empty(chunk.size * source.layout.stride, np.uint8)
            source.read_runs(chunk.runs(0, chunk.size), data.data)
            yield chunk, partial(phase.on_numpy, data.view(source.layout.stored), chunk, sink)


class GpuRunner(LocalRunner):
    def __init__(self, session: Session, tuning: Tuning, progress: Progress | None = None) -> None:
        self.session, self.tuning = session, tuning
        self.gpu_memory = tuning.gpu_memory
        self.found_resident: bool | None = None  # Whether the first sweep needed no upload.
        self.footprint = 0  # The most memory that any sweep planned to use.
        self._progress = progress
        session.gpu.tuning = tuning

    def chunk_limit(self, phase: Phase[Any], source: Source, resident: Resident | None = None) -> int:
        tuning, stride = self.tuning, source.layout.stride
        bindable = min(tuning.max_binding // max(stride, phase.widest_bytes), _MAX_CHUNK_ITEMS)
        fitting = min(bindable, tuning.gpu_memory // (2 * stride + phase.scratch_bytes))
        if not bindable:
            raise OutOfGpuMemory(f"one item of {stride} bytes is more than this adapter can bind")
        if tuning.chunk_size_is_explicit:
            return _whole_grains(min(fitting, tuning.chunk_size // stride))
        if phase.wants_large_chunks and source.length <= fitting:
            return _whole_grains(source.length + _GRAIN - 1)
        wanted = min(tuning.chunk_size, _PIPE_CHUNK) // stride if source.storage.once else tuning.chunk_size // stride
        if phase.wants_large_chunks:
            wanted = fitting
        elif resident and phase.exact:
            wanted = resident.segment_items
        return _whole_grains(floor_power_of_two(min(fitting, wanted)))

    def _steps(self, phase: Phase[State], source: Source, sink: Sink, part: range) -> Steps[State]:
        stride = source.layout.stride
        resident = self._resident(source) if 0 < len(part) == source.length else None
        limit = self.chunk_limit(phase, source, resident)
        self._make_room(min(limit, len(part)) * (2 * stride + phase.scratch_bytes))
        for chunk, span in self._stream(source, phase.chunks(part.start, part.stop, limit), resident):
            yield chunk, partial(phase.on_gpu, _Work(self, chunk, Items(span, stride, chunk.size), sink))
            self.session.gpu.flush()
        self.session.lanes.finish()

    def limit_memory(self, size: int) -> None:
        transfer_size = min(self.tuning.transfer_size, size // self.tuning.transfer_lanes)
        self.tuning = self.session.gpu.tuning = replace(self.tuning, gpu_memory=size, transfer_size=transfer_size)
        self.gpu_memory = size

    def upload(self, source: Source, placed: list[tuple[Chunk, Span]]) -> None:
        self.session.gpu.flush()
        for task in [
            task for chunk, span in placed for task in self.session.lanes.upload(source, chunk, span, self.tuning)
        ]:
            task.finish()

    def _stream(
        self, source: Source, chunks: Iterator[Chunk], resident: Resident | None
    ) -> Iterator[tuple[Chunk, Span]]:
        """Each chunk once it is on the GPU. The next is already on its way to the other buffer."""
        lanes = self.session.lanes
        waiting: tuple[Chunk, Span, list[Task]] | None = None
        for number, chunk in enumerate(itertools.chain(chunks, [None])):
            ready, waiting = waiting, None
            if chunk and resident and (span := resident.span_of(chunk)):
                waiting = chunk, span, []
            elif chunk:
                span = self.session.gpu.scratch(f"input.{number % 2}", chunk.size * source.layout.stride)
                waiting = chunk, span, lanes.upload(source, chunk, span, self.tuning)
            if ready:
                for task in ready[2]:
                    task.finish()
                lanes.tidy()
                yield ready[:2]

    def _resident(self, source: Source) -> Resident | None:
        residency = self.session.residency
        found = residency.find(source) if residency else None
        if self.found_resident is None:
            self.found_resident = bool(found)
        if found or not residency:
            return found
        return residency.load(source, lambda placed: self.upload(source, placed))

    def _make_room(self, needed: int) -> None:
        self.footprint = max(self.footprint, needed)
        # Buffers left by other phases may stay only while there is room for both.
        if self.session.gpu.scratch_size > max(self.tuning.gpu_memory - needed, needed + MIB):
            self.session.gpu.reset()


class _Work:
    def __init__(self, runner: GpuRunner, chunk: Chunk, items: Items, sink: Sink) -> None:
        self.gpu, self.chunk, self.items, self.sink = runner.session.gpu, chunk, items, sink
        self._runner = runner

    def emit(self, rows: Rows, count: int, position: int) -> None:
        self.gpu.flush()
        self._runner.session.lanes.download(rows, count, self.sink, position, self._runner.tuning)

    def fetch(self, name: str, source: Source, start: int, count: int) -> Span:
        span = self.gpu.scratch(name, count * source.layout.stride)
        self._runner.upload(source, [(flat_chunk(start, count), span)])
        return span
