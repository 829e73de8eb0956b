"""Exact ranks of a whole array, without sorting: each sweep counts the keys in equal parts of their ranges."""

import struct
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpucli.aggregates.base import Aggregate
from gpucli.aggregates.percentiles import Percentiles
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.gpu.recording import Rounds
from gpucli.ground.arithmetic import ceil_div
from gpucli.io.source import Source
from gpucli.passes.arrays import ArrayPlace, array_table
from gpucli.passes.items import reader_for, value_settings
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import Phase, Portion, Work
from gpucli.plan.sweep import Sweep
from gpucli.plan.uploads import Uploads
from gpucli.scopes.whole import FoldArrays, WholeFigures
from gpucli.types.elements import Array, missing
from gpucli.types.keys import narrow_keys, order_keys, values_of

_MOST_BINS = 2048  # They fit the workgroup memory of any adapter, and take a key of 32 bits in three sweeps.


class FiniteRange(NamedTuple):
    number: int
    low: Any
    high: Any


class _Bucket(NamedTuple):
    """The 2^bits keys from `low`, and how many finite values come before them."""

    low: int
    bits: int
    before: int = 0


class _CountInBuckets(Phase[Array]):
    """It is given buckets. Its state has a row for each, with the exact counts of its `bins` parts.

    It counts order keys, so the two zeros are one value. A key in no bucket is not counted.
    """

    def __init__(self, query: Query, label: str) -> None:
        self.query, self.label, self.element = query, label, query.value.type
        self.bins = _MOST_BINS if self.element.size > 2 else 256  # Fewer are quicker to read, where they cost no sweep.

    def shift_of(self, bucket: _Bucket) -> int:
        return max(0, bucket.bits - (self.bins.bit_length() - 1))

    def start(self) -> Array:
        return np.zeros(1, np.int64)  # It broadcasts.

    def on_gpu(self, work: Work, portions: Sequence[Portion[Array]]) -> Rounds[list[Array]]:
        gpu = work.gpu
        pairs = [(portion, bucket) for portion in portions for bucket in portion.given]
        places = [ArrayPlace(portion.first, portion.chunk.size, line) for line, (portion, _) in enumerate(pairs)]
        span, size = 16 * gpu.tuning.histogram_steps * gpu.tuning.workgroup_size, 4 * self.bins * len(pairs)
        table, counts = array_table(places, span), gpu.zeroed(f"{self.label}.clear", size)
        settings, inputs = reader_for(gpu, self.label, work.items, self.query, quads=True)
        gpu.dispatch(
            self.label,
            gpu.kernel(
                "reduce/bucket_counts", {**settings, **value_settings(self.element), "BINS": self.bins, "SPAN": span}
            ),
            table.all_pieces,
            work.items.nbytes * ceil_div(len(pairs), len(portions)),
            **inputs,
            **table.inputs,
            buckets=b"".join(struct.pack("<QI4x", bucket.low, self.shift_of(bucket)) for _, bucket in pairs),
            counts=counts,
        )
        counted = gpu.download(counts.part(0, size))
        yield
        rows = np.frombuffer(counted.data, "<u4").reshape(-1, self.bins)
        return np.split(rows, np.cumsum([len(portion.given) for portion in portions[:-1]], dtype=np.int64))

    def on_numpy(self, columns: Columns, portion: Portion[Array]) -> Array:
        keys = narrow_keys(self.query.kept_values(columns), self.element)
        rows = []
        for bucket in portion.given:
            shift = self.shift_of(bucket)
            last = min(bucket.low + (self.bins << shift) - 1, self.element.all_bits)
            inside = keys.compress((bucket.low <= keys) & (keys <= last))
            rows.append(np.bincount(((inside - bucket.low) >> shift).astype(np.intp), minlength=self.bins))
        return np.stack(rows)

    def merge(self, earlier: Array, later: Array) -> Array:
        return earlier + later


class WholeRanks:
    """Finds an aggregate's figures, and then the values at some ranks. Arrays that share one can share dispatches."""

    def __init__(self, aggregate: Aggregate, label: str) -> None:
        self._folding, self._counting = FoldArrays(aggregate), _CountInBuckets(aggregate.query, label)

    def figures(self, planner: Planner, source: Source, uploads: Uploads | None) -> Program[WholeFigures]:
        planner.foresee(Sweep(self._counting, source, given=[_Bucket(0, 0)], uploads=uploads))
        return self._folding.figures(source, uploads)

    def values(
        self, planner: Planner, source: Source, uploads: Uploads | None, found: FiniteRange, ranks: Collection[int]
    ) -> Program[dict[int, Any]]:
        """Among the finite values, of which there must be some.

        Ranks share each sweep, as far as their counts fit a small part of the memory. Values that are not finite lie
        outside the range, so no condition need drop them.
        """
        phase = self._counting
        element, most_buckets = phase.element, max(1, planner.gpu_memory // 8 // (4 * phase.bins))
        low, high = order_keys(np.array([found.low, found.high], element.dtype), element).tolist()
        buckets = dict.fromkeys(ranks, _Bucket(low, (high - low).bit_length()))
        buckets |= {rank: _Bucket(key, 0) for rank, key in ((0, low), (found.number - 1, high)) if rank in buckets}
        while wide := list(dict.fromkeys(bucket for bucket in buckets.values() if bucket.bits))[:most_buckets]:
            counts = yield from Sweep(phase, source, given=wide, uploads=uploads).state()
            ends = dict(zip(wide, counts.cumsum(axis=1), strict=True))
            for rank, bucket in buckets.items():
                if bucket in ends:
                    part, shift = int(ends[bucket].searchsorted(rank - bucket.before, "right")), phase.shift_of(bucket)
                    skipped = int(ends[bucket][part - 1]) if part else 0
                    buckets[rank] = _Bucket(bucket.low + (part << shift), shift, bucket.before + skipped)
        keys = np.array([bucket.low for bucket in buckets.values()], np.uint64)
        return dict(zip(buckets, values_of(keys, element), strict=True))


def summarised(planner: Planner, source: Source, ranks: WholeRanks, row: Percentiles) -> Program[WholeFigures]:
    """The row's figures, of which the percentiles are None if no item is finite. The ranks are of its Summary."""
    uploads = Uploads()
    kept, figures = yield from ranks.figures(planner, source, uploads)
    _, nans, infinities, low, high, *_ = figures
    if not (finite := int(kept - nans - infinities)):
        return WholeFigures(kept, row.finish_whole(figures, []))
    places = [percentile.place_among(finite) for percentile in row.percentiles]
    wanted = {each for rank, past in places for each in (rank, rank + bool(past))}
    values = yield from ranks.values(planner, source, uploads, FiniteRange(finite, low, high), wanted)
    picks = [(values[at], values[at + bool(past)], past) for at, past in places]
    return WholeFigures(kept, row.finish_whole(figures, picks))


def record_of_whole(planner: Planner, source: Source, row: Percentiles) -> Program[tuple[int, list[Array]]]:
    """For a line or a group that outgrows a chunk: how many items it kept, and an array of one for each field."""
    kept, figures = yield from summarised(planner, source, WholeRanks(row.summary, row.label), row)
    return kept, [np.array([missing(row.element) if each is None else each]) for each in figures]
