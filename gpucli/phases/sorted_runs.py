"""Sorted runs in a temporary file, cut into slices that cover the same keys. Sorting each slice merges the runs."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gpucli.io.source import Source
from gpucli.plan.chunks import Chunk, flat_chunk
from gpucli.types.elements import Array

Slice = list[range]  # A part of each run.
KeysOf = Callable[[Array], Array]  # The order keys of some of the file's items.
_BLOCK = 4096  # Reading so many keys at once costs less than going on by halves.
_LONGEST_STEP_READ_THROUGH = 32 << 10  # In bytes. Reading so many more costs less than a read of its own.


def ranges_of(lengths: Iterable[int]) -> list[range]:
    """Where things of these lengths lie, end to end."""
    return [range(*ends) for ends in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def size_of(parts: Slice) -> int:
    return sum(map(len, parts))


def slices_by_key(runs: Source, lengths: Sequence[int], keys_of: KeysOf, limit: int) -> list[Slice]:
    """Each has all the items of its keys. They come in the order of those, and none is empty.

    One with over `limit` items has a single key.
    """
    wholes = ranges_of(lengths)
    if runs.length <= limit:
        return [wholes] if runs.length else []
    # More runs mean shorter steps, so the samples grow with the square of their number. Past a point, it is quicker to
    # read everything than to fetch each.
    step = max(1, limit // (4 * len(wholes)))
    kind = _StreamedRun if step * runs.layout.stride <= _LONGEST_STEP_READ_THROUGH else _ProbedRun
    sampled = [kind(runs.at_offset(whole.start, (len(whole),)), keys_of, step) for whole in wholes]
    # Between two of these keys lie at most half the limit's worth of whole steps, and under one more from each run.
    splitters = np.unique(np.sort(np.concatenate([run.samples for run in sampled]))[:: max(1, limit // (2 * step))])
    # A row for each place where a slice may end, with its position in each run.
    cuts = np.column_stack(
        [
            whole.start + np.concatenate([[0], run.bounds(splitters).ravel(), [len(whole)]])
            for whole, run in zip(wholes, sampled, strict=True)
        ]
    )
    sizes = cuts.sum(axis=1).tolist()
    slices, at = [], 0
    while sizes[at] < sizes[-1]:
        at = bisect.bisect_right(sizes, sizes[at]) - 1
        following = max(at + 1, bisect.bisect_right(sizes, sizes[at] + limit) - 1)
        slices.append(list(map(range, cuts[at].tolist(), cuts[following].tolist())))
        at = following
    return slices


def end_to_end(source: Source, slices: Sequence[Slice]) -> tuple[Source, list[Chunk]]:
    """The slices as one array, and the chunk that each is of it."""
    chunks = [flat_chunk(each.start, len(each)) for each in ranges_of(map(size_of, slices))]
    return source.picked([part for each in slices for part in each if part]), chunks


class _ProbedRun:
    """One of a few runs. It reads only its samples, and the keys near each bound."""

    def __init__(self, run: Source, keys_of: KeysOf, step: int) -> None:
        self._run, self._keys_of, self._step = run, keys_of, step
        lasts = [range(at, at + 1) for at in range(step - 1, run.length, step)]
        self.samples = keys_of(run.picked(lasts).items(0, len(lasts)))  # The last key of each whole step.

    def bounds(self, keys: Array) -> Array:
        """A row for each key: where its items start in the run, and where they end."""
        return np.array([[self._count_below(key, is_inclusive) for is_inclusive in (False, True)] for key in keys])

    def _count_below(self, key: np.generic, is_inclusive: bool) -> int:
        def among(keys: Array) -> int:
            return int(keys.searchsorted(key, "right" if is_inclusive else "left"))

        start = self._step * among(self.samples)
        stop = min(start + self._step - 1, self._run.length)
        while stop - start > _BLOCK:
            middle = (start + stop) // 2
            start, stop = (middle + 1, stop) if among(self._keys_at(middle, 1)) else (start, middle)
        return start + among(self._keys_at(start, stop - start)) if start < stop else start

    def _keys_at(self, start: int, count: int) -> Array:
        return self._keys_of(self._run.items(start, count))


class _StreamedRun:
    """One of many runs. It finds the same samples and bounds, each by reading the run through in large blocks."""

    def __init__(self, run: Source, keys_of: KeysOf, step: int) -> None:
        self._run, self._keys_of = run, keys_of
        lasts = np.empty(run.length // step, run.layout.stored)
        for start, items in run.blocks():
            lasts[start // step : (start + len(items)) // step] = items[step - 1 - start % step :: step]
        self.samples = keys_of(lasts).copy()  # A view would keep the rest of those items too.

    def bounds(self, keys: Array) -> Array:
        bounds = np.zeros((len(keys), 2), np.int64)
        for _, items in self._run.blocks():
            own = np.ascontiguousarray(self._keys_of(items))
            bounds[:, 0] += own.searchsorted(keys, "left")
            bounds[:, 1] += own.searchsorted(keys, "right")
        return bounds
