"""Picks the driver that writes an aggregate's array, by a command's scope."""

from gpucli.aggregates.base import Aggregate
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.plan.operation import Operation, Planner, Program


def write_folded(
    operation: Operation, planner: Planner, source: Source, aggregate: Aggregate, output: Output
) -> Program[tuple[int, int | None]]:
    """For an operation that `has_scope`. Returns how many items it kept, and with --by how many groups they make."""
    if operation.has_lines:
        from gpucli.scopes.lines import scope_of, write_lines

        return (yield from write_lines(planner, source, scope_of(operation, source), aggregate, output)), None
    from gpucli.scopes.keys.folding import write_groups
    from gpucli.scopes.keys.grouping import Grouping

    grouping = Grouping(operation.selection.keys(source.schema), aggregate, source.locator)
    keeps_order = grouping.aggregate.has_own_positions or aggregate.is_serial
    return (yield from write_groups(planner, source if keeps_order else source.in_any_order, grouping, output))
