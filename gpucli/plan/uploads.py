"""The chunks that earlier sweeps have left on the GPU."""

import bisect
from typing import NamedTuple

from gpucli.gpu.memory import Span, padded
from gpucli.plan.chunks import Chunk, flat_chunk


class _Run(NamedTuple):
    """Items that are neighbours in their source."""

    start: int
    length: int
    span: Span  # From the first of them on.


class Uploads:
    """Sweeps of one source that share this upload it once, if it fits half of the GPU's memory."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.nbytes = 0
        self._spans: dict[tuple[int, Chunk], Span] = {}
        self._runs: dict[int, list[_Run]] = {}  # By column, and in order.

    def keep(self, column: int, chunk: Chunk, span: Span, stride: int | None) -> None:
        """`stride` is None unless the span has the chunk's items as they are stored."""
        self._spans[column, _plain(chunk)] = span
        self.nbytes += span.size
        for start, length in chunk.runs(0, chunk.size) if stride else ():
            bisect.insort(self._runs.setdefault(column, []), _Run(start, length, span), key=_start_of)
            span = span.after(length * (stride or 0))

    def find(self, column: int, chunk: Chunk) -> Span | None:
        return self._spans.get((column, _plain(chunk)))

    def bytes_besides(self, chunk: Chunk) -> int:
        return sum(span.size for (_, kept), span in self._spans.items() if kept != _plain(chunk))

    def pieces_of(self, column: int, chunk: Chunk, stride: int) -> list[Span]:
        """For a sweep that cuts other chunks: what makes up this one, end to end. There are none unless all is here.

        A GPU copies whole words, so there are none either if a piece would start within one.
        """
        runs, pieces, size = self._runs.get(column, []), [], 0
        for start, length in chunk.runs(0, chunk.size):
            while length:
                at = bisect.bisect_right(runs, start, key=_start_of) - 1
                count = min(length, runs[at].start + runs[at].length - start) if at >= 0 else 0
                if count <= 0:
                    return []
                piece = runs[at].span.part((start - runs[at].start) * stride, padded(count * stride, 4))
                if piece.offset % 4 or size % 4:
                    return []
                pieces.append(piece)
                start, length, size = start + count, length - count, size + count * stride
        return pieces


def _start_of(run: _Run) -> int:
    return run.start


def _plain(chunk: Chunk) -> Chunk:
    """Equal for chunks of the same items."""
    return Chunk(chunk.start, chunk.shape, chunk.pitch) if chunk.pitch else flat_chunk(chunk.start, chunk.size)
