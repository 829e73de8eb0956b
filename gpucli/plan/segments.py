"""The segments of `--offsets`, and how a flat array is cut into chunks along them."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.ground.text import counted
from gpucli.io.source import Source
from gpucli.passes.lines import EvenLines, Lines, RaggedLines
from gpucli.plan.chunks import Chunk

_ITEMS_FOR_A_SEGMENT = 16  # A chunk has at most one for so many items of its limit, which bounds what they take.


class Offsets(NamedTuple):
    """A file of integers that start at 0 and never fall. They are read as they are needed."""

    source: Source
    total: int  # The last of them.
    has_repeats: bool

    @staticmethod
    def checked(source: Source) -> "Offsets":
        layout = source.layout
        if layout.is_record or layout.fields[0].element.kind not in ("signed", "unsigned"):
            raise BadInput(f"the --offsets file holds {layout.name}; offsets must be integers")
        if not source.length or source.length != max(source.shape, default=1):
            raise BadInput(f"the --offsets file has the shape {source.shape}; n segments take a list of n + 1 offsets")
        last, has_repeats = source.items(0, 1), False
        if last[0]:
            raise BadInput(f"--offsets must start at 0, not {last[0]}; {_FROM_LENGTHS}")
        for start, block in source.at_offset(1, (source.length - 1,)).blocks():
            earlier = np.concatenate([last, block[:-1]])
            if (falls := block < earlier).any():
                at = int(falls.argmax())
                fall = f"{earlier[at]} is followed by {block[at]} at position {start + at + 1}"
                raise BadInput(f"--offsets must rise, but {fall}; {_FROM_LENGTHS}")
            last, has_repeats = block[-1:], has_repeats or bool((block == earlier).any())
        return Offsets(source, int(last[0]), has_repeats)


_FROM_LENGTHS = "'gpucli scan --exclusive --append-total' makes offsets of lengths"


class Segments(NamedTuple):
    """Like an Axis, for lines that lie end to end and differ in length."""

    offsets: Source
    item_count: int
    has_empty_lines: bool
    origin: int  # What positions count from.

    @staticmethod
    def of(source: Source, offsets: Offsets) -> "Segments":
        if offsets.total != source.length:
            raise BadInput(f"--offsets ends at {offsets.total:,}, but the input has {counted(source.length, 'item')}")
        # A library would decode a whole block for each offset that is looked up.
        lookup = offsets.source.copied_where(lambda storage: storage.is_decoded)
        return Segments(lookup, source.length, offsets.has_repeats, source.first_position)

    @property
    def result_shape(self) -> tuple[int]:
        return (self.offsets.length - 1,)

    def scanned_shape(self, append: bool) -> tuple[int]:
        return (self.item_count + append * self.result_shape[0],)

    def chunks(self, limit: int) -> Iterator[Chunk]:
        """As many whole segments as fit, or else the parts of one."""
        line, (count,) = 0, self.result_shape
        while line < count:
            start, ends = self._offset(line), range(line + 1, min(count, line + _most_segments(limit)) + 1)
            fitting = bisect.bisect_right(ends, start + limit, key=self._offset)
            size = self._offset(line + max(fitting, 1)) - start
            if fitting:
                yield Chunk(start, (1, size, 1), first_line=line, segments=fitting)
            for row in () if fitting else range(0, size, limit):
                yield Chunk(start + row, (1, min(limit, size - row), 1), 0, line, row, ends_lines=row + limit >= size)
            line += max(fitting, 1)

    def largest_chunk(self, limit: int) -> Chunk | None:
        """For a dry run. No real one has more items or more segments."""
        count = min(self.result_shape[0], _most_segments(limit))
        return Chunk(0, (1, min(limit, self.item_count), 1), first_line=-1, segments=count) if count else None

    def lines_of(self, chunk: Chunk) -> Lines:
        if not chunk.segments:
            return EvenLines(*chunk.shape)
        if chunk.first_line < 0:  # It stands for them all.
            return RaggedLines(np.linspace(0, chunk.size, chunk.segments + 1, dtype=np.int32))
        offsets = self.offsets.items(chunk.first_line, chunk.segments + 1)
        return RaggedLines((offsets - offsets[0]).astype(np.int32))

    def first_position(self, chunk: Chunk) -> int:
        return self.origin + chunk.start

    def is_scattered(self, limit: int) -> bool:
        return False

    def output_runs(self, chunk: Chunk, append: bool) -> list[tuple[int, int]]:
        ended = chunk.segments or chunk.ends_lines
        return [(chunk.start + append * chunk.first_line, chunk.size + append * ended)]

    def _offset(self, line: int) -> int:
        return int(self.offsets.items(line, 1)[0])


def _most_segments(limit: int) -> int:
    return max(1, limit // _ITEMS_FOR_A_SEGMENT)
