"""A sweep: a program's request to fold a phase over a source."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns
from gpucli.expr.tree import MASK, POSITIONS
from gpucli.expr.wgsl_load import PACKED_BITS
from gpucli.gpu.memory import Span
from gpucli.ground.arithmetic import ceil_div
from gpucli.io.source import Source
from gpucli.io.write.sinks import ArraySpec, Sink
from gpucli.passes.items import Positions
from gpucli.plan.chunks import Chunk, flat_chunk
from gpucli.plan.phase import Phase, State
from gpucli.types.elements import Array

_NOTHING = ArraySpec(np.dtype("u1"), None)


class ColumnSource(NamedTuple):
    """Where a column's items come from. It has one for each item of the input."""

    source: Source
    is_packed: bool = False  # Eight bools in a byte.

    @property
    def stride(self) -> int:
        return PACKED_BITS if self.is_packed else self.source.layout.stride

    def stored_chunk(self, chunk: Chunk) -> Chunk:
        """Packed columns go only with flat chunks, which start on a multiple of eight."""
        return flat_chunk(chunk.start // 8, ceil_div(chunk.size, 8)) if self.is_packed else chunk

    def nbytes(self, chunk: Chunk) -> int:
        return self.stored_chunk(chunk).size * self.source.layout.stride

    def read(self, chunk: Chunk) -> Array:
        stored = self.stored_chunk(chunk)
        data = np.empty(self.nbytes(chunk), np.uint8)
        self.source.read_runs(stored.runs(0, stored.size), data.data)
        if self.is_packed:
            return np.unpackbits(data, count=chunk.size, bitorder="little")
        return data.view(self.source.layout.stored)


class Uploads(dict[tuple[int, Chunk], Span]):
    """By column and chunk. Sweeps of one source that share this upload it once, if it fits half of the GPU's memory."""


class Sweep(NamedTuple, Generic[State]):
    """Without a sink, whatever the phase writes is discarded."""

    phase: Phase[State]
    source: Source
    sink: Sink | None = None
    given: Any = None  # What the phase needs to know of this array alone, so that many arrays can share the phase.
    mask: ColumnSource | None = None  # What the query's MASK column reads.
    part: range | None = None  # Of the source's items. By default, all.
    before: State | None = None  # The state of all that precedes `part`, if not the phase's start.
    fixed_chunks: Sequence[Chunk] | None = None  # In place of those that the phase would cut.
    uploads: Uploads | None = None

    def state(self) -> Generator["Sweep[Any]", Any, State]:
        """Within a program, `yield from` this has the sweep run, and gives its chunks' states merged in order."""
        state: State = yield self
        return state

    @property
    def columns(self) -> dict[int, ColumnSource]:
        """The stored columns that the phase reads, by number."""
        numbers = sorted(self.phase.columns - {POSITIONS})
        return {
            number: self.mask if number == MASK and self.mask else ColumnSource(self.source.column(number))
            for number in numbers
        }

    @property
    def item_size(self) -> int:
        """The bytes that are read for each item, or the input's if that is more. It sizes the chunks."""
        return max(
            self.source.layout.stride, sum(each.stride for number, each in self.columns.items() if number != MASK)
        )

    def fits_in(self, size: int) -> bool:
        """Whether all that it could read of the source takes at most so many bytes."""
        return self.source.length * self.item_size <= size

    def ends_with(self, chunk: Chunk) -> bool:
        if self.fixed_chunks is not None:
            return chunk == self.fixed_chunks[-1]
        return chunk.start + chunk.size == self.positions.stop

    def positions_in_file(self, chunk: Chunk) -> Positions:
        return Positions(self.source.first_position + chunk.start, chunk.shape[2], chunk.pitch)

    def read(self, chunk: Chunk) -> Columns:
        """For NumPy: the chunk's columns, in new arrays."""
        arrays = {number: column.read(chunk) for number, column in self.columns.items()}
        if POSITIONS in self.phase.columns:
            runs = [np.arange(start, start + length, dtype="<i8") for start, length in chunk.runs(0, chunk.size)]
            arrays[POSITIONS] = np.concatenate(runs) + self.source.first_position
        return Columns(arrays, chunk.size, self.source.first_position + chunk.start)

    @property
    def positions(self) -> range:
        """Those of the source's items that it covers, from 0 whatever --rows left out."""
        return range(self.source.length) if self.part is None else self.part

    @property
    def first_state(self) -> State:
        return self.phase.start() if self.before is None else self.before

    def chunks(self, limit: int) -> Iterator[Chunk]:
        if self.fixed_chunks is not None:
            return iter(self.fixed_chunks)
        positions = self.positions
        return self.phase.chunks(positions.start, positions.stop, limit)


def discarding_sink() -> Sink:
    return Sink(_NOTHING)
