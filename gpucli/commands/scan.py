"""scan: running totals of a flat array, along an axis, or within segments or groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from gpucli.commands.accumulation import Accumulation
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import Value
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.passes.line_scan import ScanForm
from gpucli.plan.chunks import Axis
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.phase import Phase
from gpucli.plan.sweep import Sweep
from gpucli.scopes.lines import Subtotal, scope_of
from gpucli.scopes.scans import ScanLines, ScanWhole
from gpucli.types.results import GroupedAnswer, Item, Role


@dataclass(slots=True)
class ScanAnswer(GroupedAnswer):
    total: Annotated[Item | None, Role.TOTAL] = None


@dataclass(frozen=True)
class Scan(Accumulation):
    """Items that --where drops have no place in the array. A null stays one, and adds nothing.

    A float `total` may differ in its last bits from the last item.
    """

    exclusive: bool = False
    append_total: bool = False

    answer_type = ScanAnswer
    writes_array = True

    @property
    def use(self) -> Literal["inclusive", "exclusive"]:
        return "exclusive" if self.exclusive else "inclusive"

    @property
    def reads_twice(self) -> bool:
        return bool(self.selection.by)

    @property
    def spreads(self) -> bool:
        return not self.has_scope

    def values_written(self, schema: Schema) -> Sequence[Value]:
        return self.selection.written(schema)

    def null_marker(self, selection: Selection) -> Operation:
        from gpucli.commands.cat import Cat

        return Cat(selection)

    def run(self, planner: Planner, source: Source, output: Output) -> Program[ScanAnswer]:
        aggregate = yield from self.aggregate_of(source)
        form, drops_items = ScanForm(self.exclusive, self.append_total), bool(aggregate.query.conditions)
        if self.selection.by:
            from gpucli.scopes.keys.grouping import Grouping
            from gpucli.scopes.keys.scanning import write_running_totals

            grouping = Grouping(self.selection.keys(source.schema), aggregate)
            kept, groups = yield from write_running_totals(planner, source, grouping, self.exclusive, output)
            return ScanAnswer(kept, groups=groups)
        if self.has_lines:
            if drops_items and self.append_total:
                raise BadInput(
                    "--append-total with --offsets needs every item, but --where or nulls may leave some out"
                )
            scope = scope_of(self, source)
            sweep = Sweep(ScanLines(scope, aggregate, form), source)
            shape = None if drops_items else scope.scanned_shape(self.append_total)
            sink = output.open(aggregate.spec(shape, scope.is_scattered(planner.chunk_limit(sweep))))
            return ScanAnswer((yield from sweep._replace(sink=sink).state()).kept)

        sink = output.open(aggregate.spec(None if drops_items else (source.length + self.append_total,)))
        phase: Phase[Subtotal] = ScanWhole(aggregate, form)
        if not aggregate.monoid().is_vector:
            phase = ScanLines(Axis.of((source.length,), 0), aggregate, ScanForm(self.exclusive), keeps_total=True)
        kept, total = yield from Sweep(phase, source, sink).state()
        last = aggregate.results(aggregate.after_initial(total))
        if self.append_total:
            sink.write(kept, last)
        return ScanAnswer(kept, last[0] if kept else aggregate.of_nothing())
