"""Exact percentiles, by histograms of one digit of the order keys after another."""

import functools
import math
from fractions import Fraction

import numpy as np

from gpucli.files.sinks import Sink
from gpucli.files.source import Source
from gpucli.ops.base import Chunk, Phase, Runner, Work
from gpucli.ops.keys import order_keys, value_of
from gpucli.ops.radix import RADIX, Bucket, Order, count_digits
from gpucli.ops.selection import Column
from gpucli.values.layout import Array


def percentiles(runner: Runner, source: Source, column: Column, wanted: tuple[float, ...]) -> list[Fraction] | None:
    """Interpolated as np.percentile does. The column must hold only finite values. None if it is empty."""
    whole = Bucket.whole(column.field)

    @functools.cache
    def counts(bucket: Bucket) -> Array:
        return runner.fold(_CountDigits(column, bucket), source)

    def value_at(rank: int) -> Fraction:
        bucket = whole
        while bucket.place >= 0:
            bucket, _ = bucket.holding(rank, counts(bucket))
        return Fraction(value_of(bucket.low, column.field).item())

    def percentile(rank: Fraction) -> Fraction:
        below = value_at(math.floor(rank))
        return below + (value_at(math.ceil(rank)) - below) * (rank % 1)

    count = int(counts(whole)[0].sum())
    return [percentile(Fraction(percent) / 100 * (count - 1)) for percent in wanted] if count else None


class _CountDigits(Phase[Array]):
    def __init__(self, column: Column, bucket: Bucket) -> None:
        self.column, self.bucket = column, bucket
        self.scratch_bytes = self.widest_bytes = max(1, column.scratch_bytes)

    def start(self) -> Array:
        return np.zeros((self.column.field.size, RADIX), np.int64)

    def on_gpu(self, work: Work, before: Array) -> Array:
        items, order = self.column.on_gpu(work), Order(self.column.field)
        return count_digits(work.gpu, "render.digits", items, order, self.column.filter, self.bucket)

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: Array) -> Array:
        keys = order_keys(self.column.values(items), self.column.field)
        digits = keys[(self.bucket.low <= keys) & (keys <= self.bucket.high)].astype("<u8").view("u1").reshape(-1, 8)
        return np.stack([np.bincount(digits[:, place], minlength=RADIX) for place in range(self.column.field.size)])

    def merge(self, earlier: Array, later: Array) -> Array:
        return earlier + later
