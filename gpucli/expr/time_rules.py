"""Types for the parts of an expression that have dates or durations.

All is built from arithmetic on i64 ticks, with NaT carried through, so kernels need nothing new for it.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

from gpucli.expr.evaluation import fixed
from gpucli.expr.syntax import Literal, Place
from gpucli.expr.tree import Apply, Comparison, Condition, Junction, Negation, Predicate, Value, Verdict, cast
from gpucli.types.comparison import MIRRORED
from gpucli.types.elements import I64, ElementType, time_type
from gpucli.types.times import NOT_A_TIME, UNITS, Kind, Time, in_ticks, unit_ratio

Term = Value | Literal

_LAST_TICK = 2**63 - 1
_FARTHEST_BY_CALENDAR = 2**50
_DAYS_BEFORE_1970, _MONTHS_BEFORE_1970 = 719_468, 1970 * 12 - 2  # Since March of the year 0.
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
            advice = f"the other is a plain number, so drop the quotes, or cast it to {time_type(kind, 's').name}"
        raise place.error(f"{place.part} compares a {kind} with something else", advice)
    if isinstance(right, Literal):
        return Comparison(symbol, left, right.number if counts_ticks else _ticks_of(right, left.type.unit))
    if UNITS.index(left.type.unit) > UNITS.index(right.type.unit):
        return compared(MIRRORED[symbol], right, left, place)
    return _against_finer(symbol, left, right, place)


def _against_finer(symbol: str, coarse: Value, fine: Value, place: Place) -> Condition:
    """The finer is rounded, in the direction that keeps the verdict. Converting the coarser could overflow."""
    if coarse.type == fine.type:
        return Comparison(symbol, coarse, fine)
    if symbol in ("==", "!="):
        is_equal = Junction("and", tuple(_against_finer(each, coarse, fine, place) for each in ("<=", ">=")))
        return is_equal if symbol == "==" else Negation(is_equal)
    if symbol in ("<=", ">"):
        return Comparison(symbol, coarse, cast_to(fine, coarse.type, place))
    # Being below a time is being at or below the tick before it. The first tick has none, so it stands for itself.
    earlier = _unless_nat([fine], _of("subtract", _of("max", cast(fine, I64), NOT_A_TIME + 2), 1), fine.type)
    return _against_finer("<=" if symbol == "<" else ">", coarse, earlier, place)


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
    """Integers are ticks. A coarser unit rounds down, and what is beyond a finer one's range becomes NaT."""
    if isinstance(term, Literal) and term.kind == target.kind:
        ticks = math.floor(_ticks_of(term, target.unit))
        if abs(ticks) > _LAST_TICK:
            raise term.place.error(f"{term.place.part} is beyond the range of {target.name}", "cast to a coarser unit")
        return fixed(ticks, target)
    if isinstance(term, Literal) or _kind(term) not in (target.kind, "integer"):
        raise place.error(f"{place.part} cannot be made of {_kind(term)}s", "cast an array's integers, as ticks")
    converted = in_unit(term, target.unit) if is_time(term) else cast(cast(term, I64), target)
    if converted is None:
        raise place.error(f"{place.part} needs two units that have no usable ratio", "work on the ticks, with i64(x)")
    return converted


def in_unit(value: Value, unit: str) -> Value | None:
    """None for durations in months against days, and where the ratio of the units is beyond 64 bits."""
    ratio, ticks = unit_ratio(value.type.unit, unit), cast(value, I64)
    if ratio == 1:
        return value
    if ratio is None:
        return _by_the_calendar(value, unit) if value.type.kind == "date" else None
    if max(ratio, 1 / ratio) > _LAST_TICK:
        return None
    target = time_type(value.type.kind, unit)
    if ratio < 1:
        return _unless_nat([value], _of("floor_divide", ticks, ratio.denominator), target)
    return _if_within(ticks, _LAST_TICK // ratio.numerator, _of("multiply", ticks, ratio.numerator), target)


def _by_the_calendar(date: Value, unit: str) -> Value | None:
    """Between months or years, and units of a fixed length."""
    from_months = unit_ratio(date.type.unit, "M") is not None
    given = in_unit(date, "M" if from_months else "D")
    if given is None:
        return None
    ticks = cast(given, I64)
    found = _first_day(ticks) if from_months else _month(ticks)
    found_type = time_type("date", "D" if from_months else "M")
    return in_unit(_if_within(ticks, _FARTHEST_BY_CALENDAR, found, found_type), unit)


# These two count years from March, so that a leap day comes last. 400 years have 146,097 days, 4 years have 1,461, and
# each 5 months from March have 153.
def _month(day: Value) -> Value:
    quarter_days = _of("add", _of("multiply", day, 4), 4 * _DAYS_BEFORE_1970 + 3)
    in_century = _of("bitwise_or", _of("remainder", quarter_days, 146_097), 3)
    century = _of("floor_divide", quarter_days, 146_097)
    year = _of("add", _of("multiply", century, 100), _of("floor_divide", in_century, 1461))
    day_of_year = _of("right_shift", _of("remainder", in_century, 1461), 2)
    month_of_year = _of("floor_divide", _of("add", _of("multiply", day_of_year, 5), 2), 153)
    return _of("subtract", _of("add", _of("multiply", year, 12), month_of_year), _MONTHS_BEFORE_1970)


def _first_day(month: Value) -> Value:
    since_year_0 = _of("add", month, _MONTHS_BEFORE_1970)
    year, month_of_year = _of("floor_divide", since_year_0, 12), _of("remainder", since_year_0, 12)
    century = _of("floor_divide", year, 100)
    skipped_leap_days = _of("subtract", century, _of("right_shift", century, 2))
    before_year = _of("subtract", _of("right_shift", _of("multiply", year, 1461), 2), skipped_leap_days)
    before_month = _of("floor_divide", _of("add", _of("multiply", month_of_year, 153), 2), 5)
    return _of("subtract", _of("add", before_year, before_month), _DAYS_BEFORE_1970)


def _of(function: str, left: Value, right: Value | int) -> Value:
    """A step of arithmetic in i64."""
    return Apply(function, I64, (left, fixed(right, I64) if isinstance(right, int) else right))


def _if_within(ticks: Value, most: int, found: Value, result: ElementType) -> Value:
    """NaT unless the ticks lie within ±`most`, which NaT's own do not."""
    is_within = Junction("and", (Comparison(">=", ticks, Fraction(-most)), Comparison("<=", ticks, Fraction(most))))
    return cast(Apply("where", I64, (Verdict(is_within), found, fixed(NOT_A_TIME, I64))), result)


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
