"""The counts that a table's nulls can make too low. Operations share these among their `omissions`."""

from gpucli.values import syntax
from gpucli.values.query import Query
from gpucli.values.results import Answer, Omission
from gpucli.values.selection import Selection

_MAY_HOLD_OF_A_NULL = frozenset({"isnan", "isfinite", "or", "bitwise_or"})


def nulls_among_nan(answer: Answer, query: Query) -> list[Omission]:
    """For an answer that counts `nan`. pandas stores NaN and NaT as nulls."""
    if answer.nulls and any(load.type.has_nan for load in query.loads):
        return [Omission("nulls", answer.nulls, ["nan"])]
    return []


def nulls_among_selected(answer: Answer, selection: Selection) -> list[Omission]:
    """A row with a null is never selected, though a test for NaN, or one side of an `or`, may be meant to find it."""
    functions = (call.function for test in selection.where for call in syntax.calls(test))
    if answer.nulls and not _MAY_HOLD_OF_A_NULL.isdisjoint(functions):
        return [Omission("nulls", answer.nulls, ["selected"])]
    return []
