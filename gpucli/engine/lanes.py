"""Transfer lanes: threads that move pieces between files and reused staging buffers."""

import queue
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from gpucli.files.sinks import Sink
from gpucli.files.source import Source
from gpucli.gpu.device import Buffer, Copy, Device, Span
from gpucli.gpu.recorder import padded
from gpucli.gpu.tuning import Tuning
from gpucli.ground.timeline import Timeline
from gpucli.ops.base import Chunk, Rows


class Task:
    """A piece of work for a lane. concurrent.futures would cost more to import than this does to run."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._error: BaseException | None = None
        self.done = threading.Event()

    def run(self) -> None:
        try:
            if work := self._work:
                with np.errstate(all="ignore"):
                    work()
        except BaseException as error:
            self._error = error
        self._work = None
        self.done.set()

    def cancel(self) -> None:
        self._work = None

    def finish(self) -> None:
        self.done.wait()
        if self._error:
            raise self._error


class _Direction:
    """The threads and staging buffers for one direction of transfer."""

    def __init__(self, device: Device, usage: str) -> None:
        self._device, self._usage = device, usage
        self._tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._threads = 0
        self.unfinished: deque[Task] = deque()
        self.idle: deque[Buffer] = deque()

    def start(self, work: Callable[[], None], lanes: int) -> Task:
        task = Task(work)
        self.unfinished.append(task)
        self._tasks.put(task)
        if self._threads < min(lanes, len(self.unfinished)):
            threading.Thread(target=self._serve, name=f"{self._usage} {self._threads}", daemon=True).start()
            self._threads += 1
        return task

    def finish(self, leaving: int = 0) -> None:
        while self.unfinished and (len(self.unfinished) > leaving or self.unfinished[0].done.is_set()):
            self.unfinished[0].finish()
            self.unfinished.popleft()

    def abandon(self) -> None:
        for task in self.unfinished:
            task.cancel()
        while self.unfinished:
            self.unfinished[0].done.wait()
            self.unfinished.popleft()
        self.idle.clear()  # Some may have been left mapped.

    def staging(self, size: int) -> Buffer:
        """The buffer that has been idle longest, and so is least likely to be waiting on a copy."""
        while True:
            try:
                buffer = self.idle.popleft()
            except IndexError:
                return self._device.buffer(padded(size, 1 << 16), self._usage)
            if buffer.size >= size:
                return buffer

    def _serve(self) -> None:
        while True:
            self._tasks.get().run()


class Lanes:
    def __init__(self, device: Device, timeline: Timeline) -> None:
        self._device, self._timeline = device, timeline
        self._up, self._down = _Direction(device, "upload"), _Direction(device, "download")

    def upload(self, source: Source, chunk: Chunk, target: Span, tuning: Tuning) -> list[Task]:
        """Starts copying a chunk to the GPU. It has been queued there once the tasks finish."""
        stride = source.layout.stride
        step = _piece_items(tuning, stride)
        tasks = []
        for first in range(0, chunk.size, step):
            count = min(step, chunk.size - first)
            piece = partial(
                self._upload, source, chunk, first, count, target.part(first * stride, padded(count * stride, 4))
            )
            if source.storage.sequential or count == source.length:
                piece()
            else:
                tasks.append(self._up.start(piece, tuning.transfer_lanes))
        return tasks

    def download(self, rows: Rows, count: int, sink: Sink, position: int, tuning: Tuning) -> None:
        """Queues the copies out of `rows` before it returns. Writing may go on afterwards."""
        step = _piece_items(tuning, rows.stride)
        for wanted in sink.wanted(position, count):
            for start in range(wanted.start, wanted.stop, step):
                size = min(step, wanted.stop - start)
                offset = (start - position) * rows.stride
                skew = (rows.span.offset + offset) % 4
                source = rows.span.part(offset - skew, padded(skew + size * rows.stride, 4))
                self._down.finish(leaving=tuning.transfer_lanes - 1)
                staging = self._down.staging(source.size)
                self._device.submit([Copy(source, Span(staging, 0, source.size))])
                piece = partial(self._download, staging, skew, rows, size, sink, start)
                if sink.ordered or source.size < tuning.transfer_size // 16:
                    piece()
                else:
                    self._down.start(piece, tuning.transfer_lanes)

    def tidy(self) -> None:
        """Raises the first error of the tasks that are done, and forgets them."""
        self._up.finish(leaving=len(self._up.unfinished))

    def finish(self) -> None:
        self._up.finish()
        self._down.finish()

    def abandon(self) -> None:
        self._up.abandon()
        self._down.abandon()

    def _upload(self, source: Source, chunk: Chunk, first: int, count: int, target: Span) -> None:
        stride = source.layout.stride
        with self._timeline.span("upload", count * stride):
            staging = self._up.staging(target.size)
            source.read_runs(chunk.runs(first, count), self._device.map(staging, write=True))
            self._device.unmap(staging)
            self._device.submit([Copy(Span(staging, 0, target.size), target)])
        self._up.idle.append(staging)

    def _download(self, staging: Buffer, skew: int, rows: Rows, count: int, sink: Sink, position: int) -> None:
        with self._timeline.span("download", count * rows.stride):
            memory = self._device.map(staging, write=False)
        with self._timeline.span("write", count * sink.spec.dtype.itemsize):
            sink.store(position, rows.view(memory[skew:], count))
        self._device.unmap(staging)
        self._down.idle.append(staging)


def _piece_items(tuning: Tuning, stride: int) -> int:
    """A multiple of four, because GPU copies go by whole words."""
    return max(4, tuning.transfer_size // stride // 4 * 4)
