"""Checks where a header places its tensors: they must not overlap, and should leave no data over."""

import itertools
from collections.abc import Iterable, Mapping

from gpucli.ground.errors import BadInput
from gpucli.io.storage.base import Storage
from gpucli.io.unread import Unread

_MOST_PADDING = 4096  # Some writers align each tensor.

Place = tuple[int, int]  # Its first byte and its end, counted from the start of the data.


def check_apart(places: Mapping[str, Place], format: str) -> None:
    """Of two tensors that share bytes, one has lost its own."""
    placed = sorted((begin, end, name) for name, (begin, end) in places.items() if begin < end)
    for (_, end, earlier), (begin, _, later) in itertools.pairwise(placed):
        if begin < end:
            raise BadInput(f"the {format} header is corrupt: {earlier!r:.200} and {later!r:.200} overlap")


def remarks_on_gaps(storage: Storage, data_start: int, places: Iterable[Place], alignment: int = 1) -> list[Unread]:
    """On the bytes between and after the tensors, but for short runs of zeros or spaces."""
    extents = sorted((data_start + begin, data_start + end) for begin, end in places)
    unclaimed, covered = 0, data_start
    for begin, end in [*extents, (storage.size or 0, 0)]:
        gap = begin - covered
        if gap > max(_MOST_PADDING, alignment) or (gap > 0 and storage.peek(covered, gap).strip(b"\0 \n")):
            unclaimed += gap
        covered = max(covered, end)
    if not unclaimed:
        return []
    return [Unread(f"{unclaimed:,} bytes belong to no tensor, and were not read", True, "save it again")]
