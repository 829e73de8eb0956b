"""Keeps recently used arrays in GPU memory, for the server and for a profile's repeats."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from gpucli.engine import freshness
from gpucli.files.source import Source
from gpucli.files.storage import DiskFile
from gpucli.gpu.device import Span
from gpucli.gpu.recorder import ALIGNMENT, Recorder, padded
from gpucli.gpu.tuning import GIB, floor_power_of_two
from gpucli.ground.errors import OutOfGpuMemory
from gpucli.ops.base import Chunk, flat_chunk


class Resident(NamedTuple):
    files: list[DiskFile]
    stride: int
    length: int
    segment_items: int
    segments: list[Span]

    @property
    def nbytes(self) -> int:
        return sum(segment.size for segment in self.segments)

    def span_of(self, chunk: Chunk) -> Span | None:
        """Where the chunk lies, if it can be bound in place."""
        segment, first = divmod(chunk.start, self.segment_items)
        if chunk.pitch or first + chunk.size > self.segment_items or first * self.stride % ALIGNMENT:
            return None
        return self.segments[segment].part(first * self.stride, padded(chunk.size * self.stride))


class Residency:
    def __init__(self, gpu: Recorder, budget: int) -> None:
        self.budget = budget
        self._gpu = gpu
        self._held: dict[Hashable, Resident] = {}  # Least recently used first.

    @property
    def nbytes(self) -> int:
        return sum(resident.nbytes for resident in self._held.values())

    def listing(self) -> list[Resident]:
        self.drop_changed()
        return list(reversed(self._held.values()))

    def find(self, source: Source) -> Resident | None:
        key = _key(source)
        resident = self._held.pop(key, None)
        if resident and resident.length >= source.length and all(map(freshness.is_settled, source.storage.files())):
            self._held[key] = resident
            return resident
        if resident:
            self._gpu.forget_bind_groups()
        return None

    def load(self, source: Source, upload: Callable[[list[tuple[Chunk, Span]]], None]) -> Resident | None:
        """Brings the whole source in, unless it is too large or cannot be told from a later version."""
        files, stride = source.storage.files(), source.layout.stride
        if source.storage.identity is None or not 0 < padded(source.nbytes) <= self.budget or not source.length:
            return None
        if not all(map(freshness.is_settled, files)):
            return None
        self.drop_changed()
        self.shrink_to(self.budget - padded(source.nbytes))
        step = floor_power_of_two(min(GIB, self._gpu.tuning.max_binding) // stride)
        chunks = [flat_chunk(at, min(step, source.length - at)) for at in range(0, source.length, step)]
        try:
            buffers = [self._gpu.device.buffer(padded(chunk.size * stride)) for chunk in chunks]
        except OutOfGpuMemory:
            self.budget = min(self.budget, (self.nbytes + source.nbytes) // 2)
            self.shrink_to(self.budget)
            return None
        resident = Resident(files, stride, source.length, step, [Span(buffer, 0, buffer.size) for buffer in buffers])
        upload(list(zip(chunks, resident.segments, strict=True)))
        self._held[_key(source)] = resident
        return resident

    def shrink_to(self, size: int) -> None:
        while self._held and self.nbytes > size:
            del self._held[next(iter(self._held))]
            self._gpu.forget_bind_groups()

    def drop_changed(self) -> None:
        for key, resident in list(self._held.items()):
            if not all(map(freshness.is_current, resident.files)):
                del self._held[key]
                self._gpu.forget_bind_groups()

    def release_files(self) -> None:
        """An open descriptor would keep a deleted file's disk space in use."""
        for resident in self._held.values():
            for file in resident.files:
                file.park(force=True)


def _key(source: Source) -> Hashable:
    return source.storage.identity, source.offset, source.layout.stride
