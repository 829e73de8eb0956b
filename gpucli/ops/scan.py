"""scan: running totals of a flat array, or along an axis."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec, Sink
from gpucli.files.source import Source
from gpucli.ops.axes import Axis
from gpucli.ops.base import Chunk, Rows, Runner, Work, whole_words
from gpucli.ops.compaction import compact
from gpucli.ops.lines import Carry, Level, fill, read_tally, reduce_lines, scan_lines
from gpucli.ops.operators import Arithmetic, Total
from gpucli.ops.reduce import Accumulation, Folded, FoldPhase, Terms
from gpucli.ops.selection import Payload
from gpucli.ops.tiles import scan_tiles
from gpucli.values.layout import Array
from gpucli.values.results import Answer, Item, Role


@dataclass(slots=True)
class ScanAnswer(Answer):
    total: Annotated[Item | None, Role.TOTAL] = None


@dataclass(frozen=True)
class Scan(Accumulation):
    exclusive: bool = False
    append_total: bool = False
    answer_type = ScanAnswer
    writes_array = True

    def run(self, runner: Runner, source: Source, output: Output) -> ScanAnswer:
        terms = self._bind(source)
        dtype = terms.arithmetic.dtype
        if terms.axis:
            phase = _AxisScan(terms, self.exclusive, self.append_total)
            shape = terms.axis.with_appended(self.append_total).shape
            sink = output.open(ArraySpec(dtype, shape, terms.axis.is_scattered(runner.chunk_limit(phase, source))))
            if not terms.axis.length:
                fill(sink, math.prod(shape), terms.finish(None))
            return ScanAnswer(runner.fold(phase, source, sink).kept)
        sink = output.open(ArraySpec(dtype, None if terms.column.filter else (source.length + self.append_total,)))
        folded = runner.fold(_FlatScan(terms, self.exclusive), source, sink)
        if self.append_total:
            sink.write(folded.kept, terms.finish(folded.total))
        return ScanAnswer(folded.kept, self._final_value(terms, folded))

    def _initial(self, arithmetic: Arithmetic) -> Total:
        """Like np.cumsum, an inclusive scan starts from its first item. Starting from 0.0 would lose a -0.0."""
        if self.initial is None and not self.exclusive:
            return Total(arithmetic.identity)
        return super()._initial(arithmetic)


def output_runs(axis: Axis, chunk: Chunk, append: bool) -> list[tuple[int, int]]:
    """Where a chunk's scan goes, as (position, length) pairs."""
    outer, length, inner = chunk.shape
    start = chunk.start + append * (chunk.start // (axis.length * axis.inner)) * axis.inner
    placed = Chunk(start, (outer, length + (append and axis.ends_lines(chunk)), inner), chunk.pitch)
    return list(placed.runs(0, placed.size))


def emit_runs(work: Work, rows: Rows, runs: list[tuple[int, int]]) -> None:
    for position, length in runs:
        work.emit(rows, length, position)
        rows = rows.after(length)


class _ScanPhase(FoldPhase):
    needs_earlier_state = True

    def __init__(self, terms: Terms, exclusive: bool) -> None:
        super().__init__(terms)
        self.exclusive = exclusive
        self.widest_bytes = max(self.widest_bytes, self.arithmetic.output_size)
        self.scratch_bytes += 2 * self.widest_bytes

    def _scan_in_numpy(self, lines: Array, before: Folded, append: bool = False) -> tuple[Array, Total]:
        through = self.arithmetic.accumulate(lines)
        total = Total(through[:, -1].reshape(-1))
        if self.exclusive:
            first = np.broadcast_to(self.arithmetic.identity, lines[:, :1].shape)
            through = np.concatenate([first, through if append else through[:, :-1]], axis=1)
        scanned = self.arithmetic.combine(self.terms.after_initial(before.total), through)
        return self.arithmetic.finish(scanned).reshape(-1), total


class _FlatScan(_ScanPhase):
    def __init__(self, terms: Terms, exclusive: bool) -> None:
        super().__init__(terms, exclusive)
        if self.column.filter:
            self.widest_bytes = max(self.widest_bytes, whole_words(self.column.field.size))
            self.scratch_bytes += self.widest_bytes

    def on_gpu(self, work: Work, before: Folded) -> Folded:
        gpu, arithmetic = work.gpu, self.arithmetic
        items, field, selected = work.items, self.column.field, None
        if self.column.filter:
            selected = compact(gpu, "scan.where", items, self.column.filter, Payload.of(field))
            items, field = selected.items, field._replace(offset=0)
        carry = self.terms.after_initial(before.total)
        for denormals in arithmetic.denormal_modes(carry):
            scanned = scan_tiles(gpu, "scan", items, field, arithmetic, self.exclusive, carry, denormals)
            wanted = [scanned.tally or scanned.total, selected.count_span if selected else scanned.total]
            total, tally, count = gpu.read(scanned.total, *wanted)
            if not scanned.tally or not read_tally(tally).tiny:
                break
        kept = items.capacity
        if selected:
            kept = selected.count_from(count)
            gpu.add_bytes(scanned.label, kept * (items.stride + arithmetic.output_size))
        work.emit(Rows(scanned.output, arithmetic.output_size, arithmetic.result.dtype), kept, before.kept)
        return Folded(kept, Total(arithmetic.from_states(np.frombuffer(total, scanned.state))))

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: Folded) -> Folded:
        values = self.terms.lift(self.column.values(items))
        if not len(values):
            return Folded()
        scanned, total = self._scan_in_numpy(values.reshape(1, -1, 1), before)
        sink.write(before.kept, scanned)
        return Folded(len(values), total)


class _AxisScan(_ScanPhase):
    axis: Axis

    def __init__(self, terms: Terms, exclusive: bool, append: bool) -> None:
        super().__init__(terms, exclusive)
        self.append = append
        self.widest_bytes *= 1 + append

    def on_gpu(self, work: Work, before: Folded) -> Folded:
        gpu, chunk, arithmetic = work.gpu, work.chunk, self.arithmetic
        bottom, ends = Level(work.items, chunk.shape, self.column.filter), self.axis.ends_lines(chunk)
        carry, total = self.terms.after_initial(before.total), None
        for denormals in arithmetic.denormal_modes(carry):
            monoid = arithmetic.monoid(denormals=denormals)
            reduced = reduce_lines(gpu, "scan", bottom, monoid, in_order=True)
            if not reduced.tally or not read_tally(*gpu.read(reduced.tally)).tiny:
                break
        if not ends:
            total = Total(arithmetic.from_states(reduced.read(gpu)[0]))
        carried = Carry(gpu.table("carry", arithmetic.to_states(carry).tobytes()), len(carry))
        output = scan_lines(gpu, "scan", reduced, monoid, self.exclusive, carried, self.append and ends)
        rows = Rows(output, arithmetic.output_size, arithmetic.result.dtype)
        emit_runs(work, rows, output_runs(self.axis, chunk, self.append))
        return Folded(chunk.size, total)

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: Folded) -> Folded:
        lines = self.terms.lift(self.column.values(items)).reshape(chunk.shape)
        scanned, total = self._scan_in_numpy(lines, before, self.append and self.axis.ends_lines(chunk))
        for position, length in output_runs(self.axis, chunk, self.append):
            sink.write(position, scanned[:length])
            scanned = scanned[length:]
        return Folded(chunk.size, total)

    def settle(self, state: Folded, chunk: Chunk, sink: Sink) -> Folded:
        return Folded(state.kept) if self.axis.ends_lines(chunk) else state
