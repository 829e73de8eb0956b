"""Types for the parts of an expression that have dates or durations.

All is built from arithmetic on i64 ticks, with NaT carried through, so kernels need nothing new for it.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

from gpucli.values.comparison import MIRRORED
from gpucli.values.evaluation import fixed
from gpucli.values.expressions import Apply, Comparison, Condition, Junction, Predicate, Value, Verdict, cast
from gpucli.values.syntax import Literal, Place
from gpucli.values.times import NOT_A_TIME, UNITS, Kind, Time, in_ticks, unit_ratio
from gpucli.values.types import I64, ElementType, time_type

Term = Value | Literal

_LAST_TICK = 2**63 - 1
_EXAMPLES = {"date": "'2024-01-01'", "duration": "'90s'"}
# By function and the kinds of its operands.
_RESULT_KINDS: dict[tuple[str, ...], Kind] = {
    ("subtract", "date", "date"): "duration",
    ("subtract", "date", "duration"): "date",
    ("add", "date", "duration"): "date",
    ("add", "duration", "date"): "date",
    **{(function, "duration", "duration"): "duration" for function in ("add", "subtract", "min", "max")},
    **{(function, "date", "date"): "date" for function in ("min", "max")},
    **{(function, "duration"): "duration" for function in ("abs", "negative", "positive")},
}


def is_time(term: Term) -> bool:
    return _kind(term) in ("date", "duration")


def compared(symbol: str, left: Term, right: Term, place: Place) -> Condition:
    """A duration may also meet a plain number, which counts its ticks."""
    if isinstance(left, Literal) and not isinstance(right, Literal):
        return compared(MIRRORED[symbol], right, left, place)
    kinds = _kind(left), _kind(right)
    counts_ticks = kinds[0] == "duration" and isinstance(right, Literal) and not is_time(right)
    if isinstance(left, Literal) or (kinds[0] != kinds[1] and not counts_ticks):
        kind = next(kind for kind in kinds if kind in _EXAMPLES)
        advice = f"compare it with another, or a quoted one such as {_EXAMPLES[kind]}"
        if not isinstance(left, Literal) and not is_time(left) and isinstance(right, Literal):
            advice = "the other side is a plain number, so leave out the quotes, or cast it as in datetime64[s](x)"
        raise place.error(f"{place.part} compares a {kind} with something else", advice)
    if isinstance(right, Literal):
        return Comparison(symbol, left, right.number if counts_ticks else _ticks_of(right, left.type.unit))
    return Comparison(symbol, *_in_one_unit([left, right], place))


def applied(function: str, terms: Sequence[Term], place: Place) -> Value:
    kind = _RESULT_KINDS.get((function, *map(_kind, terms)))
    if kind is None:
        raise place.error(
            f"{place.part} is not defined for {' and '.join(dict.fromkeys(f'{_kind(term)}s' for term in terms))}",
            "subtract dates, add a duration such as '90s', round with datetime64[D](x), or take the ticks with i64(x)",
        )
    operands = _in_one_unit(terms, place)
    ticks = Apply(function, I64, tuple(cast(operand, I64) for operand in operands))
    return _unless_nat(operands, ticks, time_type(kind, operands[0].type.unit))


def chosen(condition: Value, terms: Sequence[Term], place: Place) -> Value:
    """`where`."""
    if _kind(terms[0]) != _kind(terms[1]):
        raise place.error(f"{place.part} has two kinds of result", "give it two dates, or two durations")
    operands = _in_one_unit(terms, place)
    return Apply("where", operands[0].type, (condition, *operands))


def cast_to(term: Term, target: ElementType, place: Place) -> Value:
    """Integers are ticks. A coarser unit rounds down, and a finer one saturates."""
    if isinstance(term, Literal) and term.kind == target.kind:
        ticks = math.floor(_ticks_of(term, target.unit))
        if abs(ticks) > _LAST_TICK:
            raise term.place.error(f"{term.place.part} is beyond the range of {target.name}", "cast to a coarser unit")
        return fixed(ticks, target)
    if isinstance(term, Literal) or _kind(term) not in (target.kind, "integer"):
        raise place.error(f"{place.part} cannot be made of {_kind(term)}s", "cast an array's integers, as ticks")
    converted = in_unit(term, target.unit) if is_time(term) else cast(cast(term, I64), target)
    if converted is None:
        raise place.error(f"{place.part} needs months or years to have one length", "use days, or a finer unit")
    return converted


def in_unit(value: Value, unit: str) -> Value | None:
    """None if the units have no fixed ratio, or one beyond 64 bits."""
    ratio, ticks = unit_ratio(value.type.unit, unit), cast(value, I64)
    if ratio == 1:
        return value
    if ratio is None or max(ratio, 1 / ratio) > _LAST_TICK:
        return None
    if ratio < 1:
        scaled = Apply("floor_divide", I64, (ticks, fixed(ratio.denominator, I64)))
    else:
        scaled, most = Apply("multiply", I64, (ticks, fixed(ratio.numerator, I64))), Fraction(_LAST_TICK // ratio)
        for symbol, sign in ((">", 1), ("<", -1)):
            is_beyond = Verdict(Comparison(symbol, ticks, sign * most))
            scaled = Apply("where", I64, (is_beyond, fixed(sign * _LAST_TICK, I64), scaled))
    return _unless_nat([value], scaled, time_type(value.type.kind, unit))


def _kind(term: Term) -> str:
    kind = term.kind if isinstance(term, Literal) else term.type.kind
    return "integer" if kind in ("signed", "unsigned") else kind


def _ticks_of(literal: Literal, unit: str) -> Fraction:
    ticks = in_ticks(Time("date" if literal.kind == "date" else "duration", Fraction(literal.number)), unit)
    if ticks is None:
        raise literal.place.error(f"{literal.place.part} is no fixed number of months or years", "use i64(x)")
    return ticks


def _in_one_unit(terms: Sequence[Term], place: Place) -> list[Value]:
    """The finest among the values, or one finer still where a literal lies between its ticks."""
    units = [term.type.unit for term in terms if not isinstance(term, Literal)]
    literals = [term for term in terms if isinstance(term, Literal)]
    candidates = UNITS[max(map(UNITS.index, units), default=UNITS.index("D")) :]
    unit = next((each for each in candidates if not any(_ticks_of(term, each) % 1 for term in literals)), UNITS[-1])
    return [cast_to(term, time_type(_kind(term), unit), place) for term in terms]


def _unless_nat(operands: Sequence[Value], ticks: Value, result: ElementType) -> Value:
    has_nat = Verdict(Junction("or", tuple(Predicate("isnan", operand) for operand in operands)))
    return cast(Apply("where", I64, (has_nat, fixed(NOT_A_TIME, I64), ticks)), result)
