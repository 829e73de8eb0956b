"""How an array is cut into chunks: flat, or for `--axis`, which sees it as (outer, length, inner)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gpucli.ground.errors import BadInput

GRAIN = 8  # Flat chunks start on multiples of this, so that packed bits start on a byte.
# A line that spans chunks is merged on the host, which gets one state for at least this many items.
_FEWEST_ROWS = 256


class Chunk(NamedTuple):
    """A box of items, which kernels see as (outer, length, inner). A flat chunk is (1, n, 1)."""

    start: int
    shape: tuple[int, int, int]
    pitch: int = 0  # From one row of `inner` items to the next in the source, if they are apart.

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


class Axis(NamedTuple):
    """One axis of an array. It has outer * inner lines of `length` items, which lie `inner` apart."""

    shape: tuple[int, ...]
    number: int  # Never negative.

    @staticmethod
    def of(shape: tuple[int, ...], number: int) -> "Axis":
        if not -len(shape) <= number < len(shape):
            raise BadInput(f"--axis {number} is out of range for a {len(shape)}-D array")
        return Axis(shape, number % len(shape))

    @property
    def length(self) -> int:
        return self.shape[self.number]

    @property
    def outer(self) -> int:
        return math.prod(self.shape[: self.number])

    @property
    def inner(self) -> int:
        return math.prod(self.shape[self.number + 1 :])

    @property
    def reduced_shape(self) -> tuple[int, ...]:
        return self.shape_with()

    def shape_with(self, *extents: int) -> tuple[int, ...]:
        """The shape, with these in place of the axis."""
        return (*self.shape[: self.number], *extents, *self.shape[self.number + 1 :])

    def rows_before(self, first_position: int) -> int:
        """How many items --rows left out before the start of each line, given where the array starts in its file."""
        return first_position // (self.inner or 1) if self.number == 0 else 0

    def chunks(self, limit: int) -> Iterator[Chunk]:
        """Whole lines where they fit. Otherwise the parts of a block of lines follow one another."""
        outer, length, inner = self.outer, self.length, self.inner
        if not outer * length * inner:
            return
        if together := limit // (length * inner):
            for at in range(0, outer, together):
                yield Chunk(at * length * inner, (min(together, outer - at), length, inner))
            return
        width = self._width(limit)
        rows = limit // width
        for at in range(outer):
            for column in range(0, inner, width):
                for row in range(0, length, rows):
                    shape = 1, min(rows, length - row), min(width, inner - column)
                    yield Chunk((at * length + row) * inner + column, shape, inner if width < inner else 0)

    def is_scattered(self, limit: int) -> bool:
        """Whether chunks jump about in the array."""
        return self.length * self.inner > limit and self._width(limit) < self.inner

    def first_row(self, chunk: Chunk) -> int:
        """How far along its lines the chunk starts."""
        return chunk.start // self.inner % self.length

    def first_line(self, chunk: Chunk) -> int:
        """Lines are numbered as the items of `reduced_shape` are."""
        return chunk.start // (self.inner * self.length) * self.inner + chunk.start % self.inner

    def ends_lines(self, chunk: Chunk) -> bool:
        return self.first_row(chunk) + chunk.shape[1] == self.length

    def has_whole_lines(self, chunk: Chunk) -> bool:
        return chunk.shape[1] == self.length

    def output_runs(self, chunk: Chunk, append: bool) -> list[tuple[int, int]]:
        """Where a chunk's scan goes, as (position, length) pairs. With `append`, each line has one more item."""
        outer, length, inner = chunk.shape
        start = chunk.start
        if append:
            start += chunk.start // (self.length * self.inner) * self.inner
            length += self.ends_lines(chunk)
        placed = Chunk(start, (outer, length, inner), chunk.pitch)
        return list(placed.runs(0, placed.size))

    def _width(self, limit: int) -> int:
        """How many lines lie side by side in a chunk, where whole ones do not fit."""
        return min(self.inner, max(1, limit // min(self.length, _FEWEST_ROWS, math.isqrt(limit))))
