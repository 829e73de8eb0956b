"""argmin and argmax: the best item of an array, or of each line, segment or group."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from gpucli.aggregates.best import Best
from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.nulls import all_of
from gpucli.expr.query import Payload
from gpucli.expr.schema import PRESENCE, Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import INPUT, Load
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.plan.operation import Operation, Planner, Program, once_for_each
from gpucli.plan.segments import Offsets
from gpucli.scopes.folding import write_folded
from gpucli.scopes.whole import FoldArrays, SearchFortranOrder
from gpucli.types.elements import I64
from gpucli.types.layout import Field, Layout, leaf_names
from gpucli.types.results import GroupedAnswer, Item, Role, coordinates


@dataclass(slots=True)
class ArgBestAnswer(GroupedAnswer):
    """All but `count` are null with a scope, and when there was nothing to pick from."""

    index: int | None = None
    coords: Annotated[list[int] | None, Role.COORDINATES] = None
    value: Item | None = None
    record: Annotated[Item | None, Role.RECORD] = None
    labels: Annotated[dict[str, object] | None, Role.RECORD] = None

    csv_tail = ("groups", "nulls", "labels")

    def located_in(self, shape: tuple[int, ...]) -> "ArgBestAnswer":
        if self.index is None:
            return self
        coords = coordinates(self.index, shape)
        return ArgBestAnswer(self.count, self.index, coords, self.value, self.record, nulls=self.nulls)

    def labelled(self, labels_at: Callable[[Sequence[int]], dict[str, object]]) -> "ArgBestAnswer":
        return self if self.coords is None else replace(self, labels=labels_at(self.coords))


@dataclass(frozen=True)
class ArgBest(Operation):
    """The first of equals wins, and the two zeros are equal. NaN beats every number, unless it is skipped.

    Records compare field by field. With nothing to pick from, the index is null, or -1 for a line.
    """

    largest: bool
    selection: Selection
    axes: tuple[int, ...] = ()
    offsets: Offsets | None = None

    answer_type = ArgBestAnswer
    can_batch = filters_lines = True

    @property
    def gives_labels(self) -> bool:  # type: ignore[override]
        return not self.has_scope

    @property
    def scope_figures(self) -> tuple[str, ...]:
        return ("index",) if self.has_lines else ("index", "value")

    def line_counter(self) -> Operation | None:
        from gpucli.commands.reduce import counter_of_lines

        return counter_of_lines(self)

    def nested_names(self, source: Source) -> list[str]:
        return leaf_names(_record_of(source.layout).stored, "record")

    @once_for_each
    def item_fields(self, schema: Schema) -> Mapping[str, Field]:
        layout = _record_of(schema.layout)
        item = self.selection.number_field(schema) if self.selection.computed(schema) else self.selection.item(schema)
        parts = {f"record.{field.name}": field for field in layout.fields if layout.is_record}
        return parts | ({"value": item} if item else {})

    def run(self, planner: Planner, source: Source, output: Output) -> Program[ArgBestAnswer]:
        best = self._best(source.schema)
        if self.has_scope:
            kept, groups = yield from write_folded(self, planner, source, best, output)
            return ArgBestAnswer(kept, groups=groups)
        phase = SearchFortranOrder(best, source.transposed.shape) if source.transposed else self._phase(source.schema)
        kept, (index, *others) = yield from phase.figures(source.transposed or source)
        if kept:
            figures = dict(zip(list(best.fields)[1:], others, strict=True))
            if source.schema.may_have_nulls and "record" in figures:
                figures["record"] = _with_nulls(figures["record"], source, int(index))
            return ArgBestAnswer(kept, source.locator(source.first_position + int(index)), **figures)
        if source.layout.is_key_value and not self.largest:  # Nothing to pick from gives the identity of a u32 pair.
            return ArgBestAnswer(
                0, record=np.full(1, 0xFFFFFFFF, [(each.name, "u4") for each in source.layout.fields])[0]
            )
        return ArgBestAnswer(0)

    @once_for_each
    def _best(self, schema: Schema) -> Best:
        layout, selection, fields = schema.layout, self.selection, {"index": Layout.of_type(I64)}
        if selection.by or selection.map or selection.item(schema):
            query = selection.number_query(schema)
            fields |= {} if self.has_lines else {"value": Layout.of_type(query.value.type)}
        elif len(layout.fields) > 2:
            raise BadInput(f"records of over two fields need --field; choose one of {layout.field_names}")
        else:
            query = selection.query(schema, *(Load(INPUT, field.numeric()) for field in layout.fields))
        if layout.is_record and layout.stride and not self.has_scope:
            fields["record"] = _record_of(layout)
            query = query._replace(payload=Payload(0, fields["record"]))
        return Best(query, self.largest, fields)

    @once_for_each
    def _phase(self, schema: Schema) -> FoldArrays:
        return FoldArrays(self._best(schema))


def _record_of(layout: Layout) -> Layout:
    """A table's text has no place among its stored items."""
    fields = [field for field in layout.fields if not field.words]
    return Layout.packed(fields) if 0 < len(fields) < len(layout.fields) else layout


def _with_nulls(record: Any, source: Source, index: int) -> Any:
    """A row may be kept despite a null, as by one side of an `or`."""
    schema = source.schema
    column = schema.column_named(PRESENCE)
    assert column
    row, items = Columns({column: source.column(column).items(index, 1)}, 1), {}
    for field in _record_of(schema.layout).fields:
        is_present = evaluate(all_of(schema.presence([Load(INPUT, field)])), row)[0]
        items[field.name] = record[field.name] if is_present else None
    if all(item is not None for item in items.values()):
        return record
    return np.array([tuple(items.values())], [(name, object) for name in items])[0]
