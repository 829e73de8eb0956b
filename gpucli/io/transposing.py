"""Reads an array with its axes in another order, such as a Fortran-order one in C order, in bounded memory."""

import itertools
import math
import operator
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpucli.ground.arithmetic import ceil_div
from gpucli.io.source import Source
from gpucli.io.storage.base import Derived, ScratchFile, Storage
from gpucli.io.storage.strided import Box, c_strides, extents_of, opaque, size_of
from gpucli.types.elements import Array

_TILE_BYTES = 16 << 20
_FEW_COLUMNS = 256
_FEW_ITEMS = 64


def in_c_order(stored: Source) -> Source:
    """`stored` has the logical shape, over bytes in Fortran order. A pipe or a compressed member is copied now."""
    extents = tuple(extent for extent in stored.shape if extent != 1)
    if len(extents) < 2 or not stored.length:
        return stored
    as_it_lies = stored._replace(shape=extents[::-1]).with_random_access()
    return Source(_Transposer(as_it_lies, range(len(extents))[::-1]), 0, stored.layout, stored.shape, as_it_lies)


def transposed(source: Source, order: Sequence[int]) -> Source:
    """As np.transpose. It must be readable in any order."""
    shape = tuple(source.shape[axis] for axis in order)
    return (
        Source(_Transposer(source, order), 0, source.layout, shape) if source.length else source._replace(shape=shape)
    )


class _Transposer(Derived):
    """Interleaves few columns on the fly.

    Many are transposed by tiles into a temporary file, one band of rows at a time as they are first needed.
    """

    def __init__(self, stored: Source, order: Sequence[int], rows: range | None = None) -> None:
        super().__init__(stored.storage, stored.nbytes, stored.offset, stored.shape, stored.layout.stride, *order)
        self._stored, self._order = stored, order
        self._places = np.argsort(order).tolist()  # Where each stored axis goes.
        self._shape = tuple(stored.shape[axis] for axis in order)
        self._stride = stored.layout.stride
        self._dtype = opaque(self._stride)
        self._row_length = math.prod(self._shape[1:])
        self._tile = _tile_shape(self._shape, self._places, max(1, math.isqrt(_TILE_BYTES // self._stride)))
        self._rows = range(self._shape[0]) if rows is None else rows  # Those that may be read.
        self._copy: ScratchFile | None = None
        self._bands: set[int] = set()
        self._transposing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Transposer, (self._stored, self._order, self._rows)

    def limited_to(self, start: int, stop: int) -> Storage:
        row_size = self._row_length * self._stride
        return _Transposer(self._stored, self._order, range(start // row_size, ceil_div(stop, row_size)))

    def in_any_order(self) -> Storage | None:
        return None if self._stored.offset else self._stored.storage

    def read(self, offset: int, into: memoryview) -> None:
        start, target = offset // self._stride, np.frombuffer(into, self._dtype)
        first_row, end_row = start // self._row_length, ceil_div(start + len(target), self._row_length)
        if len(target) <= _FEW_ITEMS:
            places = np.unravel_index(np.arange(start, start + len(target)), self._shape)
            stored = np.ravel_multi_index([places[axis] for axis in self._places], self._stored.shape)
            for at, place in enumerate(stored.tolist()):
                self._stored.read(place, into[at * self._stride : (at + 1) * self._stride])
        elif self._row_length <= _FEW_COLUMNS:
            rows = self._read_box((range(first_row, end_row), *map(range, self._shape[1:])))
            target[:] = rows.reshape(-1)[start - first_row * self._row_length :][: len(target)]
        else:
            with self._transposing:
                self._copy = self._copy or ScratchFile()
                for band in range(first_row // self._tile[0], (end_row - 1) // self._tile[0] + 1):
                    if band not in self._bands:
                        self._write_band(band, self._copy)
                        self._bands.add(band)
            self._copy.read(offset, into)

    def _write_band(self, band: int, copy: ScratchFile) -> None:
        cuts = [
            [range(at, min(at + step, extent)) for at in range(0, extent, step)]
            for extent, step in zip(self._shape, self._tile, strict=True)
        ]
        rows = range(max(cuts[0][band].start, self._rows.start), min(cuts[0][band].stop, self._rows.stop))
        for box in itertools.product([rows], *cuts[1:]):
            data = self._read_box(box).reshape(-1).view(np.uint8).data
            for start, part in _runs(self._shape, box, data):
                copy.write(start * self._stride, part)

    def _read_box(self, box: Box) -> Array:
        """The box's items, in a C-order array."""
        stored_box = tuple(box[axis] for axis in self._places)
        stored = np.empty(extents_of(stored_box), self._dtype)
        for start, part in _runs(self._stored.shape, stored_box, stored.reshape(-1).view(np.uint8).data):
            self._stored.read(start, part)
        ordered = np.empty(extents_of(box), self._dtype)
        # NumPy's inner loop runs along the last axis, and is slow when that is short or strides far.
        moved, last = stored.transpose(self._order), len(box[-1])
        step = 1 if last <= 8 else 64
        for at in range(0, last, step):
            ordered[..., at : at + step] = moved[..., at : at + step]
        return ordered


def _tile_shape(shape: Sequence[int], stored_axes: Sequence[int], run: int) -> list[int]:
    """A box with about `run` contiguous items in each of the two orders."""
    tile = [1] * len(shape)
    for axes in (reversed(stored_axes), reversed(range(len(shape)))):
        wanted = run
        for axis in axes:
            tile[axis] = max(tile[axis], min(shape[axis], wanted))
            wanted = ceil_div(wanted, shape[axis])
    return tile


def _runs(shape: Sequence[int], box: Box, data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Pairs each contiguous run of a box in a C-order array with its share of `data`."""
    last = len(shape) - 1
    while last and len(box[last]) == shape[last]:
        last -= 1
    strides = c_strides(shape)
    size = len(data) // size_of(box[:last])
    for number, corner in enumerate(itertools.product(*box[:last], box[last][:1])):
        yield sum(map(operator.mul, corner, strides)), data[number * size : (number + 1) * size]
