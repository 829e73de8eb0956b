"""An aggregate's running figure: through the whole array, along an axis, or within each segment."""

import numpy as np

from gpucli.aggregates.base import Aggregate, Total
from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.query import Payload, Query
from gpucli.gpu.recording import Download, Rounds
from gpucli.io.write.sinks import Sink
from gpucli.passes.compaction import compact, gather
from gpucli.passes.items import Items
from gpucli.passes.line_scan import ScanForm, scan_lines
from gpucli.passes.lines import EvenLines, Lines, RaggedLines
from gpucli.passes.monoid import NO_CARRY, Monoid, read_tallies
from gpucli.passes.reduction import Level
from gpucli.passes.tiles import scan_tiles
from gpucli.plan.chunks import Axis, Chunk
from gpucli.plan.phase import ChunkPhase, LinesPhase, Pending, Portion, Work
from gpucli.plan.segments import Segments
from gpucli.scopes.lines import Subtotal, accurately
from gpucli.scopes.numpy_fold import kept_by_line
from gpucli.types.elements import Array
from gpucli.types.layout import Layout


class _Scan(ChunkPhase[Subtotal]):
    """Its total is of the chunk's own items. What it writes also has the initial value and all earlier chunks.

    An item that the query drops has no place in the array.
    """

    needs_earlier_state = True

    def __init__(self, aggregate: Aggregate, form: ScanForm) -> None:
        self.aggregate, self.query, self.form = aggregate, aggregate.query, form
        self.ignores_chunk_ends = not aggregate.rounds

    def start(self) -> Subtotal:
        return Subtotal()

    def merge(self, earlier: Subtotal, later: Subtotal) -> Subtotal:
        return earlier.joined(later, self.aggregate)

    def _total_from(self, states: Download) -> Total:
        return Total(self.aggregate.from_states(np.frombuffer(states.data, self.aggregate.monoid().state)))

    def _finished(self, partials: Array, before: Subtotal) -> Array:
        scanned = self.aggregate.combine(self.aggregate.after_initial(before.total), partials)
        return self.aggregate.results(scanned.reshape(-1))


class ScanWhole(_Scan):
    """It reads its input once, which takes a monoid that is a vector. Its program appends any total."""

    def on_chunk(self, work: Work, portion: Portion[Subtotal]) -> Rounds[Subtotal]:
        gpu, aggregate, items, query = work.gpu, self.aggregate, work.items, self.aggregate.gpu_query
        kept = counted = None
        if query.conditions:
            payload = Payload.of_value(self.query.value)
            kept = compact(gpu, "scan.where", items, query._replace(payload=payload))
            items, counted = kept.items, kept.download_count(gpu)
            query = Query(tuple(aggregate.gpu_operands([payload.value_once_written])))
        carry = aggregate.carry(portion.before.total)

        def attempt(monoid: Monoid) -> Rounds[Subtotal | None]:
            scanned = scan_tiles(gpu, "scan", items, query, monoid, self.form.exclusive, carry)
            total, tallies = gpu.download(scanned.total), gpu.download(scanned.tallies) if scanned.tallies else None
            yield
            if _met_tiny_items(tallies):
                return None
            count = items.capacity
            if kept and counted:
                count = kept.read_count(counted)
                scanned.record.nbytes += count * (items.stride + monoid.output_size(finish=True))
            work.deliver(aggregate.rows(scanned.output), count, portion.sink, portion.before.kept)
            return Subtotal(count, self._total_from(total))

        return accurately(aggregate, portion.before.total, attempt)

    def on_numpy(self, columns: Columns, portion: Portion[Subtotal]) -> Subtotal | Pending[Subtotal]:
        values = self.query.kept_values(columns)
        if not len(values):
            return Subtotal()
        partials, totals = running(
            self.aggregate,
            self.aggregate.lift([values]),
            EvenLines(1, len(values), 1),
            self.form._replace(append_total=False),
        )
        state = Subtotal(len(values), Total(totals))
        return Pending(state, lambda before: portion.sink.write(before.kept, self._finished(partials, before)))


class ScanLines(LinesPhase[Subtotal], _Scan):
    """It appends each line's total itself. If its query has conditions, there must be none, and lines must be flat."""

    def __init__(self, scope: Axis | Segments, aggregate: Aggregate, form: ScanForm, keeps_total: bool = False) -> None:
        """If it `keeps_total`, its last state has that of its only line."""
        LinesPhase.__init__(self, scope)
        _Scan.__init__(self, aggregate, form)
        self.keeps_total = keeps_total

    def on_chunk(self, work: Work, portion: Portion[Subtotal]) -> Rounds[Subtotal]:
        gpu, chunk, aggregate, lines = work.gpu, portion.chunk, self.aggregate, self.scope.lines_of(portion.chunk)
        if not chunk.size:
            if self.form.append_total:
                self._write(
                    portion.sink, chunk, 0, aggregate.results(np.repeat(aggregate.after_initial(None), lines.count))
                )
            return Subtotal()
        bottom = Level(work.items, lines, aggregate.gpu_query)
        form = self._form(chunk)
        carry = aggregate.carry(portion.before.total)
        totals_after = None if self._drops_total(chunk) else carry if aggregate.is_serial else NO_CARRY
        kept = compact(gpu, "scan.where", work.items, self.query) if self.query.conditions else None
        counted = kept.download_count(gpu) if kept else None

        def attempt(monoid: Monoid) -> Rounds[Subtotal | None]:
            output, *others = scan_lines(gpu, "scan", bottom, monoid, form, carry, totals_after)
            totals, tallies = (gpu.download(each) if each else None for each in others)
            if kept:
                whole = Payload(0, Layout.of(np.dtype(f"V{monoid.output_size(finish=True)}")))
                output = gather(gpu, "scan.kept", Items.of(output, whole.size, chunk.size), whole, kept.items).span
            yield
            if _met_tiny_items(tallies):
                return None
            count = kept.read_count(counted) if kept and counted else chunk.size
            work.deliver_runs(aggregate.rows(output), portion.sink, self._runs(chunk, portion.before.kept, count))
            return Subtotal(count, self._total_from(totals) if totals else None)

        return (yield from accurately(aggregate, portion.before.total, attempt))

    def on_numpy(self, columns: Columns, portion: Portion[Subtotal]) -> Pending[Subtotal]:
        chunk, lines, values = portion.chunk, self.scope.lines_of(portion.chunk), evaluate(self.query.value, columns)
        if self.query.conditions:
            kept, lines = kept_by_line(self.query.mask(columns), lines)
            values = values.take(kept)
        lifted = self.aggregate.lift([values]) if len(values) else self.aggregate.identity[:0]
        partials, totals = running(self.aggregate, lifted, lines, self._form(chunk))
        state = Subtotal(len(values), None if self._drops_total(chunk) else Total(totals))
        return Pending(
            state, lambda before: self._write(portion.sink, chunk, before.kept, self._finished(partials, before))
        )

    def settle(self, state: Subtotal, chunk: Chunk, sink: Sink) -> Subtotal:
        return Subtotal(state.kept) if self._drops_total(chunk) else state

    def _drops_total(self, chunk: Chunk) -> bool:
        return chunk.ends_lines and not self.keeps_total

    def _form(self, chunk: Chunk) -> ScanForm:
        return self.form if chunk.ends_lines else self.form._replace(append_total=False)

    def _runs(self, chunk: Chunk, kept_before: int, count: int) -> list[tuple[int, int]]:
        return (
            [(kept_before, count)] if self.query.conditions else self.scope.output_runs(chunk, self.form.append_total)
        )

    def _write(self, sink: Sink, chunk: Chunk, kept_before: int, results: Array) -> None:
        for position, length in self._runs(chunk, kept_before, len(results)):
            sink.write(position, results[:length])
            results = results[length:]


def running(aggregate: Aggregate, partials: Array, lines: Lines, form: ScanForm) -> tuple[Array, Array]:
    """In NumPy: the running partials as if nothing came before, and each line's total."""
    if isinstance(lines, RaggedLines):
        through = aggregate.accumulate(partials, lines)
        padded = np.insert(through, lines.starts, aggregate.identity)  # Each line is one longer.
        lasts = lines.bounds[1:] + np.arange(lines.count)
        shown = padded if form.append_total else np.delete(padded, lasts) if form.exclusive else through
        return shown, padded[lasts]
    first = np.broadcast_to(aggregate.identity, (lines.outer, 1, lines.inner))
    through = aggregate.accumulate(partials, lines) if len(partials) else lines.shaped(partials)
    totals = (through if len(partials) else first)[:, -1].flatten()
    if form.exclusive:
        through = np.concatenate([first, through], axis=1)[:, : lines.length + form.append_total]
    return through, totals


def _met_tiny_items(tallies: Download | None) -> bool:
    return tallies is not None and bool(read_tallies(tallies.data)[0].tiny)
