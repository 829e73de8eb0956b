"""compact: the items that match, or that a mask marks, in order. Along an axis, whole slices."""

from dataclasses import dataclass, replace

import numpy as np

from gpucli.expr.query import Query
from gpucli.expr.selection import Selection
from gpucli.expr.tree import FIRST_FURTHER, Comparison, Load
from gpucli.inputs.masks import marks_for
from gpucli.io.slicing import Locator, View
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
    axes: tuple[int, ...] = ()  # At most one.
    writes_array = True
    leaves_out_nulls = False
    answer_type = CompactAnswer

    @property
    def null_fields(self) -> tuple[str, ...]:
        return ()

    @property
    def writes_items(self) -> bool:  # type: ignore[override]
        return not self.indices

    @property
    def uses_item(self) -> bool:
        return super().uses_item and not self.indices

    def run(self, planner: Planner, source: Source, output: Output) -> Program[CompactAnswer]:
        if source.schema.wants_positions and not self.indices:
            return (yield from replace(self, indices=True).run(planner, source, output))
        if self.axes:
            return (yield from self._keep_slices(planner, source, Axis.of(source.shape, *self.axes), output))
        payload = None if self.indices else self.selection.payload(source.schema)
        sink = output.open(ArraySpec.of(payload.item_layout, None) if payload else ArraySpec(_POSITIONS, None))
        query = self.selection.query(source.schema)._replace(payload=payload)
        return CompactAnswer(source.length, (yield from self._keeping(source, query, source.locator, sink).state()))

    def _keeping(self, source: Source, query: Query, locator: Locator, sink: Sink) -> Sweep[int]:
        if self.mask:
            marks = marks_for(source, self.mask, self.mask_is_raw)
            query = query.where(
                Comparison("!=", Load(FIRST_FURTHER + len(source.further), marks.layout.fields[0]), 0.0)
            )
            source = source.with_further("", marks)
        return Sweep(Keep("compact", query, locator), source, sink)

    def _keep_slices(self, planner: Planner, source: Source, axis: Axis, output: Output) -> Program[CompactAnswer]:
        """The mask has a mark for each slice. The positions of those that it keeps are then taken."""
        from gpucli.commands.take import take_into

        # It stands for the axis, so that the mask lines up as it does with a flat array. None of it is read.
        view = source.view or View.whole(source.shape)
        own = view.axes[axis.numbers[0]]
        slices = source.at_offset(0, (axis.length,))._replace(view=View((view.extents[own],), (view.picks[own],)))
        if self.indices:
            sink = output.open(ArraySpec(_POSITIONS, None))
            sweep = self._keeping(slices, Query(), slices.locator_along([0]), sink)
            return CompactAnswer(axis.length, (yield from sweep.state()))
        positions, payload = ScratchSink(ArraySpec(_POSITIONS, None)), self.selection.payload(source.schema)
        selected = yield from self._keeping(slices, Query(), Locator(), positions).state()
        sink = output.open(ArraySpec.of(payload.item_layout, axis.shape_with(selected)))
        yield from take_into(planner, source, axis, payload, positions.source(), sink)
        return CompactAnswer(axis.length, selected)
