"""unique: the distinct values in ascending order, and how often each occurs."""

from dataclasses import dataclass

from gpucli.files.output import Output
from gpucli.files.source import Source
from gpucli.ops.groups.folds import CountFold
from gpucli.ops.groups.totals import write_groups
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.values.results import GroupedAnswer
from gpucli.values.selection import Selection


@dataclass(frozen=True)
class Unique(Operation):
    """The two zeros are one value, written as 0.0. All NaN are one, which comes last."""

    selection: Selection
    answer_type = GroupedAnswer
    writes_array = True

    def run(self, planner: Planner, source: Source, output: Output) -> Program[GroupedAnswer]:
        query = self.selection.number_query(source.schema)
        fold = CountFold("unique", query.value, query._replace(values=()))
        kept, groups = yield from write_groups(planner, source.in_any_order, fold, output)
        return GroupedAnswer(kept, groups=groups)
