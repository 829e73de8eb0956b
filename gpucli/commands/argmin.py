"""argmin and argmax: the best item of an array, or of each line or group."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import INPUT, Load
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec
from gpucli.phases.filling import fill
from gpucli.plan.chunks import Axis
from gpucli.plan.operation import Operation, Planner, Program, once_for_each_schema
from gpucli.plan.sweep import Sweep
from gpucli.scopes.argmin_search import AxisSearch, Contest, FlatSearch
from gpucli.types.layout import Field, leaf_names
from gpucli.types.results import GroupedAnswer, Item, Role, coordinates


@dataclass(slots=True)
class ArgBestAnswer(GroupedAnswer):
    """All but `count` are null with --axis or --by, and when there was nothing to pick from."""

    index: int | None = None
    coords: Annotated[list[int] | None, Role.COORDINATES] = None
    value: Item | None = None
    record: Annotated[Item | None, Role.RECORD] = None

    def located_in(self, shape: tuple[int, ...]) -> "ArgBestAnswer":
        if self.index is None:
            return self
        coords = coordinates(self.index, shape)
        return ArgBestAnswer(self.count, self.index, coords, self.value, self.record, nulls=self.nulls)


@dataclass(frozen=True)
class ArgBest(Operation):
    """The first of equals wins, and the two zeros are equal. NaN beats every number, unless it is skipped.

    Records compare field by field. With nothing to pick from, the index is null, or -1 for a line.
    """

    largest: bool
    selection: Selection
    axis: int | None = None
    answer_type = ArgBestAnswer
    can_batch = True

    def nested_names(self, source: Source) -> list[str]:
        return leaf_names(source.layout.stored, "record")

    @once_for_each_schema
    def item_fields(self, schema: Schema) -> Mapping[str, Field]:
        layout = schema.layout
        item = self.selection.number_field(schema) if self.selection.computed(schema) else self.selection.item(schema)
        parts = {f"record.{field.name}": field for field in layout.fields if layout.is_record}
        return parts | ({"value": item} if item else {})

    def run(self, planner: Planner, source: Source, output: Output) -> Program[ArgBestAnswer]:
        layout, schema = source.layout, source.schema
        if self.selection.by is not None:
            from gpucli.scopes.groups.folds import WinnerFold
            from gpucli.scopes.groups.totals import write_groups

            fold = WinnerFold(self.selection.key(schema), self.selection.number_query(schema), self.largest)
            kept, groups = yield from write_groups(planner, source, fold, output)
            return ArgBestAnswer(kept, groups=groups)
        search = self._search(schema)
        if self.axis is not None:
            axis = Axis.of(source.shape, self.axis)
            sink = output.open(ArraySpec(np.dtype("<i8"), axis.reduced_shape))
            if not axis.length:
                fill(sink, np.array(-1))
            phase = AxisSearch(search.contest, axis, axis.rows_before(source.first_position))
            return ArgBestAnswer((yield from Sweep(phase, source, sink).state()).kept)

        if source.transposed:
            search = FlatSearch(search.contest, layout, source.transposed.shape)
        best = yield from Sweep(search, source.transposed or source).state()
        answer = ArgBestAnswer(best.kept)
        if best.keys:
            answer.index, answer.value = source.first_position + best.position, best.value
            if best.record is not None:
                answer.record = layout.decode(best.record)[0]
                if not self.selection.map and (item := self.selection.item(schema)):
                    answer.value = item.values(best.record)[0]
        elif layout.is_key_value and not self.largest:  # Nothing to pick from gives the identity of a u32 pair.
            answer.record = np.full(1, 0xFFFFFFFF, [(field.name, "u4") for field in layout.fields])[0]
        return answer

    @once_for_each_schema
    def _search(self, schema: Schema) -> FlatSearch:
        layout = schema.layout
        if self.selection.map or self.selection.item(schema):
            compared = [self.selection.number(schema)]
        elif len(layout.fields) > 2:
            raise BadInput(f"records of over two fields need --field; choose one of {layout.field_names}")
        else:
            compared = [Load(INPUT, field.numeric()) for field in layout.fields]
        contest = Contest(self.selection.query(schema, *compared), self.largest, self.selection.map is not None)
        return FlatSearch(contest, layout)
