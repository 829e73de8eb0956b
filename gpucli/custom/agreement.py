"""Whether the variants of a sweep write the same arrays, so that a wrong one is not taken for the fastest."""

import numpy as np

from gpucli.files.source import Source
from gpucli.values.types import Array

_TOLERANCE = 1e-3  # Of the largest finite item nearby. Another order of additions stays well within it.


def count_differing(first: Source, other: Source) -> int:
    """The two have one type and shape. Integers must be equal, and floats close."""
    return sum(
        int(np.count_nonzero(_differs(ours, theirs)))
        for (_, ours), (_, theirs) in zip(first.blocks(), other.blocks(), strict=True)
    )


def _differs(first: Array, other: Array) -> Array:
    if first.dtype.names is not None:
        by_field = [_differs(first[name], other[name]).reshape(len(first), -1).any(1) for name in first.dtype.names]
        return np.asarray(np.any(by_field, axis=0))
    if first.dtype.kind != "f":
        return np.asarray(first != other)
    largest = float(np.abs(first).max(initial=0, where=np.isfinite(first)))
    with np.errstate(all="ignore"):
        return ~np.isclose(first, other, rtol=0, atol=_TOLERANCE * largest, equal_nan=True)
