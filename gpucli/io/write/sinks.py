"""Places that an array result goes. Items are written by position, from any thread."""

import io
import math
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.io.slicing import Locator
from gpucli.io.source import Source
from gpucli.io.storage.base import InMemory, ScratchFile, Storage
from gpucli.io.write.mapped import MappedScratchFile
from gpucli.types.elements import Array, DType
from gpucli.types.layout import Layout

MOST_HELD = 256 << 10  # Bytes of a ScratchSink, in memory.
_moving_an_end = threading.Lock()


class ArraySpec(NamedTuple):
    dtype: DType
    shape: tuple[int, ...] | None  # None: flat, and as long as what is written.
    scattered: bool = False  # Positions may not come in rising order.
    narrow: Layout | None = None  # If the items are bf16 or fp8, which `dtype` has as f32, and are to stay so.

    @staticmethod
    def of(layout: Layout, shape: tuple[int, ...] | None, scattered: bool = False) -> "ArraySpec":
        return ArraySpec(layout.dtype, shape, scattered, layout.narrow)

    @staticmethod
    def of_records(fields: Mapping[str, Layout], shape: tuple[int, ...] | None) -> "ArraySpec":
        dtype = np.dtype([(name, layout.dtype) for name, layout in fields.items()])
        members = zip(Layout.of(dtype).fields, fields.values(), strict=True)
        stored = [field if own.is_record else own.fields[0]._replace(name=field.name) for field, own in members]
        return ArraySpec(dtype, shape, narrow=Layout.packed(stored).narrow)

    def records(self, columns: Sequence[Array]) -> Array:
        """Of its type, from an array for each field."""
        records = np.empty(len(columns[0]), self.dtype)
        for name, column in zip(self.dtype.names or (), columns, strict=True):
            records[name] = column
        return records

    @property
    def stored(self) -> DType:
        """The type of its bytes in a file."""
        return self.narrow.stored if self.narrow else self.dtype


class Sink:
    """Discards what it is given. Subclasses keep it."""

    ordered = False  # Needs one write at a time, by rising position.
    is_awaited = False  # What a phase delivers to it must have arrived by the end of that round.
    ends: int | None = 0  # The most items that it wants from each end. None when it wants those between too.

    def __init__(self, spec: ArraySpec) -> None:
        self.spec = spec
        self.end = 0  # One past the highest position that has been offered.

    def wanted(self, position: int, count: int) -> list[range]:
        """Which of these positions are worth fetching. Every range must be offered here first."""
        with _moving_an_end:
            self.end = max(self.end, position + count)
        return [part for part in self._wanted(range(position, position + count)) if part]

    def write(self, position: int, items: Array) -> None:
        for part in self.wanted(position, len(items)):
            self.store(part.start, items[part.start - position : part.stop - position])

    def copy(self, position: int, items: Array, layout: Layout) -> None:
        """As `write`, for items as they are stored. Narrow ones that stay so keep every bit."""
        self.write(position, items if layout == self.spec.narrow else layout.decode(items))

    def store(self, position: int, items: Array) -> None:
        """Takes items that `wanted` asked for. Their memory is reused once this returns."""

    def has_use_for(self, length: int) -> bool:
        """Whether anything that it keeps of an array this long will be shown or written."""
        return self.ends != 0

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.end,) if self.spec.shape is None else self.spec.shape

    def _wanted(self, positions: range) -> list[range]:
        return []


class WholeSink(Sink):
    """Keeps every item, by passing its bytes and their offset to a function."""

    ends = None

    def __init__(self, spec: ArraySpec, write: Callable[[int, memoryview], None], ordered: bool = False) -> None:
        super().__init__(spec)
        self._write = write
        self.ordered = ordered

    def store(self, position: int, items: Array) -> None:
        dtype = self.spec.stored
        if self.spec.narrow and items.dtype != dtype:
            items = self.spec.narrow.encode(items)
        if dtype.names is not None and items.dtype == dtype:
            items, dtype = items.view(f"V{dtype.itemsize}"), np.dtype(f"V{dtype.itemsize}")  # Padding too.
        self._write(position * dtype.itemsize, np.ascontiguousarray(items, dtype).view(np.uint8).data)

    def _wanted(self, positions: range) -> list[range]:
        return [positions]


class _Spool:
    """Bytes in memory while they are few, and from then on in a temporary file."""

    def __init__(self) -> None:
        self._file: ScratchFile | None = None
        self._held = io.BytesIO()
        self._holding = threading.Lock()

    def write(self, offset: int, data: memoryview) -> None:
        with self._holding:
            if not self._file and offset + len(data) <= MOST_HELD:
                self._held.seek(offset)
                self._held.write(data)
                return
            if not self._file:
                self._file = MappedScratchFile()
                if held := self._held.getvalue():
                    self._file.write(0, memoryview(held))
                self._held.close()
        self._file.write(offset, data)

    def storage(self) -> Storage:
        return self._file or InMemory(self._held.getvalue())


class ScratchSink(WholeSink):
    """Keeps an array to be read again. Most are small or stay empty, and those get no file."""

    def __init__(self, spec: ArraySpec) -> None:
        self._spool = _Spool()
        super().__init__(spec, self._spool.write)

    def source(self) -> Source:
        return Source(self._spool.storage(), 0, self.spec.narrow or Layout.of(self.spec.dtype), self.shape)


class ShiftedSink(Sink):
    """The part of another sink from some position on."""

    def __init__(self, whole: Sink, first: int) -> None:
        super().__init__(whole.spec)
        self.ordered, self._whole, self._first = whole.ordered, whole, first

    def store(self, position: int, items: Array) -> None:
        self._whole.store(self._first + position, items)

    def _wanted(self, positions: range) -> list[range]:
        parts = self._whole.wanted(self._first + positions.start, len(positions))
        return [range(part.start - self._first, part.stop - self._first) for part in parts]


class LocatedSink(ShiftedSink):
    """Takes positions, and passes on where those lie in the file."""

    def __init__(self, whole: Sink, locator: Locator) -> None:
        super().__init__(whole, 0)
        self._locator = locator

    def store(self, position: int, items: Array) -> None:
        super().store(position, self._locator(items))


class Excerpt(NamedTuple):
    """The first `head` items of an array, and the last `tail`."""

    spec: ArraySpec
    head: int = 0
    tail: int = 0

    def sink(self) -> "ExcerptSink":
        return ExcerptSink(self)


class ExcerptSink(Sink):
    """Keeps an excerpt in memory, so that the rest need not leave the GPU."""

    def __init__(self, excerpt: Excerpt) -> None:
        super().__init__(excerpt.spec)
        self.excerpt = excerpt
        # A head that is longer than the tail is there to hold the whole array.
        self.ends = excerpt.tail if excerpt.head <= excerpt.tail else None
        self._length = None if excerpt.spec.shape is None else math.prod(excerpt.spec.shape)
        self._pieces: dict[int, Array] = {}  # By their first position.
        self._last: dict[int, Array] = {}  # Single items. Until the length is known, any chunk's last may be the tail.
        self._keeping = threading.Lock()

    def store(self, position: int, items: Array) -> None:
        items = items.astype(self.spec.dtype)
        with self._keeping:
            if position < self.excerpt.head or self._length is not None:
                self._pieces[position] = items
                return
            self._last |= enumerate(items[:, None], position)
            for passed in sorted(self._last)[: -self.excerpt.tail]:
                del self._last[passed]

    def has_use_for(self, length: int) -> bool:
        return bool(self.excerpt.tail) or length <= self.excerpt.head

    def pieces(self) -> list[tuple[int, Array]]:
        return [*self._pieces.items(), *sorted(self._last.items())]

    def items(self, positions: range) -> Array:
        """Positions that lie within the excerpt."""
        only = self._pieces.get(positions.start) if len(self._pieces) + len(self._last) == 1 else None
        if only is not None and len(only) == len(positions):  # A small array, written at once.
            return only
        found = np.zeros(len(positions), self.spec.dtype)
        for start, piece in self.pieces():
            first, stop = max(start, positions.start), min(start + len(piece), positions.stop)
            if first < stop:
                found[first - positions.start : stop - positions.start] = piece[first - start : stop - start]
        return found

    def _wanted(self, positions: range) -> list[range]:
        _, head, tail = self.excerpt
        end = positions.stop if self._length is None else self._length
        return [
            range(positions.start, min(positions.stop, head)),
            range(max(positions.start, head, end - tail), positions.stop),
        ]


class RoundSink(ExcerptSink):
    """Keeps all in memory. It is for a phase that needs its own deliveries."""

    is_awaited = True

    def __init__(self, dtype: DType) -> None:
        super().__init__(Excerpt(ArraySpec(dtype, None), head=sys.maxsize))
