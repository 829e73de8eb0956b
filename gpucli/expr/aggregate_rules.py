"""Types the aggregates in an expression, and says which items each takes."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from gpucli.expr.aggregate_table import AGGREGATES, FigureType
from gpucli.expr.schema import Schema
from gpucli.expr.syntax import Call, Literal
from gpucli.expr.tree import Aggregated, Condition, Fixed, Negation, Predicate, aggregates_in
from gpucli.expr.typing_rules import LookUp, Term, Typing, as_floats, settled
from gpucli.types.elements import BOOL, F64, I64, ElementType, mean_type, sum_type

EACH_ITEM = Fixed(BOOL, 1)  # What `count()` counts.
_DEEPEST = 8
_FIGURE_TYPES: dict[FigureType, Callable[[ElementType], ElementType]] = {
    "sum": sum_type,
    "item": lambda element: element,
    "mean": mean_type,
    "percentile": lambda element: element if element.is_time else F64,
    "bool": lambda element: BOOL,
    "i64": lambda element: I64,
}


class Aggregating(NamedTuple):
    """What the aggregates of one option or figure have in common."""

    owner: str  # The option, or the figure's name.
    schema: Schema
    look_up: LookUp  # For the names within an aggregate.
    conditions: tuple[Condition, ...]  # Which items they all see. Each also leaves out the nulls of its own arguments.
    skips_nan: bool  # Then each leaves out their NaN too.

    def typed(self, call: Call) -> Aggregated:
        function, place, fraction = call.function, call.place, None
        terms = list(map(Typing(self.look_up, self.typed, self.schema.nulls).term, call.arguments))
        if function in ("median", "percentile"):
            fraction = _fraction_of(terms.pop(), call) if function == "percentile" else Fraction(1, 2)
        operands = tuple(map(settled, terms)) or (EACH_ITEM,)
        for element in (operand.type for operand in operands):
            if element.is_time and element.kind not in AGGREGATES[function].times:
                raise place.error(f"{element.kind}s have no {function}", "work on the ticks, with i64(x)")
        if function == "count" and operands[0].type != BOOL:
            advice = "write count() for all the items, or a test such as count(x != 0) or count(not isnull(x))"
            raise place.error(
                f"count needs a bool, but {call.arguments[0].place.part} is {operands[0].type.name}", advice
            )
        if function == "average":
            operands = as_floats(terms, place)
        nesting = 1 + max((inner.nesting for inner in aggregates_in(operands)), default=0)
        if nesting > _DEEPEST:
            raise place.error(f"aggregates are nested over {_DEEPEST} deep", "save a step with -o, and go on from that")
        numbers = [Negation(Predicate("isnan", each)) for each in operands if self.skips_nan and each.type.has_nan]
        return Aggregated(
            "percentile" if function == "median" else function,
            _FIGURE_TYPES[AGGREGATES[function].figure_type](operands[0].type),
            operands,
            tuple(dict.fromkeys([*self.conditions, *self.schema.presence(operands), *numbers])),
            fraction,
            place.text[place.start : place.end],
            self.owner,
            nesting,
        )


def count_of(conditions: tuple[Condition, ...], owner: str) -> Aggregated:
    """Of the items for which these hold."""
    return Aggregated("count", I64, (EACH_ITEM,), conditions, text="count()", owner=owner)


def _fraction_of(percent: Term, call: Call) -> Fraction:
    if isinstance(percent, Literal) and not percent.is_time and 0 <= percent.number <= 100:
        exact = Fraction(str(percent.number))
        if not exact * 10**7 % 1:
            return exact / 100
    place = call.arguments[1].place
    raise place.error(f"{place.part} is not a percentage", "write a number from 0 to 100, with up to 7 decimals")
