"""Stable sorting in NumPy, with NaN last, by way of its fastest routines.

Its own stable sort is fast only for integers of up to 16 bits. Its unstable one uses SIMD, and is ten times as fast on
most processors. So these sort values whose order among equals cannot show, or keys that have been made distinct.
"""

import numpy as np

from gpucli.types.elements import Array, ElementType
from gpucli.types.keys import narrow_keys, values_of


def sorted_values(values: Array, element: ElementType, descending: bool) -> Array:
    """Of a flat array, which it may overwrite. Equal values keep their order, and their bits."""
    if element.is_time:
        keys = np.sort(narrow_keys(values, element, descending))
        ticks = values_of(keys, element).view(np.int64)
        return (-ticks if descending else ticks).view(values.dtype)  # NaT is its own negative.
    if values.dtype == np.float16:  # Few processors have a fast sort for it.
        return values.take(order_of_keys(narrow_keys(values, element, descending)))
    values = np.require(values, requirements=["CONTIGUOUS", "ALIGNED", "WRITEABLE"])
    zeros, nans = _equal_but_distinct(values)
    values.sort(kind="stable" if values.itemsize <= 2 else None)
    numbers = values[: len(values) - len(nans)]
    below = int(numbers.searchsorted(values.dtype.type(0)))
    if descending:
        numbers[:], below = numbers[::-1].copy(), len(numbers) - below - len(zeros)
    values[below : below + len(zeros)], values[len(numbers) :] = zeros, nans
    return values


def _equal_but_distinct(values: Array) -> tuple[Array, Array]:
    """The zeros if any is negative, and the NaNs. They differ in their bits, which NumPy's sort does not even keep."""
    zeros = nans = values[:0]
    if values.dtype.kind == "f" and len(values):
        bits = values.view(f"i{values.itemsize}")
        if bits.min() == np.iinfo(bits.dtype).min:  # Those of -0.0.
            zeros = values[values == 0]
        if np.isnan(values.min()):
            nans = values[np.isnan(values)]
    return zeros, nans


def first_in_order(values: Array, element: ElementType, descending: bool, count: int) -> Array:
    """The positions of the `count` that sort first, in that order. Of equal values, the earlier comes first."""
    keys = narrow_keys(values, element, descending)
    if not 0 < count < len(keys) // 2:
        return order_of_keys(keys)[:count]
    last = np.partition(keys.astype(np.uint32) if keys.itemsize < 4 else keys, count - 1)[count - 1]
    below = np.flatnonzero(keys < last)
    return np.concatenate([below[order_of_keys(keys[below])], np.flatnonzero(keys == last)[: count - len(below)]])


def order_of_keys(keys: Array) -> Array:
    """As a stable np.argsort of unsigned integers, along the last axis."""
    if keys.itemsize <= 2 or not keys.size:
        return np.argsort(keys, kind="stable")
    keys = keys - keys.min()
    key_bits, position_bits = int(keys.max()).bit_length(), (keys.shape[-1] - 1).bit_length()
    if key_bits <= 16 and position_bits > 8:
        return np.argsort(keys.astype(np.uint8 if key_bits <= 8 else np.uint16), kind="stable")
    # A key's top bits and its position share one word.
    dropped = max(0, key_bits + position_bits - 64)
    packed = (keys >> dropped if dropped else keys).astype(np.uint64, order="C", copy=False)
    packed <<= position_bits
    packed |= np.arange(keys.shape[-1], dtype=np.uint64)
    packed.sort()
    ties = _ties(packed >> position_bits) if dropped else None
    packed &= (1 << position_bits) - 1
    order: Array = packed.view(np.int64)
    if ties is not None:  # Those that agree in their top bits are few or already in order, so this is quick.
        *lines, _ = ties
        positions = order[ties]
        order[ties] = positions[np.lexsort((keys[(*lines, positions)], *reversed(lines)))]
    return order


def _ties(ordered: Array) -> tuple[Array, ...]:
    """The indices of those that equal a neighbour along the last axis."""
    equals_next, is_tied = ordered[..., :-1] == ordered[..., 1:], np.zeros(ordered.shape, bool)
    is_tied[..., :-1] = equals_next
    is_tied[..., 1:] |= equals_next
    return np.nonzero(is_tied)
