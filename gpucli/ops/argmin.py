"""argmin and argmax: the first best item, of an array or of each line along an axis."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec, Sink
from gpucli.files.source import Source
from gpucli.gpu.assembly import Settings
from gpucli.ground.errors import BadInput
from gpucli.ops.axes import Axis
from gpucli.ops.base import Chunk, Operation, Runner, Work, field_setting, flat_chunk, whole_words
from gpucli.ops.keys import order_keys
from gpucli.ops.lines import Level, LinePhase, Monoid, fill, reduce_lines
from gpucli.ops.selection import Selection
from gpucli.ops.where import Filter
from gpucli.values.layout import Array, Field, Layout, leaf_names
from gpucli.values.results import Answer, Item, Role

_NO_POSITION = 0xFFFFFFFF


@dataclass(slots=True)
class ArgBestAnswer(Answer):
    """All but `count` are null with --axis, and when there was nothing to pick from."""

    index: int | None = None
    coords: Annotated[list[int] | None, Role.COORDINATES] = None
    value: Item | None = None
    record: Annotated[Item | None, Role.RECORD] = None

    def located_in(self, shape: tuple[int, ...]) -> "ArgBestAnswer":
        if self.index is None:
            return self
        coords = [int(coord) for coord in np.unravel_index(self.index, shape)]
        return ArgBestAnswer(self.count, self.index, coords, self.value, self.record)


@dataclass(frozen=True)
class ArgBest(Operation):
    largest: bool
    selection: Selection
    axis: int | None = None
    answer_type = ArgBestAnswer

    def nested_names(self, source: Source) -> list[str]:
        return leaf_names(source.layout.stored, "record")

    def item_fields(self, source: Source) -> Mapping[str, Field]:
        layout, item = source.layout, self.selection.item(source.layout)
        parts = {f"record.{field.name}": field for field in layout.fields if layout.is_record}
        return parts | ({"value": item} if item else {})

    def run(self, runner: Runner, source: Source, output: Output) -> ArgBestAnswer:
        layout = source.layout
        item = self.selection.item(layout)
        if not item and len(layout.fields) > 2:
            raise BadInput(f"records of over two fields need --field; choose one of {layout.field_names}")
        compared = [field.numeric() for field in ([item] if item else layout.fields)]
        filter = self.selection.filter(layout)
        filter = filter.without_nan(*compared) if self.selection.skip_nan else filter

        if self.axis is not None:
            axis = Axis.of(source.shape, self.axis)
            sink = output.open(ArraySpec(np.dtype("<i8"), axis.reduced_shape))
            if not axis.length:
                fill(sink, math.prod(axis.reduced_shape), np.array(-1))
            return ArgBestAnswer(runner.fold(Search(layout, compared, filter, self.largest, axis), source, sink).kept)

        stored_shape = source.transposed.shape if source.transposed else ()
        best = runner.fold(Search(layout, compared, filter, self.largest, None, stored_shape), source.in_any_order)
        answer = ArgBestAnswer(best.kept)
        if best.item is not None:
            answer.index = int(best.positions[0])
            answer.value = item.values(best.item)[0] if item else None
            answer.record = layout.decode(best.item)[0] if layout.is_record else None
        elif layout.is_key_value and not self.largest:
            answer.record = np.full(1, 0xFFFFFFFF, [(field.name, "u4") for field in layout.fields])[0]
        return answer


class Best(NamedTuple):
    kept: int
    keys: tuple[Array, ...]  # For each compared field, a key for each line.
    positions: Array  # -1 where a line has nothing to pick from.
    item: Array | None = None  # The winner as stored, when there is no axis.


class Search(LinePhase[Best]):
    def __init__(
        self,
        layout: Layout,
        compared: list[Field],
        filter: Filter,
        largest: bool,
        axis: Axis | None,
        stored_shape: tuple[int, ...] = (),
    ) -> None:
        """`stored_shape` is given when the source is a Fortran-order array, read as it lies."""
        self.layout, self.compared, self.filter, self.largest = layout, compared, filter, largest
        self.stored_shape = stored_shape
        self.words = [whole_words(field.size) // 4 for field in compared]
        self.state = np.dtype([("key", "<u4", (sum(self.words),)), ("position", "<u4")])
        super().__init__(axis, self.state.itemsize)

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        if not self.stored_shape:
            yield from super().chunks(start, stop, limit)
            return
        while start < stop:
            size = math.prod(_box(self.stored_shape, start, min(limit, stop - start)))
            yield flat_chunk(start, size)
            start += size

    def start(self) -> Best:
        return Best(0, (), np.empty(0, np.int64))

    def on_gpu(self, work: Work, before: Best) -> Best:
        box = self._box_of(work.chunk)
        settings: Settings = {
            "MONOID": "best",
            "FIRST": field_setting(self.compared[0]),
            "SECOND": field_setting(self.compared[-1]),
            "KEY_WORDS": sum(self.words),
            "SECOND_WORDS": sum(self.words[1:]),
            "LARGEST": self.largest,
            "FORTRAN_AXES": len(box),
        }
        extents = b"".join(extent.to_bytes(16, "little") for extent in reversed(box))
        label = "argmax" if self.largest else "argmin"
        bottom = Level(work.items, work.chunk.shape, self.filter)
        monoid = Monoid(settings, self.state, {"extents": extents})
        states, tally = reduce_lines(work.gpu, label, bottom, monoid).read(work.gpu)

        words = np.split(states["key"].astype(np.uint64), [sum(self.words[1:])], axis=1)[::-1]
        keys = tuple(
            each[:, 0] | (each[:, 1] << 32 if size > 1 else 0) for each, size in zip(words, self.words, strict=False)
        )
        rows = np.where(states["position"] == _NO_POSITION, -1, states["position"].astype(np.int64))
        best = Best(tally.kept, keys, self._positions(rows, work.chunk))
        if self.axis or not tally.kept or not (before.item is None or _later_wins(before, best)[0]):
            return best
        stride = self.layout.stride
        stored = int(np.ravel_multi_index(np.unravel_index(rows[0], box, order="F"), box)) if box else int(rows[0])
        (item,) = work.gpu.read(work.items.span.part(stored * stride, stride))
        return best._replace(item=np.frombuffer(item, self.layout.stored))

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: Best) -> Best:
        if box := self._box_of(chunk):
            items = items.reshape(box).T.reshape(-1)
        columns = [field.values(items).reshape(chunk.shape) for field in self.compared]
        if len(columns) == 1 and not self.filter:
            kept, rows = len(items), (np.argmax if self.largest else np.argmin)(columns[0], axis=1)
        else:
            alive = self.filter.mask(items).reshape(chunk.shape)
            kept = int(np.count_nonzero(alive))
            for column in columns:
                alive = alive & self._equals_best(column, alive)
            rows = np.where(alive.any(axis=1), alive.argmax(axis=1), -1)
        keys = tuple(
            order_keys(np.take_along_axis(column, rows[:, None], 1).reshape(-1), field, self.largest, nan_first=True)
            for column, field in zip(columns, self.compared, strict=True)
        )
        rows = rows.reshape(-1)
        item = items[rows].copy() if kept and not self.axis else None
        return Best(kept, keys, self._positions(rows, chunk), item)

    def merge(self, earlier: Best, later: Best) -> Best:
        kept = earlier.kept + later.kept
        if not earlier.keys or not later.keys:
            return (later if later.keys else earlier)._replace(kept=kept)
        wins = _later_wins(earlier, later)
        keys = tuple(np.where(wins, new, old) for old, new in zip(earlier.keys, later.keys, strict=True))
        positions = np.where(wins, later.positions, earlier.positions)
        return Best(kept, keys, positions, later.item if wins[0] else earlier.item)

    def settle(self, state: Best, chunk: Chunk, sink: Sink) -> Best:
        if not self.axis or not self.axis.ends_lines(chunk):
            return state
        sink.write(self.axis.first_line(chunk), state.positions)
        return self.start()._replace(kept=state.kept)

    def _equals_best(self, column: Array, alive: Array) -> Array:
        loser = (np.fmin if self.largest else np.fmax).reduce(column, axis=None)
        best = (np.max if self.largest else np.min)(np.where(alive, column, loser), axis=1, keepdims=True)
        return np.asarray((column == best) | (column != column))

    def _box_of(self, chunk: Chunk) -> tuple[int, ...]:
        return _box(self.stored_shape, chunk.start, chunk.size) if self.stored_shape else ()

    def _positions(self, rows: Array, chunk: Chunk) -> Array:
        """From positions along the chunk's lines to positions along the array's."""
        if box := self._box_of(chunk):
            inside = np.unravel_index(np.maximum(rows, 0), box, order="F")
            corner = np.unravel_index(chunk.start, self.stored_shape)
            coords = tuple(base + offset for base, offset in zip(corner, inside, strict=True))
            positions = np.ravel_multi_index(coords, self.stored_shape, order="F")
        else:
            positions = rows + (self.axis.first_row(chunk) if self.axis else chunk.start)
        return np.where(rows < 0, -1, positions)


def _later_wins(earlier: Best, later: Best) -> Array:
    wins = later.positions < earlier.positions
    for old, new in zip(earlier.keys[::-1], later.keys[::-1], strict=True):
        wins = (new < old) | ((new == old) & wins)
    return np.asarray((later.positions >= 0) & (wins | (earlier.positions < 0)))


def _box(shape: tuple[int, ...], start: int, limit: int) -> tuple[int, ...]:
    """The largest contiguous box of a C-order array that begins at `start` and holds at most `limit` items."""
    extents = []
    for extent in reversed(shape):
        start, at = divmod(start, extent)
        extents.append(max(1, min(extent - at, limit)))
        limit = limit // extent if extents[-1] == extent else 0
    return tuple(reversed(extents))
