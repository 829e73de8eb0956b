"""How the items of a chunk make lines: all of one length, or ragged. Kernels and NumPy both fold over these."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpucli.gpu.recording import Inputs
from gpucli.ground.arithmetic import ceil_div
from gpucli.types.elements import Array


class Pieces(NamedTuple):
    """Lines that have been cut for one level of a reduction or a scan. Each has a piece, even if it is empty."""

    shape: str  # The file of wgsl/shapes/ that finds them.
    inputs: Inputs
    number: int
    above: "Lines | None"  # The lines that their States make. None if each piece is a whole line.


@dataclass(frozen=True)
class EvenLines:
    """A box of (outer, length, inner), with a line along the middle axis. Lines are numbered as (outer, inner)."""

    outer: int
    length: int
    inner: int
    then: "EvenLines | None" = None  # If there is a second axis to fold: the box that these lines' results make.

    @property
    def count(self) -> int:
        return self.then.count if self.then else self.outer * self.inner

    @property
    def sizes(self) -> int:
        return self.length * (self.then.length if self.then else 1)

    @property
    def bounds(self) -> Array:
        """Where each line starts once they are `end_to_end`, and where the last one ends."""
        return np.arange(self.count + 1) * self.sizes

    @property
    def box(self) -> tuple[int, int, int, int, int]:
        """The items' shape, if a line has the second axis and the fourth."""
        if not self.then:
            return 1, 1, self.outer, self.length, self.inner
        return self.then.outer, self.then.length, self.then.inner // self.inner, self.length, self.inner

    def repeated(self, results: Array) -> Array:
        """Each line's result in the place of each of its items, as a flat array."""
        outer, _, middle, _, inner = self.box
        return np.broadcast_to(results.reshape(outer, 1, middle, 1, inner), self.box).reshape(-1)

    def cut(self, span: int, needs_owners: bool = False) -> Pieces:
        each = ceil_div(self.length, span) or 1
        number, above = self.outer * each * self.inner, self.then
        if each > 1:
            above = EvenLines(self.outer, each, self.inner, self.then)
        inputs = {
            "length": self.length,
            "inner": self.inner,
            "pieces": each,
            "all_pieces": number,
            "is_last": not above,
        }
        return Pieces("lines", inputs, number, above)

    def end_to_end(self, items: Array) -> Array:
        """The flat items, a line after another."""
        return items.reshape(self.box).transpose(0, 2, 4, 1, 3).reshape(-1)

    # The rest is for NumPy's steps. There is no `then`, and no line is empty.

    def shaped(self, items: Array) -> Array:
        """The items, in a shape that goes with what `spread` gives."""
        return items.reshape(self.outer, self.length, self.inner)

    def spread(self, results: Array) -> Array:
        """Each line's result, beside each of its items."""
        return results.reshape(self.outer, 1, self.inner)

    def reduce(self, ufunc: np.ufunc, items: Array, dtype: Any = None) -> Array:
        return np.asarray(ufunc.reduce(self.shaped(items), axis=1, dtype=dtype or items.dtype.type)).reshape(-1)

    def first(self, marks: Array) -> Array:
        """The position of each line's first mark. Each must have one."""
        return np.asarray(self.shaped(marks).argmax(axis=1)).reshape(-1)

    def at(self, items: Array, positions: Array) -> Array:
        firsts = np.arange(0, len(items), self.length * self.inner)[:, None, None] + np.arange(self.inner)
        return np.asarray(items.take((firsts + self.spread(positions) * self.inner).reshape(-1)))


class RaggedLines:
    """Lines that lie end to end. A position along one counts from the first line's start."""

    inner, then = 1, None

    def __init__(self, bounds: Array) -> None:
        """Where each starts, and where the last one ends."""
        self.bounds, self.starts, self.count = bounds, bounds[:-1], len(bounds) - 1

    @functools.cached_property
    def sizes(self) -> Array:
        return np.diff(self.bounds)

    @property
    def length(self) -> int:
        """That of an average line."""
        return int(self.bounds[-1]) // self.count

    def cut(self, span: int, needs_owners: bool = False) -> Pieces:
        """With `needs_owners`, a kernel can tell each piece's line."""
        bounds, above = self.bounds, None
        if self.sizes.max() > span:
            above = RaggedLines(np.append(0, np.maximum(1, (self.sizes + span - 1) // span).cumsum()))
            places = np.arange(above.bounds[-1]) - above.spread(above.starts)
            bounds = np.append(above.spread(self.starts) + span * places, self.bounds[-1])
        inputs: Inputs = {"bounds": _as_words(bounds), "all_pieces": len(bounds) - 1, "is_last": not above}
        if needs_owners:
            owners = above.spread(np.arange(self.count)) if above else np.arange(self.count)
            inputs = {**inputs, "owners": _as_words(np.append(owners, self.count))}
        return Pieces("segments", inputs, len(bounds) - 1, above)

    def end_to_end(self, items: Array) -> Array:
        return items

    def shaped(self, items: Array) -> Array:
        return items

    def spread(self, results: Array) -> Array:
        return np.repeat(results, self.sizes)

    repeated = spread

    def reduce(self, ufunc: np.ufunc, items: Array, dtype: Any = None) -> Array:
        return ufunc.reduceat(items, self.starts, dtype=dtype or items.dtype.type)

    def first(self, marks: Array) -> Array:
        marked = np.flatnonzero(marks)
        return marked[marked.searchsorted(self.starts)]

    def at(self, items: Array, positions: Array) -> Array:
        return items.take(positions)


Lines = EvenLines | RaggedLines


def count_in(lines: Lines, marks: Array) -> Array | int:
    return int(np.count_nonzero(marks)) if lines.count == 1 else lines.reduce(np.add, marks, np.int64)


def _as_words(numbers: Array) -> bytes:
    return numbers.astype("<i4", copy=False).tobytes()
