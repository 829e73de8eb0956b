"""Places that an array result goes. Items are written by position, from any thread."""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpucli.files.source import Source
from gpucli.files.storage import ScratchFile
from gpucli.layout import Array, DType, Layout
from gpucli.results import Preview

PREVIEW_ITEMS = 4


class ArraySpec(NamedTuple):
    dtype: DType
    shape: tuple[int, ...] | None  # None: flat, and as long as what is written.
    scattered: bool = False  # Positions may not come in rising order.


class Sink:
    """Discards what it is given. Subclasses keep it."""

    ordered = False  # Needs one write at a time, by rising position.

    def __init__(self, spec: ArraySpec) -> None:
        self.spec = spec
        self.end = 0

    def wanted(self, position: int, count: int) -> list[range]:
        """Which of these positions are worth fetching. Every range must be offered here first."""
        self.end = max(self.end, position + count)
        return [part for part in self._wanted(range(position, position + count)) if part]

    def write(self, position: int, items: Array) -> None:
        for part in self.wanted(position, len(items)):
            self.store(part.start, items[part.start - position : part.stop - position])

    def store(self, position: int, items: Array) -> None:
        """Takes items that `wanted` asked for. Their memory is reused once this returns."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.end,) if self.spec.shape is None else self.spec.shape

    def _wanted(self, positions: range) -> list[range]:
        return []


class WholeSink(Sink):
    def __init__(self, spec: ArraySpec, write: Callable[[int, memoryview], None], ordered: bool = False) -> None:
        super().__init__(spec)
        self._write = write
        self.ordered = ordered

    def store(self, position: int, items: Array) -> None:
        dtype = self.spec.dtype
        if dtype.names is not None and items.dtype == dtype:
            items, dtype = items.view(f"V{dtype.itemsize}"), np.dtype(f"V{dtype.itemsize}")  # Padding too.
        self._write(position * dtype.itemsize, np.ascontiguousarray(items, dtype).view(np.uint8).data)

    def _wanted(self, positions: range) -> list[range]:
        return [positions]


class ScratchSink(WholeSink):
    def __init__(self, spec: ArraySpec) -> None:
        self.file = ScratchFile()
        super().__init__(spec, self.file.write)

    def source(self) -> Source:
        return Source(self.file, 0, Layout.of(self.spec.dtype), self.shape)


class PreviewSink(Sink):
    """Keeps the first and last few items, so that the rest need not leave the GPU."""

    def __init__(self, spec: ArraySpec) -> None:
        super().__init__(spec)
        self._items: dict[int, Array] = {}
        self._keeping = threading.Lock()

    def store(self, position: int, items: Array) -> None:
        with self._keeping:
            self._items |= enumerate(items.astype(self.spec.dtype)[:, None], position)
            for middle in sorted(self._items)[PREVIEW_ITEMS:-PREVIEW_ITEMS]:
                del self._items[middle]

    def kept(self) -> list[tuple[int, Array]]:
        return sorted(self._items.items())

    def preview(self) -> Preview:
        items = np.concatenate([np.empty(0, self.spec.dtype), *(item for _, item in self.kept())])
        return Preview(self.shape, items[:PREVIEW_ITEMS], items[PREVIEW_ITEMS:])

    def _wanted(self, positions: range) -> list[range]:
        end = positions.stop if self.spec.shape is None else math.prod(self.spec.shape)
        head = range(positions.start, min(positions.stop, PREVIEW_ITEMS))
        return [head, range(max(positions.start, PREVIEW_ITEMS, end - PREVIEW_ITEMS), positions.stop)]


class Output:
    """Where a job's array result goes. This one discards it."""

    sink: Sink | None = None
    keeps_everything = False

    def __init__(self, is_picture: bool = False) -> None:
        self.is_picture = is_picture

    def open(self, spec: ArraySpec) -> Sink:
        """Opening again, as a retry does, starts the array afresh."""
        self.sink = self._make_sink(spec)
        return self.sink

    @property
    def can_restart(self) -> bool:
        return True

    def preview(self) -> Preview | None:
        return self.sink.preview() if isinstance(self.sink, PreviewSink) else None

    def commit(self) -> None:
        pass

    def close(self) -> None:
        """Removes whatever was not committed."""

    def _make_sink(self, spec: ArraySpec) -> Sink:
        return Sink(spec)


class PreviewOutput(Output):
    def _make_sink(self, spec: ArraySpec) -> Sink:
        return PreviewSink(spec)


class ScratchOutput(Output):
    keeps_everything = True

    def _make_sink(self, spec: ArraySpec) -> Sink:
        return ScratchSink(spec)
