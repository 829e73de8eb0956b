"""A sweep: a program's request to fold a phase over a source."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns
from gpucli.expr.tree import FIRST_HANDED_BACK, INPUT, POSITIONS
from gpucli.io.source import Source
from gpucli.io.write.sinks import ArraySpec, Sink
from gpucli.passes.items import Positions
from gpucli.plan.chunks import Chunk
from gpucli.plan.columns import Upload, bytes_sent_for_an_item, is_sent_smaller, upload_of
from gpucli.plan.phase import Phase, State
from gpucli.plan.uploads import Uploads
from gpucli.types.elements import Array

_NOTHING = ArraySpec(np.dtype("u1"), None)


class Sweep(NamedTuple, Generic[State]):
    """Without a sink, whatever the phase writes is discarded."""

    phase: Phase[State]
    source: Source
    sink: Sink | None = None
    given: Any = None  # What the phase needs to know of this array alone, so that many arrays can share the phase.
    part: range | None = None  # Of the source's items. By default, all.
    before: State | None = None  # The state of all that precedes `part`, if not the phase's start.
    fixed_chunks: Sequence[Chunk] | None = None  # In place of those that the phase would cut.
    uploads: Uploads | None = None

    def state(self) -> Generator["Sweep[Any]", Any, State]:
        """Within a program, `yield from` this has the sweep run, and gives its chunks' states merged in order."""
        state: State = yield self
        return state

    @property
    def columns(self) -> dict[int, Source]:
        """The stored columns that the phase reads, by number."""
        numbers = sorted(self.phase.columns - {POSITIONS})
        return {number: self.source.column(number) for number in numbers if number < FIRST_HANDED_BACK}

    @property
    def full_columns(self) -> dict[int, Source]:
        """Those of which a GPU gets every item."""
        return {number: each for number, each in self.columns.items() if number == INPUT or not is_sent_smaller(each)}

    def uploads_for(self, chunk: Chunk) -> dict[int, Upload]:
        columns = self.columns.items()
        return {at: Upload.as_stored(each, chunk) if at == INPUT else upload_of(each, chunk) for at, each in columns}

    @property
    def item_size(self) -> int:
        """The bytes that NumPy reads for each item, or the input's if that is more. It sizes the chunks."""
        return max(self.source.layout.stride, sum(each.layout.stride for each in self.full_columns.values()))

    @property
    def sent_size(self) -> int:
        """The same for a GPU."""
        return max(bytes_sent_for_an_item(self.source), sum(map(bytes_sent_for_an_item, self.full_columns.values())))

    def fits_in(self, size: int) -> bool:
        """Whether all that it could read of the source takes at most so many bytes."""
        return self.source.length * self.sent_size <= size

    def ends_with(self, chunk: Chunk) -> bool:
        if self.fixed_chunks is not None:
            return chunk == self.fixed_chunks[-1]
        return chunk.start + chunk.size == self.positions.stop

    def positions_in_file(self, chunk: Chunk) -> Positions:
        return Positions(self.source.first_position + chunk.start, chunk.shape[2], chunk.pitch)

    def read(self, chunk: Chunk) -> Columns:
        """For NumPy: the chunk's columns, in new arrays."""
        arrays = {number: _read(column, chunk) for number, column in self.columns.items()}
        if POSITIONS in self.phase.columns:
            runs = [np.arange(start, start + length, dtype="<i8") for start, length in chunk.runs(0, chunk.size)]
            arrays[POSITIONS] = np.concatenate(runs or [np.arange(0)]) + self.source.first_position
        return Columns(arrays, chunk.size, self.source.first_position + chunk.start)

    @property
    def positions(self) -> range:
        """Those of the source's items that it covers, from 0 whatever --rows left out."""
        return range(self.source.length) if self.part is None else self.part

    @property
    def first_state(self) -> State:
        return self.phase.start() if self.before is None else self.before

    def typical_chunk(self, limit: int) -> Chunk | None:
        """The one that a dry run takes for them all."""
        if self.fixed_chunks is not None:
            return max(self.fixed_chunks, key=lambda chunk: chunk.size, default=None)
        return self.phase.largest_chunk(limit) or next(self.chunks(limit), None)

    def chunks(self, limit: int) -> Iterator[Chunk]:
        if self.fixed_chunks is not None:
            return iter(self.fixed_chunks)
        positions = self.positions
        return self.phase.chunks(positions.start, positions.stop, limit)


def _read(column: Source, chunk: Chunk) -> Array:
    data = np.empty(chunk.size * column.layout.stride, np.uint8)
    column.read_runs(chunk.runs(0, chunk.size), data.data)
    return data.view(column.layout.stored)


def discarding_sink() -> Sink:
    return Sink(_NOTHING)
