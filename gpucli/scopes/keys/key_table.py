"""NumPy's shortcut for groups whose keys are small whole numbers: a slot for each key, and no sorting."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpucli.aggregates.base import Aggregate
from gpucli.types.elements import Array
from gpucli.types.host_sums import slot_counts

_MOST_SLOTS = 1 << 24  # Each takes 16 bytes.
_SLOTS_FOR_AN_ITEM = 16  # Of a chunk. So a small input with one large key is sorted instead.
_ITEMS_WORTH_TOTALLING = 4  # For each slot. Then a chunk's own thread totals them, and leaves less to add to the table.
_PIECE = 1 << 18
_NO_TOTALS = np.empty(0)


class Slotted(NamedTuple):
    """Counts and totals, each with its key as its slot. A slot may come more than once."""

    slots: Array
    size: int  # All are below it.
    counts: Array | int
    aggregate: Aggregate | None = None  # None if it only counts.
    totals: Array = _NO_TOTALS  # As partials.

    @staticmethod
    def of(keys: Array, aggregate: Aggregate | None = None, partials: Array = _NO_TOTALS) -> "Slotted | None":
        """None if the keys do not suit a table. There must be some."""
        if keys.dtype.kind not in "biu":
            return None
        size = int(keys.max()) + 1
        if keys.min() < 0 or size > min(_MOST_SLOTS, _SLOTS_FOR_AN_ITEM * len(keys)):
            return None
        if size * _ITEMS_WORTH_TOTALLING > len(keys):
            return Slotted(keys.astype(np.intp, copy=False), size, 1, aggregate, partials)
        if aggregate:
            partials = aggregate.reduce_slots(partials, keys.astype(np.intp, copy=False), size)
        return Slotted(np.arange(size), size, slot_counts(keys, size), aggregate, partials)


class KeyTable:
    """The totals so far, indexed by the key. It is too large to copy for each chunk, so it changes in place."""

    def __init__(self, aggregate: Aggregate | None) -> None:
        self._aggregate = aggregate
        self._counts: Array = np.zeros(0, np.int64)
        self._totals = aggregate.identity[:0] if aggregate else _NO_TOTALS
        # Adding mostly waits for memory. As the parts of a complex number, a float sum and its count wait only once.
        is_float_sum = aggregate and aggregate.slot_ufunc is np.add and self._totals.dtype == np.float64
        self._pairs = np.zeros(0, np.complex128) if is_float_sum else None

    def add(self, more: Slotted) -> None:
        if more.size > len(self._counts):
            self._grow(1 << (more.size - 1).bit_length())
        if self._pairs is not None:
            pairs = np.empty(len(more.slots), np.complex128)
            pairs.real, pairs.imag = more.totals, more.counts
            np.add.at(self._pairs, more.slots, pairs)
            return
        np.add.at(self._counts, more.slots, more.counts)
        if self._aggregate and self._aggregate.slot_ufunc:
            self._aggregate.slot_ufunc.at(self._totals, more.slots, more.totals)

    def pieces(self) -> Iterator[Slotted]:
        """The keys that occur, in order."""
        for start in range(0, len(self._counts), _PIECE):
            keys = start + np.flatnonzero(self._counts[start : start + _PIECE])
            totals = self._totals[keys] if self._aggregate else self._totals
            yield Slotted(keys, start + _PIECE, self._counts[keys].astype(np.int64), self._aggregate, totals)

    def _grow(self, size: int) -> None:
        if self._aggregate and self._pairs is not None:
            self._pairs = _extended(self._pairs, size, self._aggregate.identity)
            self._totals, self._counts = self._pairs.real, self._pairs.imag
            return
        self._counts = _extended(self._counts, size, 0)
        if self._aggregate:
            self._totals = _extended(self._totals, size, self._aggregate.identity)


def _extended(values: Array, size: int, filler: Array | int) -> Array:
    extended = np.full(size, filler, values.dtype)
    extended[: len(values)] = values
    return extended
