"""Transfer lanes: threads that move pieces between files and reused staging buffers."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from gpucli.gpu.device import Buffer, Copy, Device, Region
from gpucli.gpu.memory import Span, padded
from gpucli.gpu.tuning import KIB, MIB, Tuning
from gpucli.ground.arithmetic import floor_power_of_two
from gpucli.ground.cores import usable_cores
from gpucli.ground.errors import Failure
from gpucli.ground.timeline import Timeline
from gpucli.io.batch_read import read_batch
from gpucli.io.source import Source
from gpucli.plan.chunks import Chunk
from gpucli.plan.phase import Delivery
from gpucli.runtime.threads import array_threads

T = TypeVar("T")
Transfer = Future[None]

_SMALLEST_STAGING = 64 * KIB
_MOST_DECODING_LANES = 16
_SMALLEST_DECODED_PIECE = 4 * MIB


class Placed(NamedTuple):
    """A whole array, and where it goes in a buffer that it shares."""

    source: Source
    offset: int
    size: int


class _Threads:
    """Lanes for one kind of work, and the work that they have been given."""

    def __init__(self, name: str, lanes: int) -> None:
        self._threads = array_threads(lanes, name)
        self._unfinished: deque[Future[Any]] = deque()

    def start(self, work: Callable[[], T]) -> Future[T]:
        self._unfinished.append(future := self._threads.submit(work))
        return future

    def forget_finished(self) -> None:
        while self._unfinished and self._unfinished[0].done():
            self._unfinished.popleft()

    def finish(self, leaving: int = 0) -> None:
        """Waits until at most so many are unfinished, and raises the first error."""
        while self._unfinished and (len(self._unfinished) > leaving or self._unfinished[0].done()):
            self._unfinished[0].result()
            self._unfinished.popleft()

    def abandon(self) -> None:
        wait([future for future in self._unfinished if not future.cancel()])
        self._unfinished.clear()


class _Staging:
    """Mappable buffers for one direction of transfer."""

    def __init__(self, device: Device, usage: str) -> None:
        self._device, self._usage = device, usage
        self.idle: deque[Buffer] = deque()

    def take(self, size: int) -> Buffer:
        """The buffer that has been idle longest, and so is least likely to be waiting on a copy."""
        while True:
            try:
                buffer = self.idle.popleft()
            except IndexError:  # Sizes double, so that pieces which vary can still use the same buffers.
                return self._device.buffer(max(_SMALLEST_STAGING, floor_power_of_two(2 * size - 1)), self._usage)
            if buffer.size >= size:
                return buffer


class Lanes:
    """Whoever starts an upload must keep its span until it has finished, and is the one to hear of its failure."""

    def __init__(self, device: Device, timeline: Timeline, lanes: int) -> None:
        self._device, self._timeline = device, timeline
        self._up, self._down = _Threads("upload", lanes), _Threads("download", lanes)
        # Decoding is bound by the processor, not by the link, so it gets more lanes.
        self._decoding = _Threads("decode", min(_MOST_DECODING_LANES, usable_cores()))
        self._up_staging, self._down_staging = _Staging(device, "upload"), _Staging(device, "download")

    def upload(self, source: Source, chunk: Chunk, target: Span, tuning: Tuning) -> list[Transfer]:
        """Starts copying a chunk to the GPU. It has been queued there once the transfers finish.

        A source that must be read in order, or that is just one piece, is read before this returns.
        """
        pieces = self._pieces(source, chunk, target, tuning)
        if not source.storage.sequential and (len(pieces) > 1 or chunk.size < source.length):
            return [self._lanes_for(source).start(piece) for piece in pieces]
        _one_by_one(pieces)
        return []

    def upload_in_batch(self, source: Source, chunk: Chunk, target: Span, tuning: Tuning) -> list[Transfer]:
        """As `upload`, for a whole array in a batch. One that must be read in order gets a lane to itself."""
        pieces = self._pieces(source, chunk, target, tuning)
        if source.storage.sequential:
            return [self._decoding.start(partial(_one_by_one, pieces))]
        return [self._lanes_for(source).start(piece) for piece in pieces]

    def upload_together(self, arrays: Sequence[Placed], target: Span) -> Future[list[Failure | None]]:
        """Small neighbours as one piece, with what went wrong for each. Whatever lies between them is overwritten."""
        self._up.forget_finished()
        start, end = arrays[0].offset, arrays[-1].offset + arrays[-1].size
        region = target.part(start, padded(end - start, 4)).place.on(self._device)

        def read() -> list[Failure | None]:
            with self._staged(region, end - start) as memory:
                return read_batch([(source, memory[at - start : at - start + size]) for source, at, size in arrays])

        return self._lanes_for(*(array.source for array in arrays)).start(read)

    def download(self, delivery: Delivery, tuning: Tuning) -> None:
        """Queues the copies out of its rows before it returns. Writing may go on afterwards."""
        rows, length, sink, position = delivery
        step = _piece_items(tuning, rows.stride)
        # Pieces end on round positions of the sink. Two that share a huge page of a file would fault it in bit by bit.
        cuts = range(step - position % step, length, step) if length > step else ()
        for first, stop in itertools.pairwise([0, *cuts, length] if length else ()):
            piece = Delivery(rows.after(first), stop - first, sink, position + first)
            skew = piece.rows.span.offset % 4  # GPU copies go by whole words.
            source = piece.rows.span.part(-skew, padded(skew + piece.length * rows.stride, 4)).place.on(self._device)
            self._down.finish(leaving=tuning.transfer_lanes - 1)
            staging = self._down_staging.take(source.size)
            self._device.submit([Copy(source, Region(staging, 0, source.size))])
            # Without its span, so that the next chunk can have that memory while this is being written.
            write = partial(self._write, staging, skew, piece._replace(rows=rows._replace(span=Span.fresh(0))))
            if sink.ordered:
                write()
            else:
                self._down.start(write)
        if sink.is_awaited:
            self._down.finish()

    def finish_downloads(self) -> None:
        """Waits until every delivery is in its sink, and raises the first error."""
        self._down.finish()
        self._decoding.forget_finished()
        self._up.forget_finished()

    def abandon(self) -> None:
        """Cancels what has not begun, waits for the rest, and drops their errors."""
        self._decoding.abandon()
        self._up.abandon()
        self._down.abandon()
        self._up_staging.idle.clear()  # Some may have been left mapped.
        self._down_staging.idle.clear()

    def _lanes_for(self, *sources: Source) -> _Threads:
        is_compressed = any(source.storage.sequential or source.storage.is_decoded for source in sources)
        return self._decoding if is_compressed else self._up

    def _pieces(self, source: Source, chunk: Chunk, target: Span, tuning: Tuning) -> list[Callable[[], None]]:
        self._up.forget_finished()
        self._decoding.forget_finished()
        stride = source.layout.stride
        buffer, offset, _ = target.place.on(self._device)
        if source.storage.is_decoded and not source.storage.sequential:  # Even a small one should keep many lanes busy.
            share = max(_SMALLEST_DECODED_PIECE, chunk.size * stride // _MOST_DECODING_LANES)
            # A power of two of items, as row groups usually have. Lanes that share a block wait for each other.
            items = floor_power_of_two(min(tuning.transfer_size, share) // stride)
            tuning = tuning._replace(transfer_size=items * stride)
        step = _piece_items(tuning, stride)

        def read(first: int) -> None:
            count = min(step, chunk.size - first)
            region = Region(buffer, offset + first * stride, padded(count * stride, 4))
            with self._staged(region, count * stride) as memory:
                source.read_runs(chunk.runs(first, count), memory)

        return [partial(read, first) for first in range(0, chunk.size, step)]

    @contextmanager
    def _staged(self, target: Region, nbytes: int) -> Iterator[memoryview]:
        """Memory to fill, which is then queued to be copied to the target."""
        with self._timeline.span("upload", nbytes):
            staging = self._up_staging.take(target.size)
            yield self._device.map(staging, write=True)
            self._device.unmap(staging)
            self._device.submit([Copy(Region(staging, 0, target.size), target)])
        self._up_staging.idle.append(staging)

    def _write(self, staging: Buffer, skew: int, piece: Delivery) -> None:
        rows, length, sink, position = piece
        with self._timeline.span("download", length * rows.stride):
            memory = self._device.map(staging, write=False)
        with self._timeline.span("write", length * sink.spec.stored.itemsize):
            sink.store(position, rows.view(memory[skew:], length))
        self._device.unmap(staging)
        self._down_staging.idle.append(staging)


def _one_by_one(pieces: Sequence[Callable[[], None]]) -> None:
    for piece in pieces:
        piece()


def _piece_items(tuning: Tuning, stride: int) -> int:
    """A multiple of four, because GPU copies go by whole words."""
    return max(4, tuning.transfer_size // stride // 4 * 4)
