"""unique: the distinct values in ascending order, and how often each occurs."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpucli.aggregates.base import Count
from gpucli.expr.keys import with_null_keys
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import Value
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.scopes.keys.folding import write_groups
from gpucli.scopes.keys.grouping import Grouping
from gpucli.types.results import GroupedAnswer


@dataclass(frozen=True)
class Unique(Operation):
    """The two zeros are one value, written as 0.0. All NaN are one, which comes last, but for null."""

    selection: Selection
    answer_type = GroupedAnswer
    writes_array = takes_text = True
    leaves_out_nulls = False

    line_fields = ("value",)

    def keys(self, schema: Schema) -> Mapping[str, Value]:
        return with_null_keys({"value": self.selection.text(schema) or self.selection.number(schema)}, schema)

    def run(self, planner: Planner, source: Source, output: Output) -> Program[GroupedAnswer]:
        grouping = Grouping(self.keys(source.schema), Count("unique", self.selection.query(source.schema)))
        kept, groups = yield from write_groups(planner, source.in_any_order, grouping, output)
        return GroupedAnswer(kept, groups=groups)
