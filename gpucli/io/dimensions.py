"""The names of an array's axes, and their coordinates, as NetCDF and Zarr give them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.io.source import Source
from gpucli.io.texts import Texts, decoded_text
from gpucli.types.elements import Array

_AT_ONCE = 1 << 18


class Dimension(NamedTuple):
    name: str | None  # None for an axis without one.
    member: str | None = None  # The file's own array that would hold its coordinate.
    coordinate: Callable[[], Source | None] = lambda: None  # It is 1-D: numbers, or text.
    must_agree: bool = True  # With the same dimension of another input.


Dimensions = Sequence[Dimension]


def names_of(dimensions: Dimensions) -> list[str] | None:
    """None unless each axis has a name of its own."""
    names = [each.name for each in dimensions if each.name is not None]
    return names if names and len(set(names)) == len(dimensions) else None


def values_at(coordinate: Source, start: int, count: int) -> Array:
    if isinstance(coordinate.storage, Texts):
        return np.array(list(map(decoded_text, coordinate.storage.fetch(start, count).tolist())), object)
    decoded = coordinate.decoded()
    return decoded.layout.decode(decoded.items(start, count))


def disagreement(
    ours: Dimension, theirs: Dimension, positions: range, their_positions: range | None = None
) -> str | None:
    """Where the two coordinates first differ. Floats need only agree as far as the narrower can tell."""
    sides = [side.coordinate() for side in (ours, theirs) if ours.must_agree and theirs.must_agree]
    if len(coordinates := list(filter(None, sides))) < 2:
        return None
    units = [
        encoding and encoding.once_decoded for encoding in (each.layout.fields[0].encoding for each in coordinates)
    ]
    if units[0] and units[1] and units[0] != units[1]:
        return f"{ours.name} is in {units[0].time_units} in the first, and {units[1].time_units} in the second"
    for start in range(0, len(positions), _AT_ONCE):
        parts = [each[start : start + _AT_ONCE] for each in (positions, their_positions or positions)]
        a, b = (
            values_at(each, part[0], part[-1] - part[0] + 1)[:: part.step]
            for each, part in zip(coordinates, parts, strict=True)
        )
        if len(differing := np.flatnonzero(~_are_same(a, b))):
            at = differing[0]
            return f"{ours.name} at {parts[1][at]} is {a[at]} in the first, and {b[at]} in the second"
    return None


def _are_same(a: Array, b: Array) -> Array:
    if a.dtype.kind == b.dtype.kind == "f":
        narrower = min(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)
        a, b = a.astype(narrower), b.astype(narrower)
    return np.asarray((a == b) | ((a != a) & (b != b)))
