"""compact: the items that match, or that a mask marks, in order."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec, Sink
from gpucli.files.source import Source
from gpucli.gpu.recorder import ceil_div
from gpucli.ground.errors import BadInput
from gpucli.ops.base import Chunk, Operation, Phase, Rows, Runner, Work, whole_words
from gpucli.ops.compaction import compact, payload_rows, position_rows
from gpucli.ops.selection import Payload, Selection
from gpucli.ops.where import Filter
from gpucli.values.layout import Array, Layout
from gpucli.values.results import Answer


@dataclass(slots=True)
class CompactAnswer(Answer):
    selected: int


@dataclass(frozen=True)
class Compact(Operation):
    selection: Selection
    mask: Source | None = None
    mask_is_raw: bool = False  # Then its length alone tells its form.
    indices: bool = False
    writes_array = True
    answer_type = CompactAnswer

    def run(self, runner: Runner, source: Source, output: Output) -> CompactAnswer:
        payload = None if self.indices else self.selection.payload(source.layout)
        marks = _Marks.fit(self.mask, self.mask_is_raw, source) if self.mask else None
        sink = output.open(ArraySpec(payload.layout.dtype if payload else np.dtype("<i8"), None))
        selected = runner.fold(_Keep(self.selection.filter(source.layout), marks, payload), source, sink)
        return CompactAnswer(source.length, selected)


class _Marks(NamedTuple):
    source: Source
    bits: int

    @staticmethod
    def fit(mask: Source, is_raw: bool, source: Source) -> "_Marks":
        """A mask may cover the whole array, or just what --count left of it."""
        field = mask.layout.fields[0]
        if mask.layout.is_record or field.is_float:
            raise BadInput(f"the --mask file holds {mask.layout.name}; it must be bool, integers or packed bits")
        lengths = source.length, source.uncut_length or source.length
        if mask.length in lengths:
            return _Marks(mask, 8 * field.size)
        if field.type == "u8" and mask.length in [ceil_div(length, 8) for length in lengths]:
            return _Marks(mask, 1)
        if is_raw and mask.length / 4 in lengths:
            return _Marks(mask._replace(layout=Layout.of(np.dtype("<u4")), shape=(mask.length // 4,)), 32)
        raise BadInput(
            f"the mask's length is {mask.length}, but the input's is {source.length} "
            f"(as packed bits that is {ceil_div(source.length, 8)} u8 items)"
        )

    def range_for(self, chunk: Chunk) -> tuple[int, int]:
        per_item = 8 if self.bits == 1 else 1
        return chunk.start // per_item, ceil_div(chunk.size, per_item)

    def flags(self, chunk: Chunk) -> Array:
        stored = self.source.items(*self.range_for(chunk))
        if self.bits == 1:
            stored = np.unpackbits(stored, count=chunk.size, bitorder="little")
        return np.asarray(stored.view(f"u{stored.itemsize}") != 0)


class _Keep(Phase[int]):
    needs_earlier_state = True

    def __init__(self, filter: Filter, marks: _Marks | None, payload: Payload | None) -> None:
        self.filter, self.marks, self.payload = filter, marks, payload
        sizes = whole_words(payload.size) if payload else 4, ceil_div(marks.bits, 8) if marks else 0
        self.widest_bytes, self.scratch_bytes = max(sizes), sum(sizes) + 2

    def start(self) -> int:
        return 0

    def on_gpu(self, work: Work, before: int) -> int:
        mask = None
        if self.marks:
            mask = work.fetch("marks", self.marks.source, *self.marks.range_for(work.chunk)), self.marks.bits
        kept = compact(work.gpu, "compact", work.items, self.filter, self.payload, mask)
        count = kept.read_count()
        rows: Rows = (
            payload_rows(kept.items, self.payload) if self.payload else position_rows(kept.items, work.chunk.start)
        )
        work.emit(rows, count, before)
        return count

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: int) -> int:
        mask = self.filter.mask(items) & self.marks.flags(chunk) if self.marks else self.filter.mask(items)
        kept = self.payload.values(items)[mask] if self.payload else np.flatnonzero(mask) + chunk.start
        sink.write(before, kept)
        return len(kept)

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later
