"""NumPy's fold of a chunk. It spares aggregates the conditions and the empty lines."""

from collections.abc import Sequence

import numpy as np

from gpucli.aggregates.base import Aggregate
from gpucli.expr.evaluation import Columns, evaluate
from gpucli.passes.lines import EvenLines, Lines, RaggedLines
from gpucli.types.elements import Array


def fold_chunk(aggregate: Aggregate, columns: Columns, lines: Lines) -> tuple[int, Array]:
    """How many items it kept, and a partial for each line."""
    query = aggregate.query
    values = [evaluate(value, columns) for value in query.values]
    if query.payload:
        values.append(query.payload.stored(columns).view(f"V{query.payload.size}"))
    marks = query.mask(columns)
    if lines.then:
        values, marks = [lines.end_to_end(each) for each in values], lines.end_to_end(marks)
        lines = EvenLines(lines.count, lines.sizes, 1)
    if not query.conditions or marks.all():
        return columns.length, fold_lines(aggregate, values, lines)
    kept, kept_lines = kept_by_line(marks, lines)
    partials = fold_lines(aggregate, [lines.end_to_end(each).take(kept) for each in values], kept_lines)
    if len(kept) and not aggregate.has_own_positions:
        length = lines.length if isinstance(lines, EvenLines) else columns.length
        partials = aggregate.located(partials, lambda found: np.where(found < 0, -1, kept[found] % length))
    return len(kept), partials


def kept_by_line(marks: Array, lines: Lines) -> tuple[Array, Lines]:
    """Where the marked items are once the lines are end to end, and the lines that they make."""
    kept = np.flatnonzero(lines.end_to_end(marks))
    return kept, EvenLines(1, len(kept), 1) if lines.count == 1 else RaggedLines(kept.searchsorted(lines.bounds))


def fold_lines(aggregate: Aggregate, values: Sequence[Array], lines: Lines) -> Array:
    """As `aggregate.fold`, for lines that may be empty."""
    if np.all(lines.sizes):
        return aggregate.fold(values, lines)
    partials = np.repeat(aggregate.identity, lines.count)
    if len(filled := np.flatnonzero(lines.sizes)):
        partials[filled] = aggregate.fold(values, RaggedLines(np.append(lines.bounds[filled], lines.bounds[-1])))
    return partials
