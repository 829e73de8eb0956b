"""Keeps recently used arrays in GPU memory, for the server and for a profile's repeats."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from gpucli.gpu.memory import ALIGNMENT, Span, padded
from gpucli.gpu.submitter import Submitter
from gpucli.gpu.tuning import GIB, Tuning
from gpucli.ground.arithmetic import floor_power_of_two
from gpucli.ground.errors import OutOfGpuMemory
from gpucli.io.source import Source
from gpucli.io.storage.base import DiskFile
from gpucli.plan.chunks import Chunk, flat_chunk
from gpucli.runtime import freshness
from gpucli.runtime.freshness import FileVersion


class Slab:
    """Memory that is evicted as a whole: a large array's, or that of small ones which arrived together."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.keys: set[Hashable] = set()


class Resident(NamedTuple):
    """It holds no file open, so that neither descriptors nor a deleted file's disk space stay in use."""

    files: tuple[FileVersion, ...]
    stride: int
    length: int
    block_items: int
    blocks: list[Span]  # Each can be bound whole.
    slab: Slab

    def span_of(self, chunk: Chunk) -> Span | None:
        """Where the chunk lies, if it can be bound in place."""
        block, first = divmod(chunk.start, self.block_items)
        if chunk.pitch or first + chunk.size > self.block_items or first * self.stride % ALIGNMENT:
            return None
        return self.blocks[block].part(first * self.stride, padded(chunk.size * self.stride))


class Residency:
    """Arrays are known by their file's version, so one is never found after that has changed.

    A caller with many arrays of one file may pass an `is_settled` that remembers its answers.
    """

    def __init__(self, submitter: Submitter, budget: int) -> None:
        self.budget = budget
        self.nbytes = 0
        self._submitter = submitter
        self._arrays: dict[Hashable, Resident] = {}
        self._slabs: dict[Slab, None] = {}  # Least recently used first.

    def residents(self) -> list[Resident]:
        """Most recently used first."""
        self.drop_changed()
        return [self._arrays[key] for slab in reversed(self._slabs) for key in slab.keys]

    def find(self, source: Source, is_settled: Callable[[DiskFile], bool] = freshness.is_settled) -> Resident | None:
        key = _key(source)
        resident = self._arrays.get(key)
        if resident is None:
            return None
        if resident.length < source.length or not all(map(is_settled, source.storage.files())):
            self._drop(key)
            return None
        self._slabs[resident.slab] = self._slabs.pop(resident.slab)
        return resident

    def may_keep(self, source: Source, is_settled: Callable[[DiskFile], bool] = freshness.is_settled) -> bool:
        """Whether it fits, and can be told from a later version. Ask before reading it."""
        if not source.length or source.storage.identity is None or padded(source.nbytes) > self.budget:
            return False
        return all(map(is_settled, source.storage.files()))

    def load(
        self, source: Source, tuning: Tuning, upload: Callable[[list[tuple[Chunk, Span]]], None]
    ) -> Resident | None:
        """Brings a whole source in, if it may be kept."""
        if not self.may_keep(source):
            return None
        self.drop_changed()
        stride = source.layout.stride
        step = floor_power_of_two(min(GIB, tuning.max_binding) // stride)
        chunks = [flat_chunk(at, min(step, source.length - at)) for at in range(0, source.length, step)]
        blocks = self.allocate([chunk.size * stride for chunk in chunks])
        if not blocks:
            return None
        upload(list(zip(chunks, blocks, strict=True)))
        return self.keep(source, blocks, step, Slab(sum(block.size for block in blocks)))

    def allocate(self, sizes: Sequence[int]) -> list[Span]:
        """Buffers within the budget, at the cost of older arrays. There are none if the GPU cannot hold them."""
        spans = [Span.fresh(size) for size in sizes]
        size = sum(span.size for span in spans)
        if size > self.budget:
            return []
        self.shrink_to(self.budget - size)
        try:
            for span in spans:
                span.place.on(self._submitter.device)
        except OutOfGpuMemory:
            self.budget = min(self.budget, (self.nbytes + size) // 2)
            self.shrink_to(self.budget)
            return []
        return spans

    def keep(self, source: Source, blocks: list[Span], block_items: int, slab: Slab) -> Resident:
        """Records that allocated memory now holds the source."""
        key, files = _key(source), tuple(FileVersion(file.path, file.fingerprint) for file in source.storage.files())
        if key in self._arrays:
            self._drop(key)
        if slab not in self._slabs:
            self._slabs[slab] = None
            self.nbytes += slab.nbytes
        slab.keys.add(key)
        self._arrays[key] = Resident(files, source.layout.stride, source.length, block_items, blocks, slab)
        return self._arrays[key]

    def shrink_to(self, size: int) -> None:
        while self.nbytes > size:
            for key in list(next(iter(self._slabs)).keys):
                self._drop(key)

    def drop_changed(self) -> None:
        versions = {version for resident in self._arrays.values() for version in resident.files}
        if changed := {version for version in versions if not version.is_current()}:
            for key in [key for key, resident in self._arrays.items() if not changed.isdisjoint(resident.files)]:
                self._drop(key)

    def _drop(self, key: Hashable) -> None:
        slab = self._arrays.pop(key).slab
        slab.keys.remove(key)
        if not slab.keys:
            del self._slabs[slab]
            self.nbytes -= slab.nbytes
            self._submitter.forget_bind_groups()


def _key(source: Source) -> Hashable:
    return source.storage.identity, source.offset, source.layout.stride
