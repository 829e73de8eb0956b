"""The program of a command whose expressions have aggregates: first those, a depth at a time, and then its own."""

import itertools

from gpucli.expr.selection import Rewrite
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.nesting.folds import Fold, plan_of
from gpucli.nesting.scope import Scope
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.types.results import Answer


def answer(operation: Operation, planner: Planner, source: Source, output: Output, keeps_all: bool) -> Program[Answer]:
    """Its `found` is the Scope. That has the results of every fold only if it `keeps_all`."""
    scope = _scope_for(operation, planner, source)
    if operation.has_lines and scope.plan.handed_back:
        from gpucli.nesting.lines import FusedLinesScope

        if (fused := FusedLinesScope(operation, planner, scope.source, keeps_all)).fits():
            scope = fused
    yield from scope.fold_all()
    found = yield from scope.answer(output)
    scope.end()
    found.found = scope
    return found


def answer_from(
    earlier: Scope, operation: Operation, planner: Planner, source: Source, output: Output
) -> Program[Answer]:
    """For --verify: the command's own work, with the aggregates that an earlier run found."""
    return _resumed(earlier, planner, source, None, operation).answer(output)


def write_from(
    earlier: Scope, fold: Fold, planner: Planner, source: Source, output: Output, rewrite: Rewrite | None
) -> Program[object]:
    """Likewise, one of the folds."""
    scope = _resumed(earlier, planner, source, fold, earlier.operation)
    return scope.runs(scope.write(fold, output, rewrite))


def _resumed(earlier: Scope, planner: Planner, source: Source, until: Fold | None, operation: Operation) -> Scope:
    scope = _scope_for(earlier.operation, planner, source)
    scope.operation = operation
    for fold in itertools.takewhile(lambda fold: fold is not until, earlier.results):
        scope.take(fold, earlier.results[fold])
    return scope


def _scope_for(operation: Operation, planner: Planner, source: Source) -> Scope:
    """Every sweep reads the items in one order, so that they can share uploads. Only figures are free to choose it."""
    plan = plan_of(operation, source.schema)
    if (
        plan.for_scopes
        and not operation.has_lines
        and not any(node.function.startswith("arg") for node in plan.fold_of)
    ):
        source = source.in_any_order
    elif source.in_any_order is not source:
        source = source._replace(transposed=None, shuffled=None)
    if operation.has_lines:
        from gpucli.nesting.lines import LinesScope

        return LinesScope(operation, planner, source)
    if operation.selection.by:
        from gpucli.nesting.keys import KeysScope

        return KeysScope(operation, planner, source)
    from gpucli.nesting.whole import WholeScope

    return WholeScope(operation, planner, source)
