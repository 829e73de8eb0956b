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
from gpucli.plan.phase import ChunkPhase, Pending, Portion, Work
from gpucli.plan.sweep import Sweep
from gpucli.types.elements import I64, Array
from gpucli.types.layout import Layout
from gpucli.types.results import Answer

_LONGEST_RECORD = 4096  # A thread loops over its records' words, and lavapipe cuts long loops short.
_NO_RUN = np.empty(0)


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
        encoded = yield from Sweep(phase, source, sink).state()
        if encoded.runs:
            sink.write(encoded.runs - 1, encoded.last)
        return RunLengthsAnswer(encoded.kept, encoded.runs)


def _with_one_nan(payload: Payload) -> Payload:
    """The bits of a NaN that was computed differ from one device to the next, and runs must not."""
    value = payload.computed
    if value is None or isinstance(value, Load) or not value.type.is_float:
        return payload
    operands = Verdict(Predicate("isnan", value)), fixed(np.nan, value.type), value
    return payload._replace(computed=Apply("where", value.type, operands))


class _Encoded(NamedTuple):
    """The state of some items. Its last run is held back, because the next chunk may continue it."""

    kept: int = 0
    runs: int = 0
    last: Array = _NO_RUN
    first: Array = _NO_RUN  # Only a single chunk's state has it.


class _Encode(ChunkPhase[_Encoded]):
    """It writes every run but the last so far, which its program must write at the end."""

    splittable = False

    def __init__(self, query: Query, payload: Payload) -> None:
        self.query, self.payload = query._replace(payload=payload), payload
        self.dtype = np.dtype([("value", payload.layout.dtype), ("length", "<i8")])

    def start(self) -> _Encoded:
        return _Encoded()

    def on_chunk(self, work: Work, portion: Portion[_Encoded]) -> Rounds[_Encoded]:
        gpu, items, payload, kept = work.gpu, work.items, self.payload, None
        if self.query.conditions:
            kept = compact(gpu, "rle.where", items, self.query)
            items, payload = kept.items, payload.once_written
        runs = find_runs(gpu, "rle", items, payload)
        runs_counted, items_counted = runs.download_count(gpu), (kept or runs).download_count(gpu)
        yield
        count, stride = runs.read_count(runs_counted), runs.items.stride
        if not count:
            return _Encoded()
        rows = Rows(runs.items.span, stride, suffixed(payload, "<u4"), self._decode)
        ends = [gpu.download(rows.span.part(at * stride, stride)) for at in (0, count - 1)]
        yield
        first, last = (rows.view(end.data, 1) for end in ends)
        state = _Encoded(kept.read_count(items_counted) if kept else items.capacity, count, last, first)
        position = self._write_at_the_join(portion.before, state, portion.sink)
        if count > 1:
            work.deliver(rows.after(1), count - 2, portion.sink, position)
        return state

    def on_numpy(self, columns: Columns, portion: Portion[_Encoded]) -> _Encoded | Pending[_Encoded]:
        values = self.payload.values(columns)
        if self.query.conditions:
            values = values.compress(self.query.mask(columns))
        if not len(values):
            return _Encoded()
        bits = _significant_words(values)
        differs = bits[1:] != bits[:-1]
        starts = np.append(0, np.flatnonzero(differs.any(axis=1) if bits.shape[1] > 1 else differs) + 1)
        runs = np.zeros(len(starts), self.dtype)
        runs["value"], runs["length"] = values[starts], np.diff(starts, append=len(values))
        state = _Encoded(len(values), len(runs), runs[-1:], runs[:1])

        def write(before: _Encoded) -> None:
            position = self._write_at_the_join(before, state, portion.sink)
            if len(runs) > 1:
                portion.sink.write(position, runs[1:-1])

        return Pending(state, write)

    def merge(self, earlier: _Encoded, later: _Encoded) -> _Encoded:
        if not later.runs:
            return earlier
        position, first = self._continued(earlier, later.first)
        return _Encoded(earlier.kept + later.kept, position + later.runs, first if later.runs == 1 else later.last)

    def _continued(self, before: _Encoded, first: Array) -> tuple[int, Array]:
        """The position of a chunk's first run, and that run with any part of it that came before."""
        if not before.runs or (_significant_words(before.last["value"]) != _significant_words(first["value"])).any():
            return before.runs, first
        whole = np.zeros(1, self.dtype)
        whole["value"], whole["length"] = first["value"], before.last["length"] + first["length"]
        return before.runs - 1, whole

    def _write_at_the_join(self, before: _Encoded, own: _Encoded, sink: Sink) -> int:
        """Writes the held run and a chunk's first, if they have ended. Gives the position of the chunk's second."""
        position, first = self._continued(before, own.first)
        if before.runs and position == before.runs:
            sink.write(position - 1, before.last)
        if own.runs > 1:
            sink.write(position, first)
        return position + 1

    def _decode(self, stored: Array) -> Array:
        runs = np.zeros(len(stored), self.dtype)
        runs["value"], runs["length"] = self.payload.layout.decode(stored["value"]), stored["suffix"]
        return runs


def _significant_words(values: Array) -> Array:
    """A row for each item. Its words are as wide as can be, because NumPy is slow along short rows."""
    word = f"u{math.gcd(values.itemsize, 8)}"
    raw = np.ascontiguousarray(values.view(f"V{values.itemsize}")).view(word).reshape(len(values), -1)
    marks = significance(values.dtype)
    return np.asarray(raw if marks.all() else raw & marks.view(word))
