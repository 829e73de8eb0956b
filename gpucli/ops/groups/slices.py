"""Cuts sorted runs in a temporary file into slices, each of which holds all that they have of its keys."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpucli.files.source import Source
from gpucli.plan.chunks import Chunk, flat_chunk
from gpucli.values.types import Array

Slice = list[range]  # A part of each run.
_BLOCK = 4096  # Reading so many keys at once costs less than going on by halves.


def slices_by_key(runs: Source, lengths: Sequence[int], keys_of: Callable[[Array], Array], limit: int) -> list[Slice]:
    """In the order of their keys, and none empty. One with over `limit` items has a single key.

    `keys_of` gives the order keys of the file's items.
    """
    wholes = [range(*ends) for ends in itertools.pairwise(itertools.accumulate(lengths, initial=0))]
    if runs.length <= limit:
        return [wholes] if runs.length else []
    step = max(1, limit // (4 * len(wholes)))
    sampled = [_SampledRun(runs, keys_of, whole, step) for whole in wholes]
    # Between two of these keys lie at most half the limit's worth of whole steps, and under one more from each run.
    splitters = np.unique(np.sort(np.concatenate([run.samples for run in sampled]))[:: max(1, limit // (2 * step))])
    cuts = np.array([[run.whole.start, *run.bounds(splitters), run.whole.stop] for run in sampled]).T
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
    ends = itertools.accumulate((sum(map(len, each)) for each in slices), initial=0)
    chunks = [flat_chunk(start, stop - start) for start, stop in itertools.pairwise(ends)]
    return source.picked([part for each in slices for part in each if part]), chunks


class _SampledRun:
    def __init__(self, runs: Source, keys_of: Callable[[Array], Array], whole: range, step: int) -> None:
        self.whole, self._runs, self._keys_of, self._step = whole, runs, keys_of, step
        lasts = [range(at, at + 1) for at in whole[step - 1 :: step]]
        self.samples = keys_of(runs.picked(lasts).items(0, len(lasts)))  # The last key of each whole step.

    def bounds(self, keys: Array) -> Iterator[int]:
        """For each key in turn: where its items start, and where they end."""
        for key in keys:
            yield self._count_below(key, is_inclusive=False)
            yield self._count_below(key, is_inclusive=True)

    def _count_below(self, key: np.generic, is_inclusive: bool) -> int:
        def among(keys: Array) -> int:
            return int(keys.searchsorted(key, "right" if is_inclusive else "left"))

        start = self.whole.start + self._step * among(self.samples)
        stop = min(start + self._step - 1, self.whole.stop)
        while stop - start > _BLOCK:
            middle = (start + stop) // 2
            start, stop = (middle + 1, stop) if among(self._keys_at(middle, 1)) else (start, middle)
        return start + among(self._keys_at(start, stop - start)) if start < stop else start

    def _keys_at(self, start: int, count: int) -> Array:
        return self._keys_of(self._runs.items(start, count))
