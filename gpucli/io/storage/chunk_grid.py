"""Reads an array that is stored as a grid of chunks, as in HDF5 and Zarr, in bounded memory."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from gpucli.ground.arithmetic import ceil_div
from gpucli.io.storage.base import DiskFile, ScratchFile, Storage
from gpucli.io.storage.block_cache import MOST_CACHED, BlockCache, Share
from gpucli.io.storage.strided import (
    Box,
    Place,
    box_at,
    boxes_filling,
    c_strides,
    extents_of,
    opaque,
    overlap,
    places_in,
    read_box,
    size_of,
    within,
)
from gpucli.types.elements import Array, DType

_BLOCK_SIZE = 4 << 20
_MOST_CHUNKS = 1024  # In a block. A library takes several KB for each chunk of a read, however small it is.
_WIDEST_BAND = MOST_CACHED // 2  # Lanes may be at work on two at once.


class ChunkedArray(ABC):
    """What a format must give. It is pickled for a cluster's workers."""

    shape: tuple[int, ...]  # With at least one axis.
    dtype: DType
    block: tuple[int, ...]  # The shape to decode at a time: one chunk, or several.

    @abstractmethod
    def decode(self, box: Box) -> Array:
        """The box lies within one block. Many threads call this at once."""

    @abstractmethod
    def unwritten(self) -> int:
        """How many items lie in chunks that the store does not have, and so hold its fill value."""

    @property
    def identity(self) -> Hashable | None:
        """This and the next two are as for a Storage."""
        return None

    def files(self) -> list[DiskFile]:
        return []

    def finish_checksum(self) -> None:  # noqa: B027 (most have none)
        pass


def items_in_chunk(corner: Iterable[int], shape: tuple[int, ...], chunk: tuple[int, ...]) -> int:
    """Of the one that starts there. At an edge it is cut short."""
    return math.prod(max(0, min(side, extent - at)) for at, extent, side in zip(corner, shape, chunk, strict=True))


def block_of_chunks(shape: tuple[int, ...], chunk: tuple[int, ...] | None, item_size: int) -> tuple[int, ...]:
    """Enough neighbours to be worth a call into a library. `chunk` is None for an array that is stored in one piece."""
    block = [max(1, min(side, extent)) for side, extent in zip(chunk or (1,) * len(shape), shape, strict=True)]
    size = min(_BLOCK_SIZE, _MOST_CHUNKS * math.prod(block) * item_size) if chunk else _BLOCK_SIZE
    for axis in reversed(range(len(shape))):
        times = max(1, size // (math.prod(block) * item_size))
        block[axis] = max(1, min(shape[axis], block[axis] * times))
    return tuple(block)


class _OfBlocks(Storage):
    is_decoded = True
    size: int

    def __init__(self, array: ChunkedArray, picks: Box | None = None, rows: range | None = None) -> None:
        """It has the items at the `picks`, which may have steps. Only its `rows` will be read, so no more is kept."""
        self._picks = picks or tuple(map(range, array.shape))
        self._array, self._dtype, self._shape = array, opaque(array.dtype.itemsize), extents_of(self._picks)
        self.size = size_of(self._picks) * array.dtype.itemsize
        self._bounds = (range(self._shape[0]) if rows is None else rows, *map(range, self._shape[1:]))
        self._cache: BlockCache[Place] = BlockCache()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._array, self._picks, self._bounds[0])

    @property
    def identity(self) -> Hashable | None:
        return None if self._array.identity is None else (self._array.identity, type(self).__name__, self._picks)

    def files(self) -> list[DiskFile]:
        return self._array.files()

    def finish_checksum(self, from_scratch: bool = False) -> None:
        self._array.finish_checksum()

    def _box_at(self, place: Place) -> Box:
        """Where its items of that block lie in it."""
        sides = zip(box_at(place, self._array.block), self._picks, strict=True)
        box = (
            range(*(ceil_div(end - pick.start, pick.step) for end in (side.start, side.stop))) for side, pick in sides
        )
        return overlap(tuple(box), self._bounds)

    def _in_array(self, box: Box) -> Box:
        return tuple(pick[side.start : side.stop : side.step] for side, pick in zip(box, self._picks, strict=True))

    def _decoded(self, place: Place) -> Array:
        wanted = self._in_array(self._box_at(place))
        items = self._array.decode(tuple(range(side[0], side[-1] + 1) for side in wanted))
        return np.ascontiguousarray(items[tuple(slice(None, None, side.step) for side in wanted)]).view(self._dtype)


class InCOrder(_OfBlocks):
    """Reading in order crosses a *band* of blocks again and again. One too large to cache goes to a temporary file."""

    def __init__(self, array: ChunkedArray, picks: Box | None = None, rows: range | None = None) -> None:
        super().__init__(array, picks, rows)
        sides = zip(array.block, self._picks, self._bounds, strict=True)
        block = [min(ceil_div(side, pick.step), len(bound)) for side, pick, bound in sides]
        axis = next((axis for axis, side in enumerate(block) if side > 1), len(block) - 1)
        band = block[axis] * math.prod(self._shape[axis + 1 :])
        self._spills = band > math.prod(block) and band * self._dtype.itemsize > _WIDEST_BAND
        self._scratch: ScratchFile | None = None
        self._spilled: dict[Place, int] = {}  # Where each lies in that file.
        self._spill_size = 0
        self._spilling = threading.Lock()

    def limited_to(self, start: int, stop: int) -> Storage:
        row_size = max(1, math.prod(self._shape[1:]) * self._dtype.itemsize)
        return InCOrder(self._array, self._picks, range(start // row_size, ceil_div(stop, row_size)))

    def sliced(self, shape: tuple[int, ...], box: Box) -> Storage | None:
        """So that no block is decoded for the gaps."""
        return InCOrder(self._array, self._in_array(box)) if shape == self._shape else None

    def in_any_order(self) -> Storage | None:
        return _InBlockOrder(self._array) if self._array.block[1:] != self._array.shape[1:] else None

    def read(self, offset: int, into: memoryview) -> None:
        target = np.frombuffer(into, self._dtype)
        for box, part in boxes_filling(target, offset // self._dtype.itemsize, self._shape):
            # `into` may be GPU memory, where scattered writes are slow.
            gathered = part if self._array.block[1:] == self._array.shape[1:] else np.empty_like(part)
            (self._gather_spilled if self._spills else self._gather)(box, gathered)
            if gathered is not part:
                part[...] = gathered

    def _gather(self, box: Box, target: Array) -> None:
        wholes = {place: self._box_at(place) for place in places_in(self._in_array(box), self._array.block)}
        parts = {place: overlap(whole, box) for place, whole in wholes.items()}
        shares = [(place, Share(size_of(parts[place]), size_of(whole))) for place, whole in wholes.items()]
        for place, block in self._cache.take(shares, self._decoded):
            target[within(parts[place], box)] = block[within(parts[place], wholes[place])]

    def _gather_spilled(self, box: Box, target: Array) -> None:
        # The cache holds no items here. It only has each block spilled once, by whichever thread comes first.
        never_used_up = Share(taken=0, whole=1)
        shares = ((place, never_used_up) for place in places_in(self._in_array(box), self._array.block))
        for place, _ in self._cache.take(shares, self._spill):
            whole = self._box_at(place)
            part = overlap(whole, box)
            inside = tuple(range(side.start, side.stop) for side in within(part, whole))
            assert self._scratch
            read_box(
                self._scratch, self._spilled[place], c_strides(extents_of(whole)), inside, target[within(part, box)]
            )

    def _spill(self, place: Place) -> Array:
        block = self._decoded(place)
        with self._spilling:
            self._scratch = self._scratch or ScratchFile()
            self._spilled[place], self._spill_size = self._spill_size, self._spill_size + block.nbytes
        self._scratch.write(self._spilled[place], block.reshape(-1).view(np.uint8).data)
        return np.empty(0)


class _InBlockOrder(_OfBlocks):
    """Whole blocks, one after another."""

    def read(self, offset: int, into: memoryview) -> None:
        target, position = np.frombuffer(into, self._dtype), offset // self._dtype.itemsize
        moves: dict[Place, tuple[int, Array]] = {}  # The items to skip in each block, and where the next ones go.
        shares = []
        while len(target):
            place, skipped, size = self._locate(position)
            count = min(len(target), size - skipped)
            moves[place] = skipped, target[:count]
            shares.append((place, Share(count, size)))
            position, target = position + count, target[count:]
        for place, block in self._cache.take(shares, self._decoded):
            skipped, part = moves[place]
            part[:] = block.reshape(-1)[skipped : skipped + len(part)]

    def _locate(self, position: int) -> tuple[Place, int, int]:
        """The block that has this item, how many of its items come before, and how many it has."""
        shape, place, size = self._array.shape, [], 1
        for axis, side in enumerate(self._array.block):
            at, position = divmod(position, size * side * math.prod(shape[axis + 1 :]))
            place.append(at)
            size *= min(side, shape[axis] - at * side)
        return tuple(place), position, size
