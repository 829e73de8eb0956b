"""Tells a kernel where each of many arrays lies in one buffer: see wgsl/shapes/arrays.wgsl."""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpucli.gpu.recording import Inputs
from gpucli.ground.arithmetic import ceil_div

ARRAY_GRAIN = 32  # Arrays start on multiples of so many items, so that none shares a word of packed bits.
_ENTRY = struct.Struct("<4I")


class ArrayPlace(NamedTuple):
    """An array's items, and the number under which kernels keep what belongs to it."""

    first: int
    length: int
    line: int


class ArrayTable(NamedTuple):
    inputs: Inputs
    all_pieces: int
    unfinished: list[ArrayPlace]  # The pieces of each array that has more than one.


def array_table(places: Sequence[ArrayPlace], span: int) -> ArrayTable:
    """Cuts each array into pieces of `span` items, one for each workgroup. An empty array has one piece too.

    Pieces are numbered through all the arrays, so `unfinished` places the next level's arrays among their results.
    """
    entries, unfinished, all_pieces = [], [], 0
    for first, length, line in places:
        entries.append(_ENTRY.pack(first, length, all_pieces, line))
        pieces = ceil_div(length, span) or 1
        if pieces > 1:
            unfinished.append(ArrayPlace(all_pieces, pieces, line))
        all_pieces += pieces
    inputs: Inputs = {"arrays": b"".join(entries), "array_count": len(places), "all_pieces": all_pieces}
    return ArrayTable(inputs, all_pieces, unfinished)


def renumbered(places: Sequence[ArrayPlace], chosen: Iterable[int]) -> list[ArrayPlace]:
    """Some of them, for a pass of their own."""
    return [places[at]._replace(line=line) for line, at in enumerate(chosen)]
