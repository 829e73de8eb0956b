"""NumPy's shortcut for groups whose keys are small whole numbers: a slot for each key, and no sorting."""

from typing import NamedTuple

import numpy as np

from gpucli.ops.operators import Arithmetic
from gpucli.values.host_sums import slot_counts
from gpucli.values.types import Array

_MOST_SLOTS = 1 << 21
_SLOTS_FOR_AN_ITEM = 4  # With more, clearing and joining the tables would take longer than sorting.


class KeyTable(NamedTuple):
    """Its arrays are indexed by the key."""

    counts: Array
    arithmetic: Arithmetic | None = None  # None if it only counts.
    totals: Array = np.empty(0)  # As partials.

    @staticmethod
    def of(keys: Array, arithmetic: Arithmetic | None = None, partials: Array | None = None) -> "KeyTable | None":
        """None if the keys do not suit one. There must be some."""
        if keys.dtype.kind not in "biu":
            return None
        size = int(keys.max()) + 1
        if keys.min() < 0 or size > min(_MOST_SLOTS, _SLOTS_FOR_AN_ITEM * len(keys)):
            return None
        counts = slot_counts(keys, size)
        if arithmetic is None or partials is None:
            return KeyTable(counts)
        return KeyTable(counts, arithmetic, arithmetic.reduce_slots(partials, keys.astype(np.intp, copy=False), size))

    def joined(self, other: "KeyTable") -> "KeyTable":
        short, long = sorted((self, other), key=lambda table: len(table.counts))
        totals = _joined(self.arithmetic.ufunc, short.totals, long.totals) if self.arithmetic else self.totals
        return KeyTable(_joined(np.add, short.counts, long.counts), self.arithmetic, totals)


def _joined(ufunc: np.ufunc, short: Array, long: Array) -> Array:
    joined = np.empty_like(long)
    ufunc(short, long[: len(short)], out=joined[: len(short)])
    joined[len(short) :] = long[len(short) :]
    return joined
