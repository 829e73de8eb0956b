"""The phase that sorts each chunk on its own, and writes the results end to end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.files.sinks import Sink
from gpucli.ops.base import Chunk, Items, Phase, Rows, Work, flat_chunk, whole_words
from gpucli.ops.compaction import compact, gather, payload_rows, position_rows, suffixed
from gpucli.ops.keys import largest_key
from gpucli.ops.radix import Bucket, Order, count_digits, radix_sort
from gpucli.ops.selection import Payload
from gpucli.ops.where import Filter, KeyRange
from gpucli.values.layout import Array, DType, Layout

_CHEAP_TO_SORT = 4096


class Product(NamedTuple):
    """What is written for each sorted item: a part of it, its position in the source, or both."""

    payload: Payload | None
    position: bool = False

    @property
    def dtype(self) -> DType:
        if not self.payload:
            return np.dtype("<i8")
        dtype = self.payload.layout.dtype
        return np.dtype([("key", dtype), ("position", "<i8")]) if self.position else dtype

    def tagged(self, keys: Array, positions: Array) -> Array:
        records = np.empty(len(keys), self.dtype)
        records["key"], records["position"] = keys, positions
        return records


class SortedRuns(NamedTuple):
    kept: int = 0
    written: int = 0
    lengths: tuple[int, ...] = ()


class SortChunks(Phase[SortedRuns]):
    splittable = False

    def __init__(self, layout: Layout, order: Order, filter: Filter, product: Product, top: int | None = None) -> None:
        self.order, self.filter, self.product, self.top = order, filter, product, top
        self.wants_large_chunks = top is None
        # Small items move whole. Otherwise keys and positions move, and the rest is gathered afterwards.
        self.moves_items = product == Product(Payload(0, layout)) and layout.stride <= 8
        self.moved = Payload(0, layout) if self.moves_items else Payload.of(order.field)
        moved = whole_words(self.moved.size)
        gathered = whole_words(product.payload.size) + 8 * product.position if product.payload else 0
        self.widest_bytes = max(moved, gathered)
        prepared = moved + 4 if filter or top is not None or layout.stride != moved else 0
        self.scratch_bytes = prepared + 2 * moved + (0 if self.moves_items else 8 + gathered) + 4

    def start(self) -> SortedRuns:
        return SortedRuns()

    def on_gpu(self, work: Work, before: SortedRuns) -> SortedRuns:
        gpu, items, order = work.gpu, work.items, self.order
        filter, kept = self._candidates(work)
        positions: Items | None = None
        if filter and self.moves_items:
            items = compact(gpu, "sort.where", items, filter, self.moved).items
        elif filter or items.stride != whole_words(self.moved.size):
            positions = compact(gpu, "sort.where", items, filter, None).items if filter else None
            items = gather(gpu, "sort.keys", items, self.moved, positions)
            order = order._replace(field=order.field._replace(offset=order.field.offset - self.moved.offset))
        items, positions = radix_sort(gpu, items, order, positions.span if positions else None, not self.moves_items)
        count = self._share(items.capacity, before)
        if count:
            work.emit(self._rows(work, items, positions and positions._replace(capacity=count)), count, before.written)
        return SortedRuns(items.capacity if kept is None else kept, count, (count,))

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: SortedRuns) -> SortedRuns:
        positions = np.flatnonzero(self.filter.mask(items))
        values = self.order.field.values(items)[positions]
        if self.order.descending:  # Negating keeps NaN last, and ties in order.
            values = -values if self.order.field.is_float else ~values
        count = self._share(len(values), before)
        order = positions[np.argsort(values, kind="stable")[:count]]
        payload, with_position = self.product
        written = payload.values(items)[order] if payload else order + chunk.start
        sink.write(
            before.written, self.product.tagged(written, order + chunk.start) if payload and with_position else written
        )
        return SortedRuns(len(values), count, (count,))

    def merge(self, earlier: SortedRuns, later: SortedRuns) -> SortedRuns:
        return SortedRuns(earlier.kept + later.kept, earlier.written + later.written, earlier.lengths + later.lengths)

    def _share(self, count: int, before: SortedRuns) -> int:
        """How many of a chunk's sorted items to write."""
        return count if self.top is None else min(count, self.top)

    def _candidates(self, work: Work) -> tuple[Filter, int | None]:
        """For --top, narrows the filter digit by digit to keys that can be among the first.

        Also returns how many items passed the filter before that, if it found out.
        """
        enough = max(2 * (self.top or 0), _CHEAP_TO_SORT)
        if self.top is None or work.items.capacity <= enough:
            return self.filter, None
        field, bucket, kept = self.order.field, Bucket.whole(self.order.field), None
        while bucket.place >= 0:
            counts = count_digits(work.gpu, "sort.top", work.items, self.order, self.filter, bucket)
            kept = int(counts[0].sum()) if kept is None else kept
            if kept <= enough:
                break
            bucket, size = bucket.holding(max(self.top - 1, 0), counts)
            if bucket.before + size <= enough:
                break
        last = largest_key(field)
        hint = KeyRange(field, last - bucket.high, last) if self.order.descending else KeyRange(field, 0, bucket.high)
        return self.filter.hinted(hint), kept

    def _rows(self, work: Work, moved: Items, positions: Items | None) -> Rows:
        payload, with_position = self.product
        if not positions:
            return payload_rows(moved, self.moved)
        if not payload:
            return position_rows(positions, work.chunk.start)
        first = work.chunk.start if with_position else None
        gathered = gather(work.gpu, "sort.gather", work.items, payload, positions, first)
        if not with_position:
            return payload_rows(gathered, payload)

        def decode(stored: Array) -> Array:
            return self.product.tagged(payload.layout.decode(stored["value"]), stored["suffix"])

        return Rows(gathered.span, gathered.stride, suffixed(payload, "<i8"), decode)


class SortSteps(SortChunks):
    """Sorts chunks of given sizes, whose keys do not overlap, and stops after `most` items."""

    def __init__(self, layout: Layout, order: Order, product: Product, most: int | None) -> None:
        super().__init__(layout, order, Filter(), product)
        self.most = most
        self.sizes: Sequence[int] = ()
        self.first_position = 0

    def start(self) -> SortedRuns:
        return SortedRuns(written=self.first_position)

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        for size in self.sizes:
            yield flat_chunk(start, size)
            start += size

    def _share(self, count: int, before: SortedRuns) -> int:
        return count if self.most is None else min(count, self.first_position + self.most - before.written)
