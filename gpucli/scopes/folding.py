"""Picks the driver that writes an aggregate's array, by a command's scope."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gpucli.aggregates.base import Aggregate
from gpucli.expr.tree import Value
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.plan.chunks import Axis
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.phase import LinesPhase
from gpucli.plan.segments import Segments
from gpucli.types.elements import DType

if TYPE_CHECKING:
    from gpucli.aggregates.percentiles import Percentiles


def write_folded(
    operation: Operation, planner: Planner, source: Source, aggregate: "Aggregate | Percentiles", output: Output
) -> Program[tuple[int, int | None]]:
    """For an operation that `has_scope`. Returns how many items it kept, and with --by how many groups they make."""
    if not operation.has_lines:
        return (yield from write_by_keys(planner, source, operation.selection.keys(source.schema), aggregate, output))
    from gpucli.scopes.lines import scope_of, write_lines

    if isinstance(aggregate, Aggregate):
        return (yield from write_lines(planner, source, scope_of(operation, source), aggregate, output)), None
    from gpucli.scopes.ranked_lines import write_ranked_lines

    return (yield from write_ranked_lines(planner, source, scope_of(operation, source), aggregate, output)), None


def write_by_keys(
    planner: Planner, source: Source, keys: Mapping[str, Value], aggregate: "Aggregate | Percentiles", output: Output
) -> Program[tuple[int, int]]:
    if not isinstance(aggregate, Aggregate):
        from gpucli.scopes.keys.ranking import write_ranked_groups

        return (yield from write_ranked_groups(planner, source.in_any_order, keys, aggregate, output))
    from gpucli.scopes.keys.folding import write_groups
    from gpucli.scopes.keys.grouping import Grouping

    grouping = Grouping(keys, aggregate, source.locator)
    keeps_order = grouping.aggregate.has_own_positions or aggregate.is_serial
    return (yield from write_groups(planner, source if keeps_order else source.in_any_order, grouping, output))


def lines_phase(
    source: Source, scope: Axis | Segments, aggregate: "Aggregate | Percentiles"
) -> tuple[LinesPhase[Any], DType]:
    """What writes the results of chunks that have whole lines, and the type of those."""
    from gpucli.scopes.lines import folding_phase
    from gpucli.scopes.ranked_lines import RankLines

    if isinstance(aggregate, Aggregate):
        folding = folding_phase(source, scope, aggregate)
        return folding, folding.aggregate.spec(None).dtype
    ranking = RankLines(scope, aggregate.for_empty_lines())
    return ranking, ranking.spec.dtype
