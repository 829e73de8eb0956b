"""An array to read: a storage, an element type and a shape."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.files.storage import COPY_BLOCK, Derived, Extent, Joined, ScratchFile, Storage
from gpucli.ground.errors import BadInput
from gpucli.values.layout import Layout, checked_names
from gpucli.values.types import Array, DType


class Source(NamedTuple):
    """Items are numbered in C order, however the file holds them."""

    storage: Storage
    offset: int
    layout: Layout
    shape: tuple[int, ...]
    # A Fortran-order array as it lies in the file, for work that does not mind the order.
    transposed: "Source | None" = None
    uncut_length: int | None = None  # Before `first` shortened it.

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.layout.stride

    @property
    def in_any_order(self) -> "Source":
        return self.transposed or self

    def read(self, start: int, into: memoryview) -> None:
        self.storage.read(self.offset + start * self.layout.stride, into)

    def read_runs(self, runs: Iterable[tuple[int, int]], into: memoryview) -> None:
        """Reads each (start, length), end to end."""
        for start, length in runs:
            self.read(start, into[: length * self.layout.stride])
            into = into[length * self.layout.stride :]

    def items(self, start: int, count: int) -> Array:
        data = np.empty(count * self.layout.stride, np.uint8)
        self.read(start, data.data)
        return data.view(self.layout.stored)

    def blocks(self, size: int = COPY_BLOCK) -> Iterator[tuple[int, Array]]:
        """The items in pieces of about `size` bytes, each with its first position."""
        step = max(1, size // self.layout.stride)
        for start in range(0, self.length, step):
            yield start, self.items(start, min(step, self.length - start))

    def first(self, count: int) -> "Source":
        return self._replace(shape=(min(count, self.length),), transposed=None, uncut_length=self.length)

    def with_random_access(self) -> "Source":
        """This array, copied to a temporary file if it can only be read in order."""
        if not self.storage.sequential:
            return self
        copy = ScratchFile()
        for _, items in self.blocks():
            copy.write(copy.size, items.view(np.uint8).data)
        return self._replace(storage=copy, offset=0)

    def rereadable(self) -> "Source":
        return self.with_random_access() if self.storage.once else self

    def with_columns(self, names: Sequence[str]) -> "Source":
        """The last axis as the fields of records."""
        names = checked_names(list(names), "--columns takes names, as in key,value")
        if self.layout.is_record:
            raise BadInput(f"--columns needs plain items, but these have fields: {self.layout.field_names}")
        if self.shape[-1:] != (len(names),):
            raise BadInput(f"--columns gives {len(names)} names for the last axis of shape {self.shape}")
        column = self.layout.fields[0].numeric()
        layout = Layout.packed([column._replace(name=name) for name in names])
        return Source(self.storage, self.offset, layout, self.shape[:-1])

    def converted(self, layout: Layout) -> "Source":
        """The same values in another byte order or packing."""
        if layout.stored == self.layout.stored:
            return self
        return Source(_Converted(self, layout.stored), 0, layout, self.shape)


class _Converted(Derived):
    def __init__(self, source: Source, dtype: DType) -> None:
        recipe = source.offset, source.layout.stored, dtype
        super().__init__(source.storage, source.length * dtype.itemsize, *recipe)
        self.sequential, self.once = source.storage.sequential, source.storage.once
        self._source, self._dtype = source, dtype

    def read(self, offset: int, into: memoryview) -> None:
        target = np.frombuffer(into, self._dtype)
        target[:] = self._source.items(offset // self._dtype.itemsize, len(target))


def concatenate(sources: Sequence[tuple[str, Source]]) -> Source:
    """The named sources as one flat array."""
    first_name, layout = sources[0][0], sources[0][1].layout
    extents = []
    for name, source in sources:
        if _kind(source.layout) != _kind(layout):
            raise BadInput(
                f"--concat needs one element type, but {first_name} is {layout.name} and {name} is {source.layout.name}"
            )
        source = source.converted(layout)
        extents.append(Extent(source.storage, source.offset, source.nbytes))
    return Source(Joined(extents), 0, layout, (sum(source.length for _, source in sources),))


def _kind(layout: Layout) -> list[tuple[str, str, int]]:
    return [(field.name, field.type, field.size) for field in layout.fields]
