"""scan: running totals of a flat array, along an axis, or within groups."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gpucli.aggregates.accumulation import Accumulation, Subtotal, Terms
from gpucli.aggregates.operators import Arithmetic, Total
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Payload, Query
from gpucli.gpu.recording import Download, Rounds
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, Sink
from gpucli.passes.compaction import compact
from gpucli.passes.line_scan import ScanForm, scan_lines
from gpucli.passes.monoid import NO_CARRY, Monoid, read_tallies
from gpucli.passes.reduction import Level
from gpucli.passes.tiles import scan_tiles
from gpucli.phases.filling import fill
from gpucli.plan.chunks import Axis, Chunk
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import AxisPhase, ChunkPhase, Pending, Segment, Work
from gpucli.plan.sweep import Sweep
from gpucli.types.elements import Array
from gpucli.types.results import GroupedAnswer, Item, Role


@dataclass(slots=True)
class ScanAnswer(GroupedAnswer):
    total: Annotated[Item | None, Role.TOTAL] = None


@dataclass(frozen=True)
class Scan(Accumulation):
    """Dropped items have no place in the array. A float `total` may differ in its last bits from the last item."""

    exclusive: bool = False
    append_total: bool = False
    answer_type = ScanAnswer
    writes_array = True

    @property
    def reads_twice(self) -> bool:
        return self.selection.by is not None

    @property
    def spreads(self) -> bool:
        return super().spreads and self.selection.by is None

    def run(self, planner: Planner, source: Source, output: Output) -> Program[ScanAnswer]:
        terms, form = self._terms(source.schema), ScanForm(self.exclusive, self.append_total)
        if self.selection.by is not None:
            from gpucli.scopes.groups.folds import TotalFold
            from gpucli.scopes.groups.running import ScanByKey, write_running_totals

            fold = TotalFold("scan", self.selection.key(source.schema), terms)
            initial = terms.arithmetic.as_carry(fold.initial)
            by_key = ScanByKey(fold, self.exclusive, initial, terms.written, terms.rows)
            kept, groups = yield from write_running_totals(planner, source, by_key, output)
            return ScanAnswer(kept, groups=groups)
        if self.axis is not None:
            axis = Axis.of(source.shape, self.axis)
            sweep = Sweep(_AxisScan(terms, form, axis), source)
            shape = axis.shape_with(axis.length + self.append_total)
            sink = output.open(ArraySpec.of(terms.written, shape, axis.is_scattered(planner.chunk_limit(sweep))))
            if not axis.length:
                fill(sink, terms.finish(None))
            return ScanAnswer((yield from sweep._replace(sink=sink).state()).kept)
        length = None if terms.query.conditions else (source.length + self.append_total,)
        sink = output.open(ArraySpec.of(terms.written, length))
        subtotal = yield from Sweep(_FlatScan(terms, form), source, sink).state()
        if self.append_total:
            sink.write(subtotal.kept, terms.finish(subtotal.total))
        return ScanAnswer(subtotal.kept, self._final_value(terms, subtotal))

    def _starts_apart(self, arithmetic: Arithmetic) -> bool:
        """An exclusive min or max starts from an infinity, which most fp8 types lack."""
        return super()._starts_apart(arithmetic) or (self.exclusive and bool(arithmetic.element.minifloat))

    def _initial(self, arithmetic: Arithmetic) -> Total:
        """Like np.cumsum, an inclusive scan starts from its first item. Starting from 0.0 would lose a -0.0."""
        if self.initial is None and not self.exclusive:
            return Total(arithmetic.identity)
        return super()._initial(arithmetic)


class _ScanPhase(ChunkPhase[Subtotal]):
    """Its total is of the chunk's own items. What it writes also has the initial value and all earlier chunks."""

    needs_earlier_state = True

    def __init__(self, terms: Terms, form: ScanForm) -> None:
        self.terms, self.arithmetic, self.form = terms, terms.arithmetic, form
        self.query = terms.query
        self.ignores_chunk_ends = not self.arithmetic.rounds

    def start(self) -> Subtotal:
        return Subtotal()

    def merge(self, earlier: Subtotal, later: Subtotal) -> Subtotal:
        return self.terms.merged(earlier, later)

    def _total_from(self, states: Download) -> Total:
        return Total(self.arithmetic.from_states(np.frombuffer(states.data, self.arithmetic.monoid().state)))

    def _scan_alone(self, lines: Array, append: bool = False) -> tuple[Array, Total]:
        """In NumPy: the running partials and the totals, as if nothing came before."""
        through = self.arithmetic.accumulate(lines)
        total = Total(through[:, -1].flatten())
        if self.form.exclusive:
            first = np.broadcast_to(self.arithmetic.identity, lines[:, :1].shape)
            through = np.concatenate([first, through if append else through[:, :-1]], axis=1)
        return through, total

    def _finished(self, partials: Array, before: Subtotal) -> Array:
        scanned = self.arithmetic.combine(self.terms.after_initial(before.total), partials)
        return self.arithmetic.finish(scanned).reshape(-1)


class _FlatScan(_ScanPhase):
    """It writes after the items that earlier chunks kept. Its program appends any total."""

    def on_chunk(self, work: Work, segment: Segment[Subtotal]) -> Rounds[Subtotal]:
        gpu, arithmetic, items, query = work.gpu, self.arithmetic, work.items, self.terms.gpu_query
        kept = counted = None
        if query.conditions:
            payload = Payload.of_value(self.query.value)
            kept = compact(gpu, "scan.where", items, query._replace(payload=payload))
            items, counted = kept.items, kept.download_count(gpu)
            query = Query((arithmetic.operand(payload.value_once_written),))
        before = self.terms.after_initial(segment.before.total)
        carry = self.arithmetic.as_carry(before)

        def attempt(monoid: Monoid) -> Rounds[Subtotal | None]:
            scanned = scan_tiles(gpu, "scan", items, query, monoid, self.form.exclusive, carry)
            total, tallies = gpu.download(scanned.total), gpu.download(scanned.tallies) if scanned.tallies else None
            yield
            if _met_tiny_items(tallies):
                return None
            count = items.capacity
            if kept and counted:
                count = kept.read_count(counted)
                scanned.record.nbytes += count * (items.stride + arithmetic.result.gpu_size)
            work.deliver(self.terms.rows(scanned.output), count, segment.sink, segment.before.kept)
            return Subtotal(count, self._total_from(total))

        return self.terms.accurately(before, attempt)

    def on_numpy(self, columns: Columns, segment: Segment[Subtotal]) -> Subtotal | Pending[Subtotal]:
        values = self.terms.lift(self.terms.query.kept_values(columns))
        if not len(values):
            return Subtotal()
        partials, total = self._scan_alone(values.reshape(1, -1, 1))

        def write(before: Subtotal) -> None:
            segment.sink.write(before.kept, self._finished(partials, before))

        return Pending(Subtotal(len(values), total), write)


class _AxisScan(AxisPhase[Subtotal], _ScanPhase):
    """It keeps every item, and appends each line's total itself."""

    def __init__(self, terms: Terms, form: ScanForm, axis: Axis) -> None:
        AxisPhase.__init__(self, axis)
        _ScanPhase.__init__(self, terms, form)

    def on_chunk(self, work: Work, segment: Segment[Subtotal]) -> Rounds[Subtotal]:
        gpu, chunk = work.gpu, segment.chunk
        bottom, ends = Level(work.items, chunk.shape, self.terms.gpu_query), self.axis.ends_lines(chunk)
        form = self.form._replace(ends_lines=ends)
        before = self.terms.after_initial(segment.before.total)
        carry = self.arithmetic.as_carry(before)

        def attempt(monoid: Monoid) -> Rounds[Subtotal | None]:
            scanned = scan_lines(gpu, "scan", bottom, monoid, form, carry, None if ends else NO_CARRY)
            totals = gpu.download(scanned.totals) if scanned.totals else None
            tallies = gpu.download(scanned.tallies) if scanned.tallies else None
            yield
            if _met_tiny_items(tallies):
                return None
            runs = self.axis.output_runs(chunk, form.append_total)
            work.deliver_runs(self.terms.rows(scanned.output), segment.sink, runs)
            return Subtotal(chunk.size, self._total_from(totals) if totals else None)

        return self.terms.accurately(before, attempt)

    def on_numpy(self, columns: Columns, segment: Segment[Subtotal]) -> Pending[Subtotal]:
        chunk, append = segment.chunk, self.form.append_total
        lines = self.terms.lift(self.terms.query.kept_values(columns)).reshape(chunk.shape)
        partials, total = self._scan_alone(lines, append and self.axis.ends_lines(chunk))

        def write(before: Subtotal) -> None:
            scanned = self._finished(partials, before)
            for position, length in self.axis.output_runs(chunk, append):
                segment.sink.write(position, scanned[:length])
                scanned = scanned[length:]

        return Pending(Subtotal(chunk.size, total), write)

    def settle(self, state: Subtotal, chunk: Chunk, sink: Sink) -> Subtotal:
        return Subtotal(state.kept) if self.axis.ends_lines(chunk) else state


def _met_tiny_items(tallies: Download | None) -> bool:
    return tallies is not None and bool(read_tallies(tallies.data)[0].tiny)
