"""The counts that a table's nulls can make too low. Operations share these among their `omissions`."""

from gpucli.expr import syntax
from gpucli.expr.query import Query
from gpucli.expr.selection import Selection
from gpucli.types.results import Answer, Omission


def nulls_among_nan(answer: Answer, query: Query) -> list[Omission]:
    """For an answer that counts `nan`. pandas stores NaN and NaT as nulls."""
    if answer.nulls and any(load.type.has_nan for load in query.loads):
        return [Omission("nulls", answer.nulls, ["nan"])]
    return []


def nulls_among_matches(answer: Answer, selection: Selection) -> list[Omission]:
    """A test for NaN never finds a null, though pandas stores NaN as one."""
    if not answer.nulls:
        return []
    is_tested = selection.map and any(call.function in ("isnan", "isfinite") for call in syntax.calls(selection.map))
    tests = *selection.where, *(figure.expression for figure in selection.figures)
    if is_tested or any(map(_may_mean_a_null, tests)):
        return [Omission("nulls", answer.nulls, ["count", "selected", "value", "total", *answer.named])]
    return []


def _may_mean_a_null(test: syntax.Expression, is_negated: bool = False) -> bool:
    if not isinstance(test, syntax.Call):
        return False
    if test.function in ("not", "invert"):
        return _may_mean_a_null(test.arguments[0], not is_negated)
    if test.function == ("isfinite" if is_negated else "isnan"):
        return True
    return any(_may_mean_a_null(part, is_negated) for part in test.arguments)
