"""unique: the distinct values in ascending order, and how often each occurs."""

from dataclasses import dataclass

from gpucli.aggregates.base import Count
from gpucli.expr.selection import Selection
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.scopes.keys.folding import write_groups
from gpucli.scopes.keys.grouping import Grouping
from gpucli.types.results import GroupedAnswer


@dataclass(frozen=True)
class Unique(Operation):
    """The two zeros are one value, written as 0.0. All NaN are one, which comes last."""

    selection: Selection
    answer_type = GroupedAnswer
    writes_array = True

    line_fields = ("value",)

    def run(self, planner: Planner, source: Source, output: Output) -> Program[GroupedAnswer]:
        query = self.selection.number_query(source.schema)
        grouping = Grouping({"value": query.value}, Count("unique", query._replace(values=())))
        kept, groups = yield from write_groups(planner, source.in_any_order, grouping, output)
        return GroupedAnswer(kept, groups=groups)
