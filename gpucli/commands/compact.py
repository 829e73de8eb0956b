"""compact: the items that match, or that a mask marks, in order. Along an axis, whole slices."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gpucli.expr.query import Query
from gpucli.expr.selection import Selection
from gpucli.expr.tree import MASK, Comparison, Load
from gpucli.inputs.masks import marks_for
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, ScratchSink, Sink
from gpucli.phases.keep import Keep
from gpucli.plan.chunks import Axis
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.sweep import Sweep
from gpucli.types.results import Answer

_POSITIONS = np.dtype("<i8")


@dataclass(slots=True)
class CompactAnswer(Answer):
    selected: int


@dataclass(frozen=True)
class Compact(Operation):
    """The kept items stay in order, and any mark but zero keeps its item. With none, the array is empty."""

    selection: Selection
    mask: Source | None = None
    mask_is_raw: bool = False  # Then its length alone tells its form.
    indices: bool = False
    axis: int | None = None
    writes_array = writes_items = True
    counts_kept_items = False
    answer_type = CompactAnswer

    @property
    def null_fields(self) -> tuple[str, ...]:
        return ()

    @property
    def uses_item(self) -> bool:
        return super().uses_item and not self.indices

    def run(self, planner: Planner, source: Source, output: Output) -> Program[CompactAnswer]:
        if self.axis is not None:
            return (yield from self._keep_slices(planner, source, Axis.of(source.shape, self.axis), output))
        payload = None if self.indices else self.selection.payload(source.schema)
        sink = output.open(ArraySpec.of(payload.item_layout, None) if payload else ArraySpec(_POSITIONS, None))
        query = self.selection.query(source.schema)._replace(payload=payload)
        return CompactAnswer(source.length, (yield from self._keeping(source, query, sink).state()))

    def _keeping(self, source: Source, query: Query, sink: Sink) -> Sweep[int]:
        mask = marks_for(source, self.mask, self.mask_is_raw) if self.mask else None
        if mask:
            query = query.where(Comparison("!=", Load(MASK, mask.source.layout.fields[0]), Fraction(0)))
        return Sweep(Keep("compact", query), source, sink, mask=mask)

    def _keep_slices(self, planner: Planner, source: Source, axis: Axis, output: Output) -> Program[CompactAnswer]:
        """The mask has a mark for each slice. The positions of those that it keeps are then taken."""
        from gpucli.commands.take import take_into

        # It stands for the axis, so that the mask lines up as it does with a flat array. None of it is read.
        uncut = tuple(range(axis.rows_before(each.start), axis.rows_before(each.stop)) for each in source.uncut)
        slices = source.at_offset(0, (axis.length,))._replace(
            first_position=axis.rows_before(source.first_position), uncut=uncut if axis.number == 0 else ()
        )
        if self.indices:
            sweep = self._keeping(slices, Query(), output.open(ArraySpec(_POSITIONS, None)))
            return CompactAnswer(axis.length, (yield from sweep.state()))
        positions, payload = ScratchSink(ArraySpec(_POSITIONS, None)), self.selection.payload(source.schema)
        sweep = self._keeping(slices, Query(), positions)
        selected = yield from sweep._replace(source=slices._replace(first_position=0)).state()
        sink = output.open(ArraySpec.of(payload.item_layout, axis.shape_with(selected)))
        yield from take_into(planner, source, axis, payload, positions.source(), sink)
        return CompactAnswer(axis.length, selected)
