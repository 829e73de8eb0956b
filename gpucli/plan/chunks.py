"""How an array is cut into chunks: flat, or for `--axis`, which sees it as (outer, length, inner)."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from gpucli.ground.errors import BadInput
from gpucli.io.source import MOST_AXES
from gpucli.passes.lines import EvenLines

GRAIN = 8  # Flat chunks start on multiples of this, so that packed bits start on a byte.
# A line that spans chunks is merged on the host, which gets one state for at least this many items.
_FEWEST_ROWS = 256


class Chunk(NamedTuple):
    """A box of items, which kernels see as (outer, length, inner). A flat chunk is (1, n, 1).

    In a scope of lines, it has some of them whole, or else a part of each of a few.
    """

    start: int
    shape: tuple[int, int, int]
    pitch: int = 0  # From one row of `inner` items to the next in the source, if they are apart.
    first_line: int = 0  # Lines are numbered as their results are.
    first_row: int = 0  # How far along its lines it starts.
    ends_lines: bool = True
    segments: int = 0  # If it is flat and holds whole segments of --offsets: how many.

    @property
    def has_whole_lines(self) -> bool:
        return self.ends_lines and not self.first_row

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    def runs(self, first: int, count: int) -> Iterator[tuple[int, int]]:
        """Where `count` of the chunk's items from `first` lie in the source: (start, length) pairs."""
        width = self.shape[2] if self.pitch else self.size
        while count:
            row, column = divmod(first, width)
            length = min(count, width - column)
            yield self.start + row * self.pitch + column, length
            first, count = first + length, count - length


def whole_grains(items: int) -> int:
    """Rounded down, but at least one grain."""
    return max(GRAIN, items // GRAIN * GRAIN)


def flat_chunk(start: int, size: int) -> Chunk:
    return Chunk(start, (1, size, 1))


class NamedAxis(int):
    """One that --axis gives by its name. Each input has its own number for that, and this one is out of any range."""

    name: str

    @staticmethod
    def of(name: str, place: int) -> "NamedAxis":
        axis = NamedAxis(MOST_AXES + place)
        axis.name = name
        return axis


class Axis(NamedTuple):
    """One axis of an array, or neighbouring ones as if they were one. Each line has `length` items, `inner` apart.

    A second such run of axes may lie within `inner`. A line then has `second[0]` items in place of each of those.
    """

    shape: tuple[int, ...]
    numbers: tuple[int, ...]  # Rising, and never negative.
    outer: int
    length: int
    inner: int
    second: tuple[int, int] = (1, 1)  # That run's length and inner.
    runs: int = 1  # With over two, the array must be transposed first.

    @staticmethod
    def of(shape: tuple[int, ...], *numbers: int) -> "Axis":
        for number in numbers:
            if not -len(shape) <= number < len(shape):
                raise BadInput(f"--axis {number} is out of range for a {len(shape)}-D array")
        chosen = tuple(sorted({number % len(shape) for number in numbers}))
        if len(chosen) < len(numbers):
            raise BadInput(f"--axis {','.join(map(str, numbers))} names an axis twice, of a {len(shape)}-D array")
        long_axes = [axis for axis, extent in enumerate(shape) if extent != 1]  # The others part no runs.
        runs = [list(run) for is_chosen, run in itertools.groupby(long_axes, chosen.__contains__) if is_chosen]
        first, *later = runs or [list(chosen[:1])]
        sizes = [(math.prod(shape[run[0] : run[-1] + 1]), math.prod(shape[run[-1] + 1 :])) for run in (first, *later)]
        second = sizes[1] if later else (1, 1)
        return Axis(shape, chosen, math.prod(shape[: first[0]]), *sizes[0], second, len(sizes))

    @property
    def result_shape(self) -> tuple[int, ...]:
        return tuple(extent for axis, extent in enumerate(self.shape) if axis not in self.numbers)

    @property
    def has_empty_lines(self) -> bool:
        return any(not self.shape[axis] for axis in self.numbers)

    @property
    def grain(self) -> int:
        """The fewest items that a chunk can have."""
        return math.prod(self.second)

    def shape_with(self, *extents: int) -> tuple[int, ...]:
        """The shape, with these in place of its only axis."""
        (number,) = self.numbers
        return (*self.shape[:number], *extents, *self.shape[number + 1 :])

    def scanned_shape(self, append: bool) -> tuple[int, ...]:
        return self.shape_with(self.length + append)

    def chunks(self, limit: int) -> Iterator[Chunk]:
        """Whole lines where they fit. Otherwise the parts of a block of lines follow one another."""
        outer, length, inner, count = self.outer, self.length, self.inner, math.prod(self.result_shape)
        if self.has_empty_lines or not count:
            yield from (Chunk(0, (1, 0, min(limit, count - at)), first_line=at) for at in range(0, count, limit))
            return
        abreast = inner // self.second[0]
        if together := limit // (length * inner):
            for at in range(0, outer, together):
                yield Chunk(at * length * inner, (min(together, outer - at), length, inner), first_line=at * abreast)
            return
        width = self._width(limit)
        rows, pitch = max(1, limit // width), inner if width < inner else 0
        for at in range(outer):
            for column in range(0, inner, width):
                for row in range(0, length, rows):
                    start, line = (at * length + row) * inner + column, at * abreast + column // self.second[0]
                    shape = 1, min(rows, length - row), min(width, inner - column)
                    yield Chunk(start, shape, pitch, line, row, ends_lines=row + rows >= length)

    def largest_chunk(self, limit: int) -> Chunk | None:
        return next(self.chunks(limit), None)

    def lines_of(self, chunk: Chunk) -> EvenLines:
        (outer, rows, width), (length, inner) = chunk.shape, self.second
        if self.runs == 1 or not chunk.size:
            return EvenLines(*chunk.shape)
        return EvenLines(chunk.size // self.grain, length, inner, then=EvenLines(outer, rows, width // length))

    def first_position(self, chunk: Chunk) -> int:
        """What a position along the chunk's part of a line counts from."""
        return chunk.first_row

    def is_scattered(self, limit: int) -> bool:
        """Whether chunks jump about in the array."""
        return self.length * self.inner > limit and self._width(limit) < self.inner

    def output_runs(self, chunk: Chunk, append: bool) -> list[tuple[int, int]]:
        """Where a chunk's scan goes, as (position, length) pairs. With `append`, each line has one more item."""
        outer, length, inner = chunk.shape
        start = chunk.start if chunk.size else chunk.first_line
        if append and chunk.size:
            start += chunk.first_line // self.inner * self.inner
        placed = Chunk(start, (outer, length + (append and chunk.ends_lines), inner), chunk.pitch)
        return list(placed.runs(0, placed.size))

    def _width(self, limit: int) -> int:
        """How much of a row is in a chunk, where whole lines do not fit."""
        wanted = limit // min(self.length, _FEWEST_ROWS, math.isqrt(limit))
        return min(self.inner, max(1, wanted // self.grain) * self.grain)
