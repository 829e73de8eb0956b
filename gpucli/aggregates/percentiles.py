"""Exact percentiles without sorting: each sweep counts the keys in equal parts of the ranges that hold the ranks."""

import re
import struct
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpucli.aggregates.extremes import Extremes
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.gpu.recording import Rounds
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.errors import BadInput
from gpucli.passes.items import reader_for, value_settings
from gpucli.passes.segments import SegmentPlace, segment_table
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import Phase, Segment, Work
from gpucli.plan.sweep import Sweep
from gpucli.types.elements import Array
from gpucli.types.keys import narrow_keys, order_keys, values_of

MOST_BINS = 2048  # They fit the workgroup memory of any adapter, and take a key of 32 bits in three sweeps.
_MOST_PERCENTILES = 1001


class Percentile(NamedTuple):
    name: str  # Of its field.
    fraction: Fraction  # From 0 to 1. Its denominator is at most 10^9, which wgsl/sort/pick_ranks.wgsl relies on.

    def place_among(self, count: Any) -> tuple[Any, Any]:
        """The rank at or below it, and how far it lies past that, over the denominator. It takes arrays too."""
        rank, past = divmod((count - 1) * self.fraction.numerator, self.fraction.denominator)
        return rank, past

    def between(self, lower: Array, upper: Array, past: Any) -> Array:
        """Linear interpolation in f64, from the nearer end. It divides last, so that 3 and 10 give 7.9 at 0.7.

        Times keep their type instead, and round down to a tick.
        """
        whole = self.fraction.denominator
        if lower.dtype.kind in "mM":
            wholes, rest = np.divmod(upper.view("u8") - lower.view("u8"), np.uint64(whole))  # So nothing overflows.
            past = np.asarray(past).astype("u8")
            return np.asarray(lower.view("u8") + wholes * past + rest * past // np.uint64(whole)).view(lower.dtype)
        lower, upper = lower.astype(np.float64) + 0, upper.astype(np.float64) + 0  # Adding 0 makes a zero positive.
        gap = upper - lower
        found: Array = np.where(2 * past <= whole, lower + gap * past / whole, upper - gap * (whole - past) / whole)
        if not np.isfinite(found).all():  # The gap overflowed.
            found = np.where(np.isfinite(found), found, lower * ((whole - past) / whole) + upper * (past / whole))
        return np.clip(found, lower, upper)

    def figure(self, lower: Any, upper: Any, past: int) -> Any:
        """`between` two items. From 2^53 on an f64 would miss integers, so there it gives the nearest of those."""
        if lower.dtype.kind in "iu" and max(abs(int(lower)), abs(int(upper))) > 2**53:
            exact = int(lower) + (int(upper) - int(lower)) * Fraction(past, self.fraction.denominator)
            return round(exact) if abs(exact) > 2**53 else float(exact)
        found = self.between(lower, upper, past)[()]
        return found if lower.dtype.kind in "mM" else float(found)


def parse_percentiles(texts: Sequence[str]) -> tuple[Percentile, ...]:
    """In the order given, without repeats."""
    found: dict[Percentile, None] = {}
    for text in (part.strip() for each in texts for part in each.split(",")):
        match = re.fullmatch(r"(?=\.?[0-9])([0-9]{0,3})(?:\.([0-9]{0,7}?)0*)?", text)
        if not match or Fraction(text) > 100:
            raise BadInput(
                f"--percentiles takes numbers from 0 to 100 with up to 7 decimals, as in 1,50,99.9; not {text[:40]!r}"
            )
        name = f"p{int(match[1] or 0)}" + (f"_{match[2]}" if match[2] else "")
        found[Percentile(name, Fraction(text) / 100)] = None
    if len(found) > _MOST_PERCENTILES:
        raise BadInput(f"--percentiles takes at most {_MOST_PERCENTILES:,} numbers, not {len(found):,}")
    return tuple(found)


class _Bucket(NamedTuple):
    """The 2^bits keys from `low`, and how many finite values come before them."""

    low: int
    bits: int
    before: int = 0


class CountInBuckets(Phase[Array]):
    """It is given buckets. Its state has a row for each, with the exact counts of its `bins` parts.

    It counts order keys, so the two zeros are one value. A key in no bucket is not counted.
    """

    def __init__(self, query: Query, label: str) -> None:
        self.query, self.label, self.element = query, label, query.value.type
        self.bins = MOST_BINS if self.element.size > 2 else 256  # Fewer are quicker to read, where they cost no sweep.

    def shift_of(self, bucket: _Bucket) -> int:
        return max(0, bucket.bits - (self.bins.bit_length() - 1))

    def start(self) -> Array:
        return np.zeros(1, np.int64)  # It broadcasts.

    def on_gpu(self, work: Work, segments: Sequence[Segment[Array]]) -> Rounds[list[Array]]:
        gpu = work.gpu
        pairs = [(segment, bucket) for segment in segments for bucket in segment.given]
        places = [SegmentPlace(segment.first, segment.chunk.size, line) for line, (segment, _) in enumerate(pairs)]
        span, size = 16 * gpu.tuning.histogram_steps * gpu.tuning.workgroup_size, 4 * self.bins * len(pairs)
        table, counts = segment_table(places, span), gpu.zeroed(f"{self.label}.clear", size)
        settings, inputs = reader_for(gpu, self.label, work.items, self.query, quads=True)
        gpu.dispatch(
            self.label,
            gpu.kernel(
                "reduce/bucket_counts", {**settings, **value_settings(self.element), "BINS": self.bins, "SPAN": span}
            ),
            table.all_pieces,
            work.items.nbytes * ceil_div(len(pairs), len(segments)),
            **inputs,
            **table.inputs,
            buckets=b"".join(struct.pack("<QI4x", bucket.low, self.shift_of(bucket)) for _, bucket in pairs),
            counts=counts,
        )
        counted = gpu.download(counts.part(0, size))
        yield
        rows = np.frombuffer(counted.data, "<u4").reshape(-1, self.bins)
        return np.split(rows, np.cumsum([len(segment.given) for segment in segments[:-1]], dtype=np.int64))

    def on_numpy(self, columns: Columns, segment: Segment[Array]) -> Array:
        keys = narrow_keys(self.query.kept_values(columns), self.element)
        rows = []
        for bucket in segment.given:
            shift = self.shift_of(bucket)
            last = min(bucket.low + (self.bins << shift) - 1, self.element.all_bits)
            inside = keys.compress((bucket.low <= keys) & (keys <= last))
            rows.append(np.bincount(((inside - bucket.low) >> shift).astype(np.intp), minlength=self.bins))
        return np.stack(rows)

    def merge(self, earlier: Array, later: Array) -> Array:
        return earlier + later


def foreseeable(phase: CountInBuckets, like: Sweep[Any]) -> Sweep[Array]:
    """A sweep that needs the same kernels as those of `values_at_ranks`."""
    return Sweep(phase, like.source, given=[_Bucket(0, 0)], uploads=like.uploads)


def values_at_ranks(
    planner: Planner, phase: CountInBuckets, like: Sweep[Any], found: Extremes, ranks: Collection[int]
) -> Program[dict[int, Any]]:
    """Among the finite values, of which there must be some. `like` is the sweep that found their extremes.

    Ranks share each sweep, as far as their counts fit a small part of the memory. Values that are not finite lie
    outside the extremes, so no condition need drop them.
    """
    element, most_buckets = phase.element, max(1, planner.gpu_memory // 8 // (4 * phase.bins))
    low, high = order_keys(np.array([found.low, found.high], element.dtype), element).tolist()
    buckets = dict.fromkeys(ranks, _Bucket(low, (high - low).bit_length()))
    buckets |= {rank: _Bucket(key, 0) for rank, key in ((0, low), (found.finite - 1, high)) if rank in buckets}
    while wide := list(dict.fromkeys(bucket for bucket in buckets.values() if bucket.bits))[:most_buckets]:
        counts = yield from Sweep(phase, like.source, given=wide, uploads=like.uploads).state()
        ends = dict(zip(wide, counts.cumsum(axis=1), strict=True))
        for rank, bucket in buckets.items():
            if bucket in ends:
                part, shift = int(ends[bucket].searchsorted(rank - bucket.before, "right")), phase.shift_of(bucket)
                skipped = int(ends[bucket][part - 1]) if part else 0
                buckets[rank] = _Bucket(bucket.low + (part << shift), shift, bucket.before + skipped)
    keys = np.array([bucket.low for bucket in buckets.values()], np.uint64)
    return dict(zip(buckets, values_of(keys, element), strict=True))
