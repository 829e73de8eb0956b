"""Tells a kernel where each of many arrays lies in one buffer: see wgsl/shapes/arrays.wgsl."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from gpucli.gpu.recording import Inputs
from gpucli.ground.arithmetic import ceil_div

SEGMENT_GRAIN = 32  # Segments start on multiples of so many items, so that none shares a word of packed bits.
_ENTRY = struct.Struct("<4I")


class SegmentPlace(NamedTuple):
    """A segment's items, and the number under which kernels keep what belongs to it."""

    first: int
    length: int
    line: int


class SegmentTable(NamedTuple):
    inputs: Inputs
    all_pieces: int
    unfinished: list[SegmentPlace]  # The pieces of each segment that has more than one.


def segment_table(places: Sequence[SegmentPlace], span: int) -> SegmentTable:
    """Cuts each segment into pieces of `span` items, one for each workgroup. An empty segment has one piece too.

    Pieces are numbered through all the segments, so `unfinished` places the next level's segments among their results.
    """
    entries, unfinished, all_pieces = [], [], 0
    for first, length, line in places:
        entries.append(_ENTRY.pack(first, length, all_pieces, line))
        pieces = ceil_div(length, span) or 1
        if pieces > 1:
            unfinished.append(SegmentPlace(all_pieces, pieces, line))
        all_pieces += pieces
    inputs: Inputs = {"segments": b"".join(entries), "segment_count": len(places), "all_pieces": all_pieces}
    return SegmentTable(inputs, all_pieces, unfinished)
