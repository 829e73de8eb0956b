"""A sweep: a program's request to fold a phase over a source."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from gpucli.files.sinks import ArraySpec, Sink
from gpucli.files.source import Source
from gpucli.ground.arithmetic import ceil_div
from gpucli.plan.chunks import Chunk, flat_chunk
from gpucli.plan.phase import Phase, State
from gpucli.values.types import Array
from gpucli.values.wgsl_load import PACKED_BITS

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


class Sweep(NamedTuple, Generic[State]):
    phase: Phase[State]
    source: Source  # Column 0.
    sink: Sink | None = None
    given: Any = None  # What the phase needs to know of this array alone, so that many arrays can share the phase.
    beside: tuple[ColumnSource, ...] = ()  # Columns 1 and up.
    part: range | None = None  # Of the source's items. By default, all.
    before: State | None = None  # The state of all that precedes `part`, if not the phase's start.
    fixed_chunks: Sequence[Chunk] | None = None  # In place of those that the phase would cut.

    def state(self) -> Generator["Sweep[Any]", Any, State]:
        """Within a program, `yield from` this has the sweep run, and gives its chunks' states merged in order."""
        state: State = yield self
        return state

    @property
    def columns(self) -> tuple[ColumnSource, ...]:
        return ColumnSource(self.source), *self.beside

    @property
    def positions(self) -> range:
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
