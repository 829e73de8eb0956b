"""sort: in one piece when that fits the GPU, else as sorted runs in a temporary file, then merged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpucli.expr.nulls import all_of
from gpucli.expr.query import Payload, Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import INPUT, Condition, Load, Negation, Value
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, LocatedSink, ScratchSink, Sink
from gpucli.passes.radix import Order
from gpucli.phases.sort_chunks import ItemForm, SortChunks, SortedRuns
from gpucli.phases.sorted_runs import Slice, end_to_end, size_of, slices_by_key
from gpucli.plan.chunks import Axis
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.segments import Segments
from gpucli.plan.sweep import Sweep
from gpucli.types.elements import I64
from gpucli.types.layout import Layout
from gpucli.types.results import Answer

_FAN_IN = 16  # The most runs that are merged at once.


@dataclass(frozen=True)
class Sort(Operation):
    """Equal keys keep their order, the two zeros included, and NaN and then nulls come last, in either direction.

    The key is the mapped value, else the chosen field, else the first. `top` gives the start of that same order.
    """

    selection: Selection
    descending: bool = False
    indices: bool = False
    top: int | None = None
    axes: tuple[int, ...] = ()  # At most one.
    answer_type = Answer
    writes_array = takes_text = True
    can_spread = False

    @property
    def writes_items(self) -> bool:  # type: ignore[override]
        return not self.indices

    @property
    def leaves_out_nulls(self) -> bool:  # type: ignore[override]
        """A key with nulls is sorted for its positions, unless --map makes it the array."""
        return self.writes_items and not self.moves_rows

    @property
    def moves_whole_rows(self) -> bool:
        return self.moves_rows

    def keys(self, schema: Schema) -> Mapping[str, Value]:
        return {"key": self._key(schema)}

    def null_marker(self, selection: Selection) -> "Sort":
        return replace(self, selection=selection, descending=True)

    def fields_used(self, schema: Schema) -> set[Load]:
        moved = schema.layout.fields if self.moves_rows and not schema.wants_positions else ()
        return super().fields_used(schema) | {Load(INPUT, field) for field in moved}

    @property
    def uses_item(self) -> bool:
        return False  # Only as its key, or as part of whole rows.

    def run(self, planner: Planner, source: Source, output: Output) -> Program[Answer]:
        schema = source.schema
        if schema.wants_positions and not self.indices:
            return (yield from replace(self, indices=True).run(planner, source, output))
        key = self._key(schema)
        query, payload = self.selection.query(schema, key), self._form(source, key).payload
        axis = Axis.of(source.shape, *self.axes) if self.axes else Axis.of((source.length,), 0)
        width = axis.length if self.top is None else min(axis.length, self.top)
        layout = payload.item_layout if payload else Layout.of_type(I64)
        sink = output.open(ArraySpec.of(layout, None if query.conditions else axis.shape_with(width)))
        if self.indices and source.view:
            sink = LocatedSink(sink, source.locator_along(axis.numbers) if self.axes else source.locator)
        if not self.axes:
            kept = yield from self._sort_flat(planner, source, query, sink)
            if self.indices and (present := schema.presence([key])):
                kept += yield from self._append_nulls(source, present, sink, kept)
            return Answer(kept)
        if width and source.length:
            yield from self._sort_lines(planner, source, key, axis, width, sink)
        return Answer(source.length)

    def _append_nulls(self, source: Source, present: Sequence[Condition], sink: Sink, start: int) -> Program[int]:
        """The positions of the kept rows that have no key. Returns how many there are."""
        from gpucli.phases.keep import Keep

        query = self.selection.query(source.schema).where(Negation(all_of(present)))
        found = ScratchSink(sink.spec)
        count = yield from Sweep(Keep("sort.nulls", query), source, found).state()
        for at, positions in found.source().first(count if self.top is None else max(0, self.top - start)).blocks():
            sink.write(start + at, positions)
        return count

    def _key(self, schema: Schema) -> Value:
        if computed := self.selection.computed(schema):
            return computed
        field = self.selection.item(schema) or schema.layout.fields[0]
        return schema.value_of(Load(INPUT, field)) if field.words else Load(INPUT, field.numeric())

    def _form(self, source: Source, key: Value) -> ItemForm:
        if self.indices:
            return ItemForm(None, position=True)
        moves_records = source.layout.is_record and not self.selection.map
        return ItemForm(Payload(0, source.layout) if moves_records else Payload.of_value(key))

    def _sort_lines(
        self, planner: Planner, source: Source, key: Value, axis: Axis, width: int, sink: Sink
    ) -> Program[int]:
        from gpucli.phases.sort_lines import SortLines
        from gpucli.scopes.whole_lines import LineWork, along_whole_lines, with_positions_stored

        def phase(axis: Axis | Segments, query: Query) -> SortLines:
            return SortLines(
                axis, query._replace(payload=self._form(source, query.value).payload), self.descending, width
            )

        def one_line(line: Source, query: Query, target: Sink) -> Program[int]:
            line, query = with_positions_stored(line, query)
            return self._sort_flat(planner, line._replace(first_position=0), query, target)

        return along_whole_lines(planner, source, axis, Query((key,)), LineWork(width, phase, one_line), sink)

    def _sort_flat(self, planner: Planner, source: Source, query: Query, sink: Sink) -> Program[int]:
        """The query's value is the key. Returns how many items it kept."""
        key, form = query.value, self._form(source, query.value)
        at_once = Sweep(SortChunks(query, self.descending, form, self.top), source, sink)
        if source.length <= planner.chunk_limit(at_once):
            return (yield from at_once.state()).kept
        spill_form = ItemForm(Payload.of_value(key), position=True) if self.indices else form
        scratch = ScratchSink(ArraySpec(spill_form.dtype, None))
        spilling = SortChunks(query, self.descending, spill_form, self.top)
        kept, _, lengths = yield from Sweep(spilling, source, scratch).state()
        runs = scratch.source()
        del scratch  # Each level of merging frees the one before.
        name = "key" if self.indices else key.field.name if isinstance(key, Load) else ""
        order = Order(runs.layout.find(name) or runs.layout.fields[0], self.descending)
        while len(lengths) > _FAN_IN:
            merged = ScratchSink(ArraySpec(spill_form.dtype, None))
            lengths = yield from self._merge(planner, runs, lengths, order, ItemForm(Payload(0, runs.layout)), merged)
            runs = merged.source()
        final = Payload.of(runs.layout.field("position")) if self.indices else Payload(0, runs.layout)
        yield from self._merge(planner, runs, lengths, order, ItemForm(final), sink)
        return kept

    def _merge(
        self, planner: Planner, runs: Source, lengths: tuple[int, ...], order: Order, form: ItemForm, sink: Sink
    ) -> Program[tuple[int, ...]]:
        """Merges every _FAN_IN runs into one, and returns the lengths of those."""
        phase = SortChunks(order.query, order.descending, form, has_few=self.top is not None)
        limit = planner.chunk_limit(Sweep(phase, runs))
        merged: list[int] = []
        for first in range(0, len(lengths), _FAN_IN):
            own_lengths = lengths[first : first + _FAN_IN]
            own = runs.at_offset(sum(lengths[:first]), (sum(own_lengths),))
            items, chunks = end_to_end(own, list(_fitting(slices_by_key(own, own_lengths, order.keys, limit), limit)))
            chunks, position = [each for each in chunks if self.top is None or each.start < self.top], sum(merged)
            sweep = Sweep(phase, items, sink, given=self.top, before=SortedRuns(written=position), fixed_chunks=chunks)
            merged.append((yield from sweep.state()).written - position)
        return tuple(merged)


def _fitting(slices: list[Slice], limit: int) -> Iterator[Slice]:
    """One that is too large has a single key, so it is in order as it stands and can be cut anywhere."""
    for each in slices:
        if size_of(each) <= limit:
            yield each
        else:
            yield from ([part[at : at + limit]] for part in each for at in range(0, len(part), limit))
