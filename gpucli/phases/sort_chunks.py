"""The phase that sorts each chunk on its own, and writes the results end to end."""

import functools
from typing import NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import KeyBetween
from gpucli.gpu.recording import Rounds
from gpucli.passes.compaction import compact, gather, payload_rows, position_rows, suffixed
from gpucli.passes.digits import Bucket, count_digits, read_digit_counts, worst_digit_counts
from gpucli.passes.items import Items, Rows, whole_words
from gpucli.passes.radix import Order, Sorting, radix_sort
from gpucli.plan.phase import ChunkPhase, Pending, Portion, Work
from gpucli.types.elements import Array, DType
from gpucli.types.host_sort import first_in_order, sorted_values

_CHEAP_TO_SORT = 4096


class ItemForm(NamedTuple):
    """What is written for each sorted item: a part of it, its position in the source, or both."""

    payload: Payload | None
    position: bool = False

    @property
    def dtype(self) -> DType:
        if not self.payload:
            return np.dtype("<i8")
        dtype = self.payload.layout.dtype
        return np.dtype([("key", dtype), ("position", "<i8")]) if self.position else dtype

    def of_items(self, columns: Columns, chosen: Array) -> Array:
        """`chosen` are positions in the chunk."""
        if not self.payload:
            return chosen + columns.first_position
        parts = self.payload.values(columns).take(chosen)
        return self.tagged(parts, chosen + columns.first_position) if self.position else parts

    def tagged(self, keys: Array, positions: Array) -> Array:
        records = np.empty(len(keys), self.dtype)
        records["key"], records["position"] = keys, positions
        return records


class SortedRuns(NamedTuple):
    kept: int = 0
    written: int = 0
    lengths: tuple[int, ...] = ()


class SortChunks(ChunkPhase[SortedRuns]):
    """It writes the first `top` items of each chunk, in a stable order with NaN last.

    If its query keeps every item, it may be given the most that the whole sweep is to write.
    """

    splittable = False
    ignores_chunk_ends = False

    def __init__(
        self, query: Query, descending: bool, form: ItemForm, top: int | None = None, has_few: bool = False
    ) -> None:
        """The query's value is the key. If it `has_few` items to sort, as with `top`, compiling is what takes time."""
        self.query, self.descending, self.form, self.top = query, descending, form, top
        self.wants_large_chunks, self._has_few = top is None, has_few or top is not None
        self.element = query.value.type
        key, written = Payload.of_value(query.value), form.payload
        self.writes_only_keys = form == ItemForm(key)
        if self.writes_only_keys and not query.conditions and not key.computed and top is None:
            self.numpy_scratch = self.element.dtype.itemsize
        else:
            self.numpy_scratch = 24 + form.dtype.itemsize
        # What is written moves along if it is small and holds the key. Otherwise keys and positions move, and the
        # rest is gathered afterwards.
        self.moves_items = bool(written and not form.position and written.size <= 8 and _holds(written, key))
        self.moved = written if written and self.moves_items else key
        self.order = Order(key.layout.fields[0]._replace(offset=key.offset - self.moved.offset), descending)

    @functools.cached_property
    def columns(self) -> frozenset[int]:
        return self.query._replace(payload=self.form.payload).columns

    def start(self) -> SortedRuns:
        return SortedRuns()

    def on_chunk(self, work: Work, portion: Portion[SortedRuns]) -> Rounds[SortedRuns]:
        query, kept = self.query, None
        if self._narrows(work.items):
            query, kept = yield from self._narrowed(work)
        with work.gpu.small_tiles(self._has_few):
            unsorted = self._prepared(work, query)
        counts = count_digits(work.gpu, "sort.digits", unsorted.items, unsorted.order.query, self.descending)
        yield
        ordered = self._sorted(work, unsorted, read_digit_counts(counts))
        count = self._count_to_write(ordered.items.capacity, portion)
        if count:
            work.deliver(self._rows(work, ordered, count), count, portion.sink, portion.before.written)
        return SortedRuns(ordered.items.capacity if kept is None else kept, count, (count,))

    def dry_run(self, work: Work, portion: Portion[SortedRuns]) -> None:
        """The worst case: every item is kept, and every digit must be sorted."""
        query, capacity = self.query, work.items.capacity
        if self._narrows(work.items):
            whole = Bucket.whole(self.element)
            count_digits(work.gpu, "sort.top", work.items, query, self.descending, whole)
            query = self._up_to(whole)
        with work.gpu.small_tiles(self._has_few):
            unsorted = self._prepared(work, query)
        count_digits(work.gpu, "sort.digits", unsorted.items, unsorted.order.query, self.descending)
        counts = worst_digit_counts(self.element, capacity)
        self._rows(work, self._sorted(work, unsorted, counts), self._count_to_write(capacity, portion))

    def on_numpy(self, columns: Columns, portion: Portion[SortedRuns]) -> Pending[SortedRuns]:
        values, kept = evaluate(self.query.value, columns), None
        if self.query.conditions:
            kept = np.flatnonzero(self.query.mask(columns))
            values = values.take(kept)
        count = self._count_to_write(len(values), portion)
        if self.writes_only_keys and 2 * count >= len(values):
            written = sorted_values(values, self.element, self.descending)[:count]
        else:
            order = first_in_order(values, self.element, self.descending, count)
            written = self.form.of_items(columns, order if kept is None else kept.take(order))
        state = SortedRuns(len(values), count, (count,))
        return Pending(state, lambda before: portion.sink.write(before.written, written))

    def merge(self, earlier: SortedRuns, later: SortedRuns) -> SortedRuns:
        return SortedRuns(earlier.kept + later.kept, earlier.written + later.written, earlier.lengths + later.lengths)

    def _count_to_write(self, count: int, portion: Portion[SortedRuns]) -> int:
        """How many of a chunk's sorted items to write."""
        if portion.given is not None:
            count = min(count, portion.given - portion.chunk.start)
        return count if self.top is None else min(count, self.top)

    @property
    def _few_enough(self) -> int:
        return max(2 * (self.top or 0), _CHEAP_TO_SORT)

    def _narrows(self, items: Items) -> bool:
        return self.top is not None and items.capacity > self._few_enough

    def _narrowed(self, work: Work) -> Rounds[tuple[Query, int | None]]:
        """For --top, narrows the query digit by digit to keys that can be among the first.

        Also returns how many items the query kept before that.
        """
        bucket, kept = Bucket.whole(self.element), None
        while bucket.place >= 0:
            counted = count_digits(work.gpu, "sort.top", work.items, self.query, self.descending, bucket)
            yield
            counts = read_digit_counts(counted)
            kept = int(counts[0].sum()) if kept is None else kept
            if kept <= self._few_enough:
                break
            bucket, size = bucket.holding(max((self.top or 0) - 1, 0), counts)
            if bucket.before + size <= self._few_enough:
                break
        return self._up_to(bucket), kept

    def _up_to(self, bucket: Bucket) -> Query:
        """Keeps at least the items that sort before the bucket's end."""
        last = self.element.all_bits
        # One lower for the sake of times, whose keys in the two directions do not quite mirror each other.
        low, high = (max(0, last - bucket.high - 1), last) if self.descending else (0, bucket.high)
        return self.query.where(KeyBetween(self.query.value, low, high))

    def _prepared(self, work: Work, query: Query) -> Sorting:
        """The kept items or their keys, in whole words."""
        gpu, items, order = work.gpu, work.items, self.order
        if query.conditions and self.moves_items:
            return Sorting(compact(gpu, "sort.where", items, query._replace(payload=self.moved)).items, order, False)
        can_stay = not self.moved.computed and not (self.moves_items and self.moved.offset)
        if can_stay and not query.conditions and items.stride == whole_words(self.moved.size):
            order = order._replace(field=order.field._replace(offset=order.field.offset + self.moved.offset))
            return Sorting(Items.of(items.span, items.stride, items.capacity), order, not self.moves_items)
        positions = compact(gpu, "sort.where", items, query).items if query.conditions else None
        keys = gather(gpu, "sort.keys", items, self.moved, positions)
        return Sorting(keys, order, not self.moves_items, positions.span if positions else None)

    def _sorted(self, work: Work, unsorted: Sorting, counts: Array) -> Sorting:
        with work.gpu.small_tiles(self._has_few):
            return radix_sort(work.gpu, unsorted, counts)

    def _rows(self, work: Work, ordered: Sorting, count: int) -> Rows:
        payload, with_position = self.form
        if not ordered.positions:
            return payload_rows(ordered.items, self.moved)
        positions = Items.of(ordered.positions, 4, count)
        if not payload:
            return position_rows(positions, work.items.positions.first)
        first = work.items.positions.first if with_position else None
        gathered = gather(work.gpu, "sort.gather", work.items, payload, positions, first)
        if not with_position:
            return payload_rows(gathered, payload)

        def decode(stored: Array) -> Array:
            return self.form.tagged(payload.layout.decode(stored["value"]), stored["suffix"])

        return Rows(gathered.span, gathered.stride, suffixed(payload, "<i8"), decode)


def _holds(payload: Payload, key: Payload) -> bool:
    if payload.computed or key.computed:
        return payload == key
    return payload.offset <= key.offset and key.offset + key.size <= payload.offset + payload.size
