"""Slices, broadcasts and transposes of a source and the columns beside it. None of them reads anything yet."""

import bisect
import itertools
import math
from collections.abc import Sequence

import numpy as np

from gpucli.io.slicing import Slicing, View
from gpucli.io.source import Source
from gpucli.io.storage.base import Storage
from gpucli.io.storage.strided import Strided, c_strides, opaque
from gpucli.types.layout import Layout

_MOST_CROSSED = 16 << 20  # Bytes. A view that reads more than this again and again is transposed instead.


def sliced(source: Source, slicing: Slicing | None) -> Source:
    if slicing is None or (view := slicing.of(source.shape)).shape == source.shape:
        return source
    return viewed(source, view)


def viewed(source: Source, view: View) -> Source:
    """The source must have the view's `extents` as its shape."""
    own, further = _viewed_column(source, view), tuple((name, viewed(each, view)) for name, each in source.further)
    first_position = 0 if view.has_gaps else view.locator().first
    return own._replace(further=further, first_position=first_position, view=view, field=source.field, transposed=None)


def _viewed_column(source: Source, view: View) -> Source:
    box, locator = view.box, view.locator()
    if not view.has_gaps and not _is_strided(source):
        return source._replace(further=()).part(locator.first, view.shape)
    if source.transposed:  # Slicing it as it lies reads long runs, where slicing it in C order would read short ones.
        from gpucli.io.transposing import in_c_order

        stored = Source(source.transposed.storage, source.transposed.offset, source.layout, source.shape[::-1])
        return in_c_order(_viewed_column(stored, View(stored.shape, view.picks[::-1]))._replace(shape=view.shape))
    if not source.offset and (storage := source.storage.sliced(source.shape, box)):
        return Source(storage, 0, source.layout, view.shape)
    origin, strides = _strides_of(source)
    first = sum(side.start * stride for side, stride in zip(box, strides, strict=True))
    return _at_strides(origin, first, view.shape, [box[axis].step * strides[axis] for axis in view.axes])


def can_broadcast(own: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """As in NumPy, if that would not make more items than the shape has."""
    return all(a in (1, b) for a, b in itertools.zip_longest(own[::-1], shape[::-1], fillvalue=1))


def broadcast(source: Source, shape: tuple[int, ...]) -> Source:
    """As np.broadcast_to. The source must be readable in any order."""
    extents = ((1,) * len(shape) + source.shape)[len(source.shape) :]
    strides = [0 if extent == 1 else stride for extent, stride in zip(extents, c_strides(extents), strict=True)]
    return _at_strides(source, 0, shape, strides)


def without_repeats(source: Source) -> tuple[Source, Strided] | None:
    """For a source that is broadcast: each of its items once, in C order, and the storage that repeats them."""
    storage = source.storage
    if not isinstance(storage, Strided) or storage.item_size != source.layout.stride:
        return None
    shape = tuple(extent if stride else 1 for extent, stride in zip(storage.shape, storage.strides, strict=True))
    if math.prod(shape) == math.prod(storage.shape):
        return None
    return _at_strides(Source(storage.origin, storage.offset, source.layout, ()), 0, shape, storage.strides), storage


def permuted(source: Source, order: Sequence[int]) -> Source:
    """As np.transpose. Its items are numbered from 0, and it must be readable in any order."""
    shape = tuple(source.shape[axis] for axis in order)
    if without_repeats(source):
        origin, strides = _strides_of(source)
        own = _at_strides(origin, 0, shape, [strides[axis] for axis in order])
    else:
        from gpucli.io.transposing import transposed

        own = transposed(source, order)
    return own._replace(
        further=tuple((name, permuted(each, order)) for name, each in source.further), field=source.field
    )


def at_any_strides(spanned: Source, shape: tuple[int, ...], strides: tuple[int, ...]) -> Source:
    """As NumPy's as_strided, with strides that count items. `spanned` must be readable in any order."""
    # Reading in C order crosses what an axis spans again and again, if an earlier axis takes smaller steps.
    moving = [(extent, stride) for extent, stride in zip(shape, strides, strict=True) if extent > 1 and stride]
    crossed = [extent * later for (_, earlier), (extent, later) in itertools.combinations(moving, 2) if earlier < later]
    if max(crossed, default=0) * spanned.layout.stride <= _MOST_CROSSED:
        return _at_strides(spanned, 0, shape, strides)
    from gpucli.io.transposing import transposed

    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    as_it_lies = _at_strides(spanned, 0, tuple(shape[axis] for axis in order), [strides[axis] for axis in order])
    return transposed(as_it_lies, np.argsort(order).tolist())


def counting(length: int) -> Source:
    """0, 1, 2 and so on, as i64."""
    return Source(_Counting(), 0, Layout.of(np.dtype("<i8")), (length,))


class _Counting(Storage):
    size, identity, is_decoded = None, "counting", True

    def read(self, offset: int, into: memoryview) -> None:
        np.frombuffer(into, "<i8")[:] = np.arange(offset // 8, (offset + len(into)) // 8)


def _is_strided(source: Source) -> bool:
    storage = source.storage
    if source.offset or not isinstance(storage, Strided):
        return False
    return (storage.shape, storage.item_size) == (source.shape, source.layout.stride)


def _strides_of(source: Source) -> tuple[Source, Sequence[int]]:
    """Where its first item lies, and its strides from there. So a view of a view is one view."""
    storage = source.storage
    if isinstance(storage, Strided) and _is_strided(source):
        return Source(storage.origin, storage.offset, source.layout, ()), storage.strides
    return source, c_strides(source.shape)


def _at_strides(origin: Source, first: int, shape: tuple[int, ...], strides: Sequence[int]) -> Source:
    start, plain = origin.at_offset(first, shape), c_strides(shape)
    if not start.length or all(extent == 1 or a == b for extent, a, b in zip(shape, strides, plain, strict=True)):
        return start
    return Source(
        Strided(start.storage, start.offset, shape, tuple(strides), start.layout.stride), 0, start.layout, shape
    )


def over_segments(values: Source, offsets: Source, shape: tuple[int, ...]) -> Source:
    """Each value, for every item of its segment. Both sources must be readable in any order."""
    return Source(_OverSegments(values, offsets), 0, values.layout, shape)


class _OverSegments(Storage):
    size, is_decoded = None, True

    def __init__(self, values: Source, offsets: Source) -> None:
        self._values, self._offsets = values, offsets

    def read(self, offset: int, into: memoryview) -> None:
        target = np.frombuffer(into, opaque(self._values.layout.stride))
        start, stop = offset // target.itemsize, offset // target.itemsize + len(target)
        first, last = (self._segment_of(position) for position in (start, stop - 1))
        bounds = self._offsets.items(first, last + 2 - first).astype(np.int64).clip(start, stop)
        target[:] = np.repeat(self._values.items(first, last + 1 - first).view(target.dtype), np.diff(bounds))

    def _segment_of(self, position: int) -> int:
        return (
            bisect.bisect_right(
                range(self._offsets.length), position, key=lambda at: int(self._offsets.items(at, 1)[0])
            )
            - 1
        )
