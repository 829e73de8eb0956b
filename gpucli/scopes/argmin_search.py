"""The phases of argmin and argmax: over a flat array, and along an axis."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import INPUT
from gpucli.gpu.recording import Download, Rounds
from gpucli.ground.arithmetic import contiguous_box
from gpucli.io.write.sinks import Sink
from gpucli.passes.compaction import gather_at, payload_rows
from gpucli.passes.items import NO_POSITION, Rows, value_settings
from gpucli.passes.monoid import Monoid
from gpucli.passes.reduction import AwaitedStates, Level, reduce_lines, reduce_segments
from gpucli.plan.chunks import Axis, Chunk, flat_chunk
from gpucli.plan.phase import AxisPhase, Phase, Segment, Work, places_of
from gpucli.types.elements import Array
from gpucli.types.keys import order_keys, values_of
from gpucli.types.layout import Layout
from gpucli.types.results import Item

_KEY_NAMES = ("first", "second")


class _Winners(NamedTuple):
    """The best item of each of some lines."""

    kept: int = 0
    keys: tuple[Array, ...] = ()  # For each compared value, a key for each line. The smaller wins.
    rows: Array = np.empty(0, np.int64)  # Along the lines. -1 where a line has nothing to pick from.


class Contest(NamedTuple):
    """Which item wins: by the query's first value, then by any second one, then by position."""

    query: Query
    largest: bool
    is_mapped: bool

    @property
    def label(self) -> str:
        return "argmax" if self.largest else "argmin"

    def monoid(self, fortran_box: tuple[int, ...] = ()) -> Monoid:
        elements = [value.type for value in self.query.values]
        keys = [(name, f"<u{element.gpu_size}") for name, element in zip(_KEY_NAMES, elements, strict=False)]
        settings = {
            **value_settings(*elements),
            "SECOND": elements[1].wgsl_name if len(elements) > 1 else "none",
            "LARGEST": self.largest,
            "FORTRAN_AXES": len(fortran_box),
        }
        extents = b"".join(extent.to_bytes(16, "little") for extent in reversed(fortran_box))
        state = np.dtype([*keys, ("position", "<u4")], align=True)
        return Monoid("best", settings, state, {"extents": extents}, finished_size=8)

    def from_states(self, states: Array, kept: int) -> _Winners:
        keys = tuple(states[name].astype(np.uint64) for name in _KEY_NAMES[: len(self.query.values)])
        positions = states["position"]
        return _Winners(kept, keys, np.where(positions == NO_POSITION, -1, positions.astype(np.int64)))

    def in_numpy(self, columns: Columns, shape: tuple[int, int, int]) -> _Winners:
        compared = [evaluate(value, columns).reshape(shape) for value in self.query.values]
        if len(compared) == 1 and not self.query.conditions:
            kept, rows = math.prod(shape), (np.argmax if self.largest else np.argmin)(compared[0], axis=1)
        else:
            alive = self.query.mask(columns).reshape(shape)
            kept = int(np.count_nonzero(alive))
            for lines in compared:
                alive = alive & self._equals_best(lines, alive)
            rows = np.where(alive.any(axis=1), alive.argmax(axis=1), -1)
        keys = tuple(
            order_keys(
                np.take_along_axis(lines, rows[:, None], 1).reshape(-1), value.type, self.largest, nan_first=True
            )
            for lines, value in zip(compared, self.query.values, strict=True)
        )
        return _Winners(kept, keys, rows.reshape(-1))

    def _equals_best(self, lines: Array, alive: Array) -> Array:
        """Among the items still `alive`. Any NaN counts as the best, and then no number does."""
        loser = (np.fmin if self.largest else np.fmax).reduce(lines, axis=None)
        best = (np.max if self.largest else np.min)(np.where(alive, lines, loser), axis=1, keepdims=True)
        return np.asarray((lines == best) | (lines != lines))


class _Best(NamedTuple):
    kept: int = 0
    keys: tuple[int, ...] = ()  # Empty while there is nothing to pick from.
    position: int = -1
    value: Item | None = None  # Of a plain item, or from --map.
    record: Array | None = None  # As it is stored.

    def beats(self, other: "_Best") -> bool:
        return bool(self.keys) and (not other.keys or (self.keys, self.position) < (other.keys, other.position))


class FlatSearch(Phase[_Best]):
    """Ties go to the lowest position in C order, whatever the order in which the items are read."""

    def __init__(self, contest: Contest, layout: Layout, stored_shape: tuple[int, ...] = ()) -> None:
        """`stored_shape` is given for one Fortran-order array, which is read as it lies."""
        self.contest, self.layout, self.stored_shape = contest, layout, stored_shape
        self.query = contest.query._replace(payload=Payload(0, layout) if layout.is_record else None)
        self.reports_value = contest.is_mapped or not layout.is_record

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        while start < stop:
            size = min(limit, stop - start)
            if self.stored_shape:
                size = math.prod(contiguous_box(self.stored_shape, start, size))
            yield flat_chunk(start, size)
            start += size

    def start(self) -> _Best:
        return _Best()

    def on_gpu(self, work: Work, segments: Sequence[Segment[_Best]]) -> Rounds[list[_Best]]:
        gpu, contest = work.gpu, self.contest
        box = self._box_of(segments[0].chunk)
        awaited = reduce_segments(
            gpu, contest.label, work.items, contest.query, contest.monoid(box), places_of(segments)
        )
        yield
        states, tallies = awaited.read()
        _, keys, rows = contest.from_states(states, 0)
        found: list[_Best] = []
        leaders: dict[int, int] = {}  # The index on the GPU of each segment's winner, if more must be known of it.
        all_keys = zip(*(key.tolist() for key in keys), strict=True)
        winners = zip(rows.tolist(), all_keys, self._told_by(keys[0]), strict=True)
        for segment, tally, (row, key, value) in zip(segments, tallies, winners, strict=True):
            best = _Best(tally.kept, key, self._position(row, segment.chunk), value) if tally.kept else _Best()
            if (value is None or self.layout.is_record) and best.beats(segment.before):
                stored = int(np.ravel_multi_index(np.unravel_index(row, box, order="F"), box)) if box else row
                leaders[len(found)] = segment.first + stored
            found.append(best)
        values = self._fetch_values(work, {at: index for at, index in leaders.items() if found[at].value is None})
        records = self._fetch_stored(work, leaders) if self.layout.is_record else {}
        yield
        for at, (value_rows, download) in values.items():
            found[at] = found[at]._replace(value=value_rows.view(download.data, 1)[0])
        for at, download in records.items():
            found[at] = found[at]._replace(record=np.frombuffer(download.data, self.layout.stored))
        return found

    def on_numpy(self, columns: Columns, segment: Segment[_Best]) -> _Best:
        if box := self._box_of(segment.chunk):
            arrays = {number: array.reshape(box).T.reshape(-1) for number, array in columns.arrays.items()}
            columns = columns._replace(arrays=arrays)
        kept, keys, rows = self.contest.in_numpy(columns, segment.chunk.shape)
        if not kept:
            return _Best()
        winner = columns._replace(arrays={number: array[rows] for number, array in columns.arrays.items()}, length=1)
        return _Best(
            kept,
            tuple(int(key[0]) for key in keys),
            self._position(int(rows[0]), segment.chunk),
            evaluate(self.query.value, winner)[0] if self.reports_value else None,
            winner.arrays[INPUT] if self.layout.is_record else None,
        )

    def merge(self, earlier: _Best, later: _Best) -> _Best:
        if not earlier.kept:
            return later
        _, *winner = later if later.beats(earlier) else earlier
        return _Best._make((earlier.kept + later.kept, *winner))

    def _told_by(self, keys: Array) -> list[Item | None]:
        """The values that have these keys, where a key tells all. It does not of a NaN or a float's zero."""
        element = self.contest.query.values[0].type
        if not self.reports_value or element.is_time:  # Where NaT comes first, times have other keys.
            return [None] * len(keys)
        values = values_of(keys ^ np.uint64(element.all_bits) if self.contest.largest else keys, element)
        is_told = np.abs(values) > 0 if element.is_float else np.ones(len(keys), bool)
        return [value if told else None for value, told in zip(values, is_told.tolist(), strict=True)]

    def _fetch_stored(self, work: Work, indices: dict[int, int]) -> dict[int, Download]:
        stride = self.layout.stride
        return {at: work.gpu.download(work.items.span.part(index * stride, stride)) for at, index in indices.items()}

    def _fetch_values(self, work: Work, indices: dict[int, int]) -> dict[int, tuple[Rows, Download]]:
        """Stored ones are simply copied. Mapped ones are computed once more."""
        if not indices or not self.reports_value:
            return {}
        gpu, items = work.gpu, work.items
        if self.contest.is_mapped:
            payload = Payload.of_value(self.query.value)
            items = gather_at(gpu, f"{self.contest.label}.value", items, payload, list(indices.values()))
            indices = {at: slot for slot, at in enumerate(indices)}
            rows = payload_rows(items, payload)
        else:
            rows = Rows(items.span, items.stride, self.layout.stored, self._values_of_stored)
        return {at: (rows, gpu.download(rows.after(index).span.part(0, rows.stride))) for at, index in indices.items()}

    def _values_of_stored(self, items: Array) -> Array:
        """The host decodes any encoding to the very bits that a kernel does."""
        return evaluate(self.query.value, Columns({INPUT: items}, len(items)))

    def _box_of(self, chunk: Chunk) -> tuple[int, ...]:
        return contiguous_box(self.stored_shape, chunk.start, chunk.size) if self.stored_shape else ()

    def _position(self, row: int, chunk: Chunk) -> int:
        """From a position in the chunk to one in the array, both in C order."""
        box = self._box_of(chunk)
        if not box:
            return chunk.start + row
        coords = np.add(np.unravel_index(chunk.start, self.stored_shape), np.unravel_index(row, box, order="F"))
        return int(np.ravel_multi_index(tuple(coords), self.stored_shape, order="F"))


class AxisSearch(AxisPhase[_Winners]):
    """It writes each line's winning row: the first of equals, or -1 if the query keeps none.

    Its state holds only lines that go on in the next chunk.
    """

    def __init__(self, contest: Contest, axis: Axis, skipped_rows: int) -> None:
        """`skipped_rows` are those that --rows left out before the start of each line."""
        super().__init__(axis)
        self.contest, self.query, self.skipped_rows = contest, contest.query, skipped_rows

    def start(self) -> _Winners:
        return _Winners()

    def on_chunk(self, work: Work, segment: Segment[_Winners]) -> Rounds[_Winners]:
        gpu, chunk, monoid = work.gpu, segment.chunk, self.contest.monoid()
        bottom, is_final = Level(work.items, chunk.shape, self.contest.query), self.axis.has_whole_lines(chunk)
        reduction = reduce_lines(gpu, self.contest.label, bottom, monoid, finish=is_final)
        if is_final:
            positions = Rows(reduction.results, 8, np.dtype("<i8"), self._in_file)
            work.deliver(positions, bottom.lines, segment.sink, self.axis.first_line(chunk))
            tallies = reduction.download_tallies(gpu)
            yield
            return _Winners(tallies.read()[0].kept)
        awaited = AwaitedStates.of(gpu, reduction, monoid)
        yield
        states, (tally,) = awaited.read()
        return self._along_whole_lines(self.contest.from_states(states, tally.kept), chunk)

    def on_numpy(self, columns: Columns, segment: Segment[_Winners]) -> _Winners:
        return self._along_whole_lines(self.contest.in_numpy(columns, segment.chunk.shape), segment.chunk)

    def merge(self, earlier: _Winners, later: _Winners) -> _Winners:
        kept = earlier.kept + later.kept
        if not earlier.keys or not later.keys:
            return (later if later.keys else earlier)._replace(kept=kept)
        wins = np.zeros(len(later.rows), bool)
        for old, new in zip(earlier.keys[::-1], later.keys[::-1], strict=True):
            wins = (new < old) | ((new == old) & wins)
        wins = (later.rows >= 0) & (wins | (earlier.rows < 0))
        keys = tuple(np.where(wins, new, old) for old, new in zip(earlier.keys, later.keys, strict=True))
        return _Winners(kept, keys, np.where(wins, later.rows, earlier.rows))

    def settle(self, state: _Winners, chunk: Chunk, sink: Sink) -> _Winners:
        if not state.keys or not self.axis.ends_lines(chunk):
            return state
        sink.write(self.axis.first_line(chunk), self._in_file(state.rows))
        return _Winners(state.kept)

    def _in_file(self, rows: Array) -> Array:
        return np.where(rows < 0, -1, rows + self.skipped_rows) if self.skipped_rows else rows

    def _along_whole_lines(self, winners: _Winners, chunk: Chunk) -> _Winners:
        return winners._replace(rows=np.where(winners.rows < 0, -1, winners.rows + self.axis.first_row(chunk)))
