"""Counts of the 8-bit digits of order keys. They plan a radix sort, and bound the keys that --top needs."""

from typing import NamedTuple

import numpy as np

from gpucli.expr.query import Query
from gpucli.gpu.assembly import Settings
from gpucli.gpu.recording import Download, Recording
from gpucli.ground.arithmetic import ceil_div
from gpucli.passes.items import Items, reader_for, value_settings
from gpucli.types.elements import Array, ElementType

RADIX = 256


class Bucket(NamedTuple):
    """The keys from `low` to `high`, which share their digits above `place`, and how many keys come before."""

    place: int
    low: int
    high: int
    before: int = 0

    @staticmethod
    def whole(element: ElementType) -> "Bucket":
        """Every key of the type."""
        return Bucket(element.size - 1, 0, element.all_bits)

    def holding(self, rank: int, counts: Array) -> tuple["Bucket", int]:
        """Given this bucket's digit counts: the part that holds the key of this rank, and its size."""
        ends = self.before + np.cumsum(counts[self.place])
        digit, width = int(np.searchsorted(ends, rank, side="right")), 1 << 8 * self.place
        size, low = int(counts[self.place, digit]), self.low + digit * width
        return Bucket(self.place - 1, low, low + width - 1, int(ends[digit]) - size), size


def digit_settings(element: ElementType, descending: bool) -> Settings:
    """For wgsl/sort/digits.wgsl."""
    return {**value_settings(element), "DESCENDING": descending, "PLACES": element.size}


def count_digits(
    gpu: Recording, label: str, items: Items, query: Query, descending: bool = False, bucket: Bucket | None = None
) -> Download:
    """Counts the digits of the matching items' sort keys, or of those of them in the bucket.

    NaN's key is the last in both directions. `read_digit_counts` decodes the download.
    """
    element, steps = query.value.type, gpu.tuning.histogram_steps
    settings, inputs = reader_for(gpu, label, items, query, quads=True)
    counts = gpu.zeroed(f"{label}.clear", 4 * element.size * RADIX)
    own = {**digit_settings(element, descending), "STEPS": steps, "BOUNDED": bool(bucket)}
    gpu.dispatch(
        label,
        gpu.kernel("sort/digit_counts", {**settings, **own}),
        ceil_div(items.capacity, 4 * steps * gpu.tuning.workgroup_size),
        items.nbytes,
        **inputs,
        low=bucket.low if bucket else 0,
        high=bucket.high if bucket else 0,
        counts=counts,
    )
    return gpu.download(counts)


def read_digit_counts(download: Download) -> Array:
    """By place, from the lowest, and by digit. Each place's counts add up to the number of keys."""
    return np.frombuffer(download.data, "<u4").reshape(-1, RADIX).astype(np.int64)


def worst_digit_counts(element: ElementType, count: int) -> Array:
    """For a dry run: every digit must be sorted. Two stand for them all, as later ones use the same memory again."""
    counts = np.zeros((min(2, element.size), RADIX), np.int64)
    counts[:, :2] = count // 2, count - count // 2
    return counts
