"""rle: runs of items with equal bits, as (value, length) records."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns, fixed
from gpucli.expr.query import Payload, Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import Apply, Load, Predicate, Value, Verdict
from gpucli.gpu.recording import Rounds
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, Sink
from gpucli.passes.compaction import compact, suffixed
from gpucli.passes.items import Rows
from gpucli.passes.runs import find_runs, significance
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.phase import ChunkPhase, Portion, Work
from gpucli.plan.sweep import Sweep
from gpucli.types.elements import I64, Array
from gpucli.types.layout import Layout
from gpucli.types.results import Answer

_LONGEST_RECORD = 4096  # A thread loops over its records' words, and lavapipe cuts long loops short.


@dataclass(slots=True)
class RunLengthsAnswer(Answer):
    runs: int


@dataclass(frozen=True)
class RunLengths(Operation):
    """Bits are compared, so the two zeros differ and NaN can form a run. A record's padding is ignored."""

    selection: Selection
    answer_type = RunLengthsAnswer
    writes_array = writes_items = True
    can_spread = moves_rows = False

    def values_written(self, schema: Schema) -> Sequence[Value]:
        return ()  # Its array has runs, and nulls are in none.

    def run(self, planner: Planner, source: Source, output: Output) -> Program[RunLengthsAnswer]:
        schema, selection = source.schema, self.selection
        query = selection.query(schema).where(*schema.presence(selection.written(schema)))
        phase = _Encode(query, _with_one_nan(selection.payload(schema)))
        if phase.payload.size > _LONGEST_RECORD:
            raise BadInput(f"rle compares records of up to 4 KiB, not {phase.payload.size} bytes; choose a --field")
        sink = output.open(
            ArraySpec.of_records({"value": phase.payload.item_layout, "length": Layout.of_type(I64)}, None)
        )
        kept, written, last = yield from Sweep(phase, source, sink).state()
        if last is not None:
            sink.write(written, last)
        return RunLengthsAnswer(kept, written + (last is not None))


def _with_one_nan(payload: Payload) -> Payload:
    """The bits of a NaN that was computed differ from one device to the next, and runs must not."""
    value = payload.computed
    if value is None or isinstance(value, Load) or not value.type.is_float:
        return payload
    operands = Verdict(Predicate("isnan", value)), fixed(np.nan, value.type), value
    return payload._replace(computed=Apply("where", value.type, operands))


class _Encoded(NamedTuple):
    """The state after a chunk, earlier chunks included."""

    kept: int = 0
    written: int = 0
    last: Array | None = None  # Held back, because the next chunk may continue it.


class _Encode(ChunkPhase[_Encoded]):
    """It writes every run but the last so far, which its program must write at the end."""

    splittable = False
    is_serial_on_numpy = True

    def __init__(self, query: Query, payload: Payload) -> None:
        self.query, self.payload = query._replace(payload=payload), payload
        self.dtype = np.dtype([("value", payload.layout.dtype), ("length", "<i8")])

    def start(self) -> _Encoded:
        return _Encoded()

    def on_chunk(self, work: Work, portion: Portion[_Encoded]) -> Rounds[_Encoded]:
        gpu, items, payload, kept = work.gpu, work.items, self.payload, None
        before, sink = portion.before, portion.sink
        if self.query.conditions:
            kept = compact(gpu, "rle.where", items, self.query)
            items, payload = kept.items, payload.once_written
        runs = find_runs(gpu, "rle", items, payload)
        runs_counted, items_counted = runs.download_count(gpu), (kept or runs).download_count(gpu)
        yield
        count, stride = runs.read_count(runs_counted), runs.items.stride
        if not count:
            return before
        rows = Rows(runs.items.span, stride, suffixed(payload, "<u4"), self._decode)
        ends = [gpu.download(rows.span.part(at * stride, stride)) for at in (0, count - 1)]
        yield
        first, last = (rows.view(end.data, 1) for end in ends)
        state = self._join(before, first, sink)
        state = state._replace(kept=before.kept + (kept.read_count(items_counted) if kept else items.capacity))
        if count == 1:
            return state
        assert state.last is not None
        sink.write(state.written, state.last)
        work.deliver(rows.after(1), count - 2, sink, state.written + 1)
        return _Encoded(state.kept, state.written + count - 1, last)

    def on_numpy(self, columns: Columns, portion: Portion[_Encoded]) -> _Encoded:
        before, sink = portion.before, portion.sink
        values = self.payload.values(columns)
        if self.query.conditions:
            values = values.compress(self.query.mask(columns))
        if not len(values):
            return before
        bits = _significant_words(values)
        starts = np.flatnonzero(np.append(True, (bits[1:] != bits[:-1]).any(axis=1)))
        runs = np.zeros(len(starts), self.dtype)
        runs["value"], runs["length"] = values[starts], np.diff(starts, append=len(values))
        state = self._join(before, runs[:1], sink)
        assert state.last is not None
        runs[:1] = state.last
        sink.write(state.written, runs[:-1])
        return _Encoded(before.kept + len(values), state.written + len(runs) - 1, runs[-1:].copy())

    def merge(self, earlier: _Encoded, later: _Encoded) -> _Encoded:
        return later

    def _join(self, before: _Encoded, first: Array, sink: Sink) -> _Encoded:
        """Lets a chunk's first run continue the held one, or take its place."""
        if before.last is None:
            return before._replace(last=first)
        if np.array_equal(_significant_words(before.last["value"]), _significant_words(first["value"])):
            first["length"] += before.last["length"]
            return before._replace(last=first)
        sink.write(before.written, before.last)
        return before._replace(written=before.written + 1, last=first)

    def _decode(self, stored: Array) -> Array:
        runs = np.zeros(len(stored), self.dtype)
        runs["value"], runs["length"] = self.payload.layout.decode(stored["value"]), stored["suffix"]
        return runs


def _significant_words(values: Array) -> Array:
    """A row for each item. Its words are as wide as can be, because NumPy is slow along short rows."""
    word = f"u{math.gcd(values.itemsize, 8)}"
    raw = np.ascontiguousarray(values.view(f"V{values.itemsize}")).view(word).reshape(len(values), -1)
    return np.asarray(raw & significance(values.dtype).view(word))
