"""Exact percentiles, by histograms of one digit of the order keys after another."""

import math
from fractions import Fraction

import numpy as np

from gpucli.files.source import Source
from gpucli.passes.digits import RADIX, Bucket, count_digits, read_digit_counts
from gpucli.plan.operation import Program
from gpucli.plan.phase import ChunkPhase, Rounds, Segment, Work
from gpucli.plan.sweep import Sweep
from gpucli.values.evaluation import Columns
from gpucli.values.keys import order_keys, value_of
from gpucli.values.query import Query
from gpucli.values.types import Array


def percentiles(source: Source, query: Query, wanted: tuple[float, ...]) -> Program[list[Fraction]]:
    """Interpolated as np.percentile does. The query must keep only finite values. There are none if it keeps none."""
    element, phase = query.value.type, _CountDigits(query)
    whole = Bucket.whole(element)
    counts = {whole: (yield from Sweep(phase, source, given=whole).state())}

    def value_at(rank: int) -> Program[Fraction]:
        bucket = whole
        while bucket.place >= 0:
            if bucket not in counts:
                counts[bucket] = yield from Sweep(phase, source, given=bucket).state()
            bucket, _ = bucket.holding(rank, counts[bucket])
        return Fraction(value_of(bucket.low, element).item())

    count, found = int(counts[whole][0].sum()), []
    for percent in wanted if count else ():
        rank = Fraction(percent) / 100 * (count - 1)
        below = yield from value_at(math.floor(rank))
        above = yield from value_at(math.ceil(rank))
        found.append(below + (above - below) * (rank % 1))
    return found


class _CountDigits(ChunkPhase[Array]):
    """It is given the Bucket to count in."""

    def __init__(self, query: Query) -> None:
        self.query, self.element = query, query.value.type

    def start(self) -> Array:
        return np.zeros((self.element.size, RADIX), np.int64)

    def on_chunk(self, work: Work, segment: Segment[Array]) -> Rounds[Array]:
        counts = count_digits(work.gpu, "render.digits", work.items, self.query, bucket=segment.given)
        yield
        return read_digit_counts(counts)

    def on_numpy(self, columns: Columns, segment: Segment[Array]) -> Array:
        keys, bucket = order_keys(self.query.kept_values(columns), self.element), segment.given
        digits = keys[(bucket.low <= keys) & (keys <= bucket.high)].astype("<u8").view("u1").reshape(-1, 8)
        return np.stack([np.bincount(digits[:, place], minlength=RADIX) for place in range(self.element.size)])

    def merge(self, earlier: Array, later: Array) -> Array:
        return earlier + later
