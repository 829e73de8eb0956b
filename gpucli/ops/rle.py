"""rle: runs of items with equal bits, as (value, length) records."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec, Sink
from gpucli.files.source import Source
from gpucli.gpu.recorder import Recorder, ceil_div
from gpucli.ground.errors import BadInput
from gpucli.ops.base import Chunk, Items, Operation, Phase, Rows, Runner, Work, whole_words
from gpucli.ops.compaction import Selected, compact, payload_settings, selection_rows, suffixed
from gpucli.ops.selection import Payload, Selection
from gpucli.ops.tiles import lane_settings
from gpucli.ops.where import Filter
from gpucli.values.layout import Array, DType, Layout
from gpucli.values.results import Answer

_LONGEST_RECORD = 4096  # A thread loops over its records' words, and lavapipe cuts long loops short.


@dataclass(slots=True)
class RunLengthsAnswer(Answer):
    runs: int


@dataclass(frozen=True)
class RunLengths(Operation):
    selection: Selection
    answer_type = RunLengthsAnswer
    writes_array = True
    spreads = False

    def run(self, runner: Runner, source: Source, output: Output) -> RunLengthsAnswer:
        phase = _Encode(self.selection.filter(source.layout), self.selection.payload(source.layout))
        if phase.payload.size > _LONGEST_RECORD:
            raise BadInput(f"rle compares records of up to 4 KiB, not {phase.payload.size} bytes; choose a --field")
        sink = output.open(ArraySpec(phase.dtype, None))
        kept, written, last = runner.fold(phase, source, sink)
        if last is not None:
            sink.write(written, last)
        return RunLengthsAnswer(kept, written + (last is not None))


class Encoded(NamedTuple):
    """The state after a chunk, earlier chunks included."""

    kept: int = 0
    written: int = 0
    last: Array | None = None  # Held back, because the next chunk may continue it.


class _Encode(Phase[Encoded]):
    splittable = False

    def __init__(self, filter: Filter, payload: Payload) -> None:
        self.filter, self.payload = filter, payload
        self.dtype = np.dtype([("value", payload.layout.dtype), ("length", "<i8")])
        self.widest_bytes = whole_words(payload.size) + 4
        self.scratch_bytes = self.widest_bytes * (2 if filter else 1) + 4

    def start(self) -> Encoded:
        return Encoded()

    def on_gpu(self, work: Work, before: Encoded) -> Encoded:
        gpu, items, payload, kept = work.gpu, work.items, self.payload, None
        if self.filter:
            kept = compact(gpu, "rle.where", items, self.filter, payload)
            items, payload = kept.items, payload._replace(offset=0)
        runs = self._find_runs(gpu, items, payload)
        run_data, kept_data = gpu.read(runs.count_span, (kept or runs).count_span)
        count, stride = runs.count_from(run_data), runs.items.stride
        if not count:
            return before
        rows = Rows(runs.items.span, stride, suffixed(payload, "<u4"), self._decode)
        ends = gpu.read(rows.span.part(0, stride), rows.span.part((count - 1) * stride, stride))
        first, last = (rows.view(data, 1) for data in ends)
        state = self._join(before, first, work.sink)
        state = state._replace(kept=before.kept + (kept.count_from(kept_data) if kept else items.capacity))
        if count == 1:
            return state
        assert state.last is not None
        work.sink.write(state.written, state.last)
        work.emit(rows.after(1), count - 2, state.written + 1)
        return Encoded(state.kept, state.written + count - 1, last)

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: Encoded) -> Encoded:
        values = self.payload.values(self.filter.apply(items))
        if not len(values):
            return before
        bits = _significant_bytes(values)
        starts = np.flatnonzero(np.append(True, (bits[1:] != bits[:-1]).any(axis=1)))
        runs = np.zeros(len(starts), self.dtype)
        runs["value"], runs["length"] = values[starts], np.diff(starts, append=len(values))
        state = self._join(before, runs[:1], sink)
        assert state.last is not None
        runs[:1] = state.last
        sink.write(state.written, runs[:-1])
        return Encoded(before.kept + len(values), state.written + len(runs) - 1, runs[-1:].copy())

    def merge(self, earlier: Encoded, later: Encoded) -> Encoded:
        return later

    def _join(self, before: Encoded, first: Array, sink: Sink) -> Encoded:
        """Lets a chunk's first run continue the held one, or take its place."""
        if before.last is None:
            return before._replace(last=first)
        if np.array_equal(_significant_bytes(before.last["value"]), _significant_bytes(first["value"])):
            first["length"] += before.last["length"]
            return before._replace(last=first)
        sink.write(before.written, before.last)
        return before._replace(written=before.written + 1, last=first)

    def _decode(self, stored: Array) -> Array:
        runs = np.zeros(len(stored), self.dtype)
        runs["value"], runs["length"] = self.payload.layout.decode(stored["value"]), stored["suffix"]
        return runs

    def _find_runs(self, gpu: Recorder, items: Items, payload: Payload) -> Selected:
        stride, workgroup = whole_words(payload.size) + 4, gpu.tuning.workgroup_size
        tiles = max(1, ceil_div(items.capacity, selection_rows(gpu, items) * workgroup))
        seam_count = tiles * workgroup // int(lane_settings(gpu.tuning)["MIN_LANES"])
        seams = gpu.scratch("rle.seams", 8 * seam_count)
        significant = _significance(payload.layout.stored)
        settings = {**payload_settings(payload, stride), "PADDED": not significant.all()}
        table = gpu.table("rle.significant", significant.tobytes()) if settings["PADDED"] else 0
        runs = Selected(gpu, "runs", "rle", items, stride, settings, {"seams": seams, "significant": table})
        gpu.dispatch(
            "rle.mend",
            gpu.kernel("runs_mend", {"WORDS": stride // 4}),
            ceil_div(seam_count, workgroup),
            16 * seam_count,
            seam_count=seam_count,
            run_count=runs.items.counted or 0,
            seams=seams,
            output=runs.items.span,
        )
        return runs


def _significance(dtype: DType) -> Array:
    """0xff for each byte of an item that belongs to a field, and 0 for padding."""
    if dtype.names is None:
        return (
            np.resize(_significance(dtype.base), dtype.itemsize)
            if dtype.subdtype
            else np.full(dtype.itemsize, 0xFF, "u1")
        )
    marks = np.zeros(dtype.itemsize, "u1")
    for field in Layout.of(dtype).fields:
        marks[field.offset : field.offset + field.size] |= _significance(field.stored)
    return marks


def _significant_bytes(values: Array) -> Array:
    raw = np.ascontiguousarray(values.view(f"V{values.itemsize}")).view("u1").reshape(len(values), -1)
    return np.asarray(raw & _significance(values.dtype))
