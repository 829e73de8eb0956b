"""Sums in NumPy that are quicker than the obvious ones, and let other threads run meanwhile."""

import numpy as np

from gpucli.types.elements import Array

_BLOCK = 1024  # Few enough to add one by one. The blocks' sums are added pairwise.
_BLOCK_OF_F32 = 128  # Likewise, to stay within about 1e-6.
_ITEMS_FOR_A_SLOT = 256  # With fewer, sorting costs more than it saves.


def sum_of_products(a: Array, b: Array) -> float:
    """Of f32 or f64. Not np.dot, whose rounding depends on the threads of the BLAS library."""
    block = _BLOCK_OF_F32 if a.itemsize == b.itemsize == 4 else _BLOCK
    whole = len(a) - len(a) % block
    sums = np.einsum("ij,ij->i", *(each[:whole].reshape(-1, block) for each in (a, b)))
    return float(sums.sum(dtype=np.float64) + (a[whole:] * b[whole:]).sum())


def sum_of_squares(values: Array) -> float:
    return sum_of_products(values, values)


def slot_counts(slots: Array, size: int) -> Array:
    """How often each of range(size) occurs. Every slot must lie in that range.

    np.bincount holds the GIL for half its time, and sorting does not.
    """
    if size * _ITEMS_FOR_A_SLOT > len(slots):
        return np.bincount(slots.astype(np.intp, copy=False), minlength=size)
    ordered = slots.astype(np.uint32)
    ordered.sort()
    return np.diff(ordered.searchsorted(np.arange(size + 1, dtype=np.uint32)))
