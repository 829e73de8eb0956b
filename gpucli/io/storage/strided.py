"""Boxes within an N-dimensional array, and reading one from items that lie at any strides."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from gpucli.ground.arithmetic import contiguous_box
from gpucli.io.storage.base import COPY_BLOCK, Derived, Storage
from gpucli.types.elements import Array, DType

Box = tuple[range, ...]  # The positions along each axis.
Place = tuple[int, ...]  # Of a block, in a grid of them.

COST_OF_A_READ = 64 << 10  # In bytes that could be read meanwhile.


def opaque(size: int) -> DType:
    """A type in which to copy items of this size. Integers copy much faster than raw bytes."""
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


def extents_of(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def within(part: Box, whole: Box) -> tuple[slice, ...]:
    """Indexes the part, in an array that holds the whole."""
    return tuple(slice(ours.start - side.start, ours.stop - side.start) for ours, side in zip(part, whole, strict=True))


def as_slices(box: Box) -> tuple[slice, ...]:
    """Indexes it, in the whole array."""
    return tuple(slice(side.start, side.stop) for side in box)


def overlap(a: Box, b: Box) -> Box:
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def size_of(box: Box) -> int:
    """In items."""
    return math.prod(extents_of(box))


def box_at(place: Place, block: Sequence[int]) -> Box:
    return tuple(range(at * side, (at + 1) * side) for at, side in zip(place, block, strict=True))


def places_in(box: Box, block: Sequence[int]) -> Iterator[Place]:
    """Those of the blocks that it touches."""
    return itertools.product(*map(_blocks_along, box, block))


def _blocks_along(side: range, block: int) -> Sequence[int]:
    if side.step > block or not side:
        return [position // block for position in side]
    return range(side[0] // block, side[-1] // block + 1)


def c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """In items."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def boxes_filling(target: Array, start: int, shape: tuple[int, ...]) -> Iterator[tuple[Box, Array]]:
    """The target is to get the items from `start` of a C-order array. Gives boxes of that, each with its part."""
    while len(target):
        extents = contiguous_box(shape, start, len(target))
        corner = [start // stride % extent for stride, extent in zip(c_strides(shape), shape, strict=True)]
        size = math.prod(extents)
        box = tuple(range(at, at + extent) for at, extent in zip(corner, extents, strict=True))
        yield box, target[:size].reshape(extents)
        start, target = start + size, target[size:]


def read_box(storage: Storage, offset: int, strides: Sequence[int], box: Box, target: Array) -> None:
    """The array starts at that byte, and its strides count items. Gaps are read too, where that saves calls."""
    size = target.itemsize
    reaches = [(len(side) - 1) * stride for side, stride in zip(box, strides, strict=True)]
    span = (sum(reaches) + 1) * size
    if span <= min(4 * target.nbytes + COST_OF_A_READ, 4 * COPY_BLOCK) or span == size:
        first = sum(side.start * stride for side, stride in zip(box, strides, strict=True))
        data = np.empty(span, np.uint8)
        storage.read(offset + first * size, data.data)
        steps = [stride * size if reach else 0 for stride, reach in zip(strides, reaches, strict=True)]
        target[...] = np.ndarray(target.shape, target.dtype, data, strides=steps)
        return
    axis = max(range(len(box)), key=lambda axis: (reaches[axis] > 0, strides[axis]))
    for half in (box[axis][: len(box[axis]) // 2], box[axis][len(box[axis]) // 2 :]):
        part = (*box[:axis], half, *box[axis + 1 :])
        read_box(storage, offset, strides, part, target[within(part, box)])


class Strided(Derived):
    """In C order, the items of an array that lies at any strides, as a view of another array does.

    A stride of 0 repeats them.
    """

    is_decoded = True

    def __init__(
        self, origin: Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], item_size: int
    ) -> None:
        """The offset counts bytes, and the strides items. A slice reads `origin` in order, and other views do not."""
        super().__init__(origin, math.prod(shape) * item_size, offset, shape, strides, item_size)
        self.offset, self.shape, self.strides, self.item_size = offset, shape, strides, item_size
        self.sequential, self.once, self.refuses_nulls = origin.sequential, origin.once, origin.refuses_nulls

    def read(self, offset: int, into: memoryview) -> None:
        target = np.frombuffer(into, opaque(self.item_size))
        for box, part in boxes_filling(target, offset // self.item_size, self.shape):
            read_box(self.origin, self.offset, self.strides, box, part)
