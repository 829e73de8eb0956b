"""Packs small arrays into one GPU buffer, from their files or from where they are resident."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from gpucli.expr.wgsl_load import Addressing
from gpucli.gpu.memory import ALIGNMENT, Span, padded
from gpucli.gpu.recording import Recording
from gpucli.gpu.tuning import MIB
from gpucli.ground.arithmetic import round_up
from gpucli.ground.errors import Failure, OutOfGpuMemory
from gpucli.io.source import Source
from gpucli.passes.arrays import ARRAY_GRAIN
from gpucli.plan.chunks import flat_chunk
from gpucli.plan.columns import as_sent
from gpucli.runtime import freshness
from gpucli.runtime.executor import Executor
from gpucli.runtime.lanes import Placed, Transfer
from gpucli.runtime.residency import Slab

_LEAST_PIECE_LIMIT = 1 * MIB  # A batch is not spread over more lanes than this makes worthwhile.


@functools.cache
def grain_for(addressing: Addressing) -> int:
    """An array that starts on a multiple of so many items can be bound by itself, or be one of the whole buffer."""
    items = addressing.blocks.items if addressing.blocks else 1
    return math.lcm(ARRAY_GRAIN, items * ALIGNMENT // math.gcd(ALIGNMENT, addressing.size_of(items)))


class Shelf(NamedTuple):
    """Where some inputs lie in the buffer: a stretch for each column, with an array of each input in it."""

    firsts: list[int]  # Each input's first item, within a column.
    offsets: list[int]  # Each column's first byte.
    addressings: Sequence[Addressing]
    first_number: int  # The numbers go through each column in turn.

    def numbers(self, nth: int) -> range:
        """Those of the nth input's arrays, one for each column."""
        inputs, columns = len(self.firsts), len(self.offsets)
        return range(self.first_number + nth, self.first_number + inputs * columns, inputs)


class Packing:
    """Add the arrays, `send` them, and do other work. Then `receive` says which of them could not be read."""

    span: Span  # The buffer, once they have been sent.

    def __init__(self, executor: Executor) -> None:
        self.arrays: list[Placed] = []  # An array's number is its place in this list.
        self.size = 0
        self.were_resident: set[int] = set()
        self._executor = executor
        self._to_keep: list[int] = []  # Those that will be resident from now on.
        self._alone: list[tuple[int, Transfer]] = []
        self._together: list[tuple[list[int], Future[list[Failure | None]]]] = []

    def add_alike(self, columns: Sequence[Sequence[Source]], addressings: Sequence[Addressing]) -> Shelf:
        """Each column has a source for each input. An input starts at the same item in them all."""
        grain = math.lcm(*map(grain_for, addressings))
        *firsts, end = itertools.accumulate([round_up(source.length, grain) for source in columns[0]], initial=0)
        shelf = Shelf(firsts, [], addressings, len(self.arrays))
        for sources, addressing in zip(columns, addressings, strict=True):
            shelf.offsets.append(self.size)
            self.arrays += [
                Placed(source, self.size + addressing.size_of(first), source.nbytes)
                for source, first in zip(map(as_sent, sources), firsts, strict=True)
            ]
            self.size += addressing.size_of(end)
        return shelf

    def send(self) -> None:
        executor = self._executor
        lanes, tuning = executor.session.lanes, executor.tuning
        executor.make_room(3 * self.size)  # This buffer, the one before it, and what the phases need.
        self.span = executor.session.submitter.pool.take(self.size)
        self._copy_residents()
        piece_size = min(tuning.transfer_size, max(_LEAST_PIECE_LIMIT, self.size // tuning.transfer_lanes))
        for numbers in self._pieces(piece_size):
            source, offset, size = self.arrays[numbers[0]]
            if size > piece_size:
                target = self.span.part(offset, padded(size))
                transfers = lanes.upload_in_batch(source, flat_chunk(0, source.length), target, tuning)
                self._alone += [(numbers[0], transfer) for transfer in transfers]
            else:
                self._together.append((numbers, lanes.upload_together([self.arrays[at] for at in numbers], self.span)))

    def receive(self) -> dict[int, Failure]:
        """Waits for the arrays. The failures are by number."""
        failures: dict[int, Failure] = {}
        for number, transfer in self._alone:
            try:
                transfer.result()
            except OutOfGpuMemory:
                raise
            except Failure as failure:
                failures.setdefault(number, failure.without_frames())
        for numbers, reading in self._together:
            failures |= {number: failed for number, failed in zip(numbers, reading.result(), strict=True) if failed}
        self._keep([number for number in self._to_keep if number not in failures])
        return failures

    def _pieces(self, piece_size: int) -> Iterator[list[int]]:
        """The arrays that must be read, as runs of neighbours. One that is larger than a piece comes alone."""
        piece: list[int] = []
        start = 0
        for number, (_, offset, size) in enumerate(self.arrays):
            is_resident = number in self.were_resident
            if piece and (is_resident or offset + size - start > piece_size):
                yield piece
                piece = []
            if size and not is_resident:
                start = start if piece else offset
                piece.append(number)
        if piece:
            yield piece

    def _copy_residents(self) -> None:
        residency = self._executor.session.residency
        if not residency:
            return
        is_settled = functools.cache(freshness.is_settled)  # Many arrays may share a file.
        moves = []
        for number, (source, offset, size) in enumerate(self.arrays):
            resident = residency.find(source, is_settled) if size else None
            if resident and source.length <= resident.block_items:
                self.were_resident.add(number)
                moves.append((resident.blocks[0].part(0, padded(size)), self.span.part(offset, padded(size))))
            elif residency.may_keep(source, is_settled):
                self._to_keep.append(number)
        self._move(moves)

    def _keep(self, numbers: list[int]) -> None:
        residency = self._executor.session.residency
        if not residency or not numbers:
            return
        arrays = [self.arrays[number] for number in numbers]
        allocated = residency.allocate([sum(padded(array.size) for array in arrays)])
        if not allocated:
            return
        (memory,) = allocated
        slab, moves, used = Slab(memory.size), [], 0
        for _, offset, size in arrays:
            moves.append((self.span.part(offset, padded(size)), memory.part(used, padded(size))))
            used += padded(size)
        self._move(moves)
        for (source, _, _), (_, kept) in zip(arrays, moves, strict=True):
            residency.keep(source, [kept], source.length, slab)

    def _move(self, moves: Sequence[tuple[Span, Span]]) -> None:
        gpu = self._executor.recording()
        _record_copies(gpu, moves)
        self._executor.submit(gpu)


def _record_copies(gpu: Recording, moves: Sequence[tuple[Span, Span]]) -> None:
    """Moves that continue each other become one copy."""
    joined: list[tuple[Span, Span]] = []
    for source, target in moves:
        if joined and _continues(joined[-1][0], source) and _continues(joined[-1][1], target):
            earlier_source, earlier_target = joined.pop()
            size = earlier_source.size + source.size
            source, target = earlier_source.part(0, size), earlier_target.part(0, size)
        joined.append((source, target))
    for source, target in joined:
        gpu.copy(source, target)


def _continues(earlier: Span, later: Span) -> bool:
    return earlier.lease is later.lease and earlier.offset + earlier.size == later.offset
