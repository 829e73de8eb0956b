"""Reads many small arrays at once, in few system calls."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.ground.errors import Failure
from gpucli.io.source import Source
from gpucli.io.storage.base import DiskFile, copy_bytes

_WIDEST_GAP = 32 << 10  # Reading this much in vain costs less than another system call.
_LONGEST_RUN = 16 << 20  # Bounds the host memory for checksums, and what is read again after a failure.


class _Piece(NamedTuple):
    """A source that lies unchanged in a regular file."""

    start: int  # In that file.
    number: int  # Among the reads.
    source: Source
    into: memoryview


def read_batch(reads: Sequence[tuple[Source, memoryview]]) -> list[Failure | None]:
    """Fills each view, of exactly `nbytes` bytes, with the whole of its source.

    Returns what went wrong with each, or None: one failure spoils no other read. The views are only written, so they
    may be GPU memory. Several threads may call this at once, as long as no source is given to two of them.
    """
    failures: list[Failure | None] = [None] * len(reads)
    pieces_by_file: dict[DiskFile, list[_Piece]] = defaultdict(list)
    for number, (source, into) in enumerate(reads):
        if not len(into):
            continue
        if place := source.storage.place_in_file():
            file, start = place
            pieces_by_file[file].append(_Piece(start + source.offset, number, source, into))
        else:
            failures[number] = _read_alone(source, into)
    for file, pieces in pieces_by_file.items():
        for run in _runs(sorted(pieces)):
            if len(run) == 1 or not _read_run(file, run):
                for piece in run:
                    failures[piece.number] = _read_alone(piece.source, piece.into)
    return failures


def _read_alone(source: Source, into: memoryview) -> Failure | None:
    try:
        source.read(0, into)
    except Failure as failure:
        return failure.without_frames()
    return None


def _runs(pieces: list[_Piece]) -> Iterator[list[_Piece]]:
    """Groups pieces, in the file's order, into neighbours that do not overlap."""
    run: list[_Piece] = []
    end = 0
    for piece in pieces:
        gap, end = piece.start - end, piece.start + len(piece.into)
        if run and (not 0 <= gap <= _WIDEST_GAP or end - run[0].start > _LONGEST_RUN):
            yield run
            run = []
        run.append(piece)
    yield run


def _read_run(file: DiskFile, run: list[_Piece]) -> bool:
    """Whether all went well. If not, reading each piece alone tells which are at fault."""
    discarded = np.empty(_WIDEST_GAP, np.uint8).data
    buffers: list[memoryview] = []
    to_check: list[tuple[_Piece, memoryview]] = []
    end = run[0].start
    for piece in run:
        start, _, source, buffer = piece
        if start > end:
            buffers.append(discarded[: start - end])
        if source.storage.has_checksum:  # Which must not be taken from GPU memory, where reading is slow.
            buffer = np.empty(len(buffer), np.uint8).data
            to_check.append((piece, buffer))
        buffers.append(buffer)
        end = start + len(buffer)
    try:
        file.read_scattered(run[0].start, buffers)
        for piece, data in to_check:
            piece.source.storage.add_to_checksum(piece.source.offset, data)
            copy_bytes(data, piece.into)
    except Failure:
        return False
    return True
