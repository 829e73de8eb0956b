"""Gives a parsed expression its types, or says where it has none. docs/expressions.md states these rules for users."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpucli.expr import time_rules
from gpucli.expr.evaluation import Columns, evaluate, fixed
from gpucli.expr.functions import FUNCTIONS
from gpucli.expr.literals import folded, literals_compare
from gpucli.expr.nulls import NO_NULLS, Nulls
from gpucli.expr.syntax import BITWISE, PRECEDENCE_ADVICE, TESTS, Call, Expression, Literal, Name, Place
from gpucli.expr.tree import (
    Apply,
    Cast,
    Comparison,
    Condition,
    Constant,
    Fixed,
    Junction,
    Negation,
    Predicate,
    Value,
    Verdict,
    cast,
    loads_within,
    words_of,
)
from gpucli.types.comparison import COMPARISONS, MIRRORED, rounded
from gpucli.types.elements import BOOL, F32, F64, I64, TYPES, U64, ElementType
from gpucli.types.words import Words

Term = Value | Literal  # A literal has no type until it meets something.
LookUp = Callable[[Name], Term]  # It raises the error for a name that it does not know.
Aggregator = Callable[[Call], Value]  # It types the call of an aggregate.

_LARGEST_EXPONENT = 10_000  # Beyond it, a power of an f64 by squaring would miss its bound.
_SMALL_POWERS = {1: ["positive"], 2: ["square"], 3: ["cube"], 4: ["square", "square"]}
_NAMED_NUMBERS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
_LOGIC = ("and", "or", "not")
_QUOTED = "quotes are for a real date or a duration, as in '2024-01-31T09:30' or '90s', or to test a table's text"
_USES_OF_TEXT = "text takes ==, !=, in and isnull, and may be a key"


class Typing(NamedTuple):
    """What the parts of an expression mean where it stands."""

    look_up: LookUp
    aggregate: Aggregator | None = None
    nulls: Nulls = NO_NULLS

    def value(self, expression: Expression) -> Value:
        return settled(self.term(expression))

    def key(self, expression: Expression) -> Value:
        """Likewise, but it may be a column of text."""
        return settled(self._term_or_text(expression)) if isinstance(expression, Name) else self.value(expression)

    def condition(self, expression: Expression) -> Condition:
        """Any number other than zero counts as true, and a null does not."""
        return self.nulls.is_true(_truth(self.term(expression)))

    def term(self, node: Expression) -> Term:
        term = self._term_or_text(node)
        if isinstance(term, Literal) and term.kind == "text":
            raise node.place.error(f"{node.place.part} is not allowed", _QUOTED)
        if _words_of(term):
            raise node.place.error(f"{node.place.part} is text", _USES_OF_TEXT)
        return term

    def _term_or_text(self, node: Expression) -> Term:
        if isinstance(node, Literal):
            return node
        if isinstance(node, Name):
            return self.look_up(node)
        if node.is_aggregate:
            assert self.aggregate  # The parser lets one stand only where there is a scope.
            return self.aggregate(node)
        function, arguments, place, _ = node
        if function in COMPARISONS:
            return self._comparison(node)
        if function == "isnull":
            return Verdict(self.nulls.is_null(self.key(arguments[0])))
        terms = [self.term(argument) for argument in arguments]
        if function in _LOGIC or (function in (*BITWISE, "invert") and all(map(_is_bool, terms))):
            return _as_bool(_logic(function, [_truth(term) for term in terms]), place)
        if function in TESTS:
            return _as_bool(_tested(function, terms[0]), place)
        if function in TYPES and TYPES[function].is_time:
            _check_is_no_other_calendar(arguments[0], terms[0])
            return time_rules.cast_to(terms[0], TYPES[function], place)
        if function in TYPES:
            return _cast(terms[0], TYPES[function])
        if function == "where":
            return _chosen(Verdict(self.nulls.is_true(_truth(terms[0]))), terms[1:], place)
        if function == "power" and not any(map(time_rules.is_time, terms)):
            return _power(terms[0], terms[1], place)
        if function == "radians":
            return _applied("multiply", [terms[0], Literal(math.pi / 180, "float", place)], place)
        if function in ("clip", "min", "max"):
            return _bounded(function, terms, place)
        return _applied(function, terms, place)

    def _comparison(self, node: Call) -> Term:
        symbol, arguments, place, _ = node
        names = (self.look_up(side) for side in arguments if isinstance(side, Name))
        if words := next(filter(None, map(_words_of, names)), None):
            left, right = (_as_code(self._term_or_text(side), words, side.place) for side in arguments)
            if symbol not in ("==", "!="):
                raise place.error(f"{place.part} orders text", _USES_OF_TEXT)
        else:
            left, right = map(self._compared_side, arguments)
        if time_rules.is_time(left) or time_rules.is_time(right):
            for side, term in zip(arguments, (left, right), strict=True):
                _check_is_no_other_calendar(side, term)
            return Verdict(time_rules.compared(symbol, left, right, place))
        return _as_bool(_compared(symbol, left, right), place)

    def _compared_side(self, node: Expression) -> Term:
        term = self.term(node)
        if isinstance(node, Name) and isinstance(term, Literal) and node.name == "nan":
            raise node.place.error("no comparison with nan is ever true", "test for NaN with isnan(x)")
        is_open_bitwise = isinstance(node, Call) and node.function in BITWISE and not node.place.is_bracketed
        if is_open_bitwise and isinstance(term, Apply) and any(map(_was_bool, term.operands)):  # As in `x > 0 & flag`.
            raise node.place.error(f"{node.place.part} would be worked out first", PRECEDENCE_ADVICE)
        return term


def as_floats(terms: Sequence[Term], place: Place) -> tuple[Value, ...]:
    """In the type in which they would be divided."""
    element = _common_type(terms, place, needs_floats=True)
    return tuple(_as(term, element) for term in terms)


def named_literal(name: Name) -> Literal | None:
    """What `inf`, `nan` and `pi` mean, where nothing else has those names."""
    return Literal(_NAMED_NUMBERS[name.name], "float", name.place) if name.name in _NAMED_NUMBERS else None


def _check_is_no_other_calendar(node: Expression, term: Term) -> None:
    """Such times stay numbers, which are no ticks since 1970."""
    for load in loads_within([term]) if isinstance(node, Name) and not isinstance(term, Literal) else ():
        if (encoding := load.field.encoding) and encoding.time_units and not encoding.ticks:
            raise node.place.error(
                f"{node.place.part} counts {encoding.time_units}, and is no date", "work on those numbers"
            )


def _words_of(term: Term) -> Words | None:
    return None if isinstance(term, Literal) else words_of(term)


def _as_code(term: Term, words: Words, place: Place) -> Term:
    """One side of a comparison of text. All the columns of one input share their words."""
    if isinstance(term, Literal) and term.text is not None:
        return Literal(Fraction(words.code_of(term.text)), "integer", place)
    if not _words_of(term):
        raise place.error(f"{place.part} is held against text, and is not text", "put text in quotes, as in 'abc'")
    return term


def _is_bool(term: Term) -> bool:
    return term.kind == "bool" if isinstance(term, Literal) else term.type == BOOL


def _was_bool(value: Value) -> bool:
    return isinstance(value, Cast) and value.operand.type == BOOL


def _is_float(term: Term) -> bool:
    return term.kind == "float" if isinstance(term, Literal) else term.type.is_float


def _truth(term: Term) -> Condition:
    if isinstance(term, Literal):
        return Constant(term.number != 0)
    return term.condition if isinstance(term, Verdict) else Comparison("!=", term, Fraction(0))


def _as_bool(condition: Condition, place: Place) -> Term:
    return Literal(Fraction(condition.holds), "bool", place) if isinstance(condition, Constant) else Verdict(condition)


def _logic(function: str, terms: list[Condition]) -> Condition:
    if function in ("not", "invert"):
        return Negation(terms[0])
    if function == "bitwise_xor":
        return Comparison("!=", Verdict(terms[0]), Verdict(terms[1]))
    return Junction("and" if function in ("and", "bitwise_and") else "or", tuple(terms))


def _compared(symbol: str, left: Term, right: Term) -> Condition:
    if isinstance(left, Literal):
        if isinstance(right, Literal):
            return Constant(literals_compare(symbol, left, right))
        return _compared(MIRRORED[symbol], right, left)
    if not isinstance(right, Literal):
        return Comparison(symbol, left, right)
    if isinstance(right.number, float) and math.isnan(right.number):
        return Constant(symbol == "!=")
    if left.type.minifloat:  # Here, because a pass of its own would make a bf16 of the value.
        return Comparison(symbol, left, float(rounded(right.number, left.type.name)))
    return Comparison(symbol, left, right.number)


def _tested(function: str, term: Term) -> Condition:
    if isinstance(term, Literal):
        return Constant(bool(getattr(np, function)(term.number if isinstance(term.number, float) else 0.0)))
    return Predicate(function, term)


def _cast(term: Term, target: ElementType) -> Value:
    if target == BOOL:
        return Verdict(_truth(term))
    if time_rules.is_time(term):
        return cast(settled(term), target)
    if isinstance(term, Literal) and term.kind != "float" and not target.is_float:
        return Fixed(target, int(term.number) & target.all_bits)
    if isinstance(term, Literal) and not -(2**63) <= term.number < 2**64:
        term = term._replace(kind="float")
    value = cast(settled(term), target)
    if not isinstance(term, Literal):
        return value
    with np.errstate(all="ignore"):
        return fixed(evaluate(value, Columns({}, 1))[0], target)


def _power(base: Term, exponent: Term, place: Place) -> Term:
    if not isinstance(exponent, Literal):
        # A kernel could not refuse a negative exponent of an integer, so any that may be one makes it a float.
        if _is_float(base) or exponent.type.kind not in ("bool", "unsigned"):
            operands = as_floats([base, exponent], place)
            return Apply("any_power", operands[0].type, operands)
        element = _common_type([base], place)
        return Apply("any_power", element, (_as(base, element), cast(exponent, U64)))
    number = exponent.number
    if isinstance(base, Literal):
        return folded("power", [base, exponent._replace(kind="float") if number < 0 else exponent], place)
    element = _common_type([base, exponent] if _is_float(exponent) else [base], place)
    if number < 0 and not element.is_float:
        raise place.error(f"{place.part} is a negative power of an integer", "cast it first, as in f64(x)")
    value = cast(base, element)
    if number == 0.5:
        return Apply("sqrt", element, (value,))
    if not -_LARGEST_EXPONENT <= number <= _LARGEST_EXPONENT or number % 1:
        exponent_type = element if element.is_float else _common_type([exponent], place)
        return Apply("any_power", element, (value, _as(exponent, exponent_type)))
    whole = int(number)
    if whole not in _SMALL_POWERS:
        return Apply("power", element, (value, fixed(whole, I64)))
    for function in _SMALL_POWERS[whole]:
        value = Apply(function, element, (value,))
    return value


def _chosen(condition: Value, terms: Sequence[Term], place: Place) -> Value:
    """`where`."""
    if any(map(time_rules.is_time, terms)):
        return time_rules.chosen(condition, terms, place)
    element = _common_type(terms, place)
    return Apply("where", element, (condition, *(_as(term, element) for term in terms)))


def _bounded(function: str, terms: Sequence[Term], place: Place) -> Term:
    """`clip`, `min` or `max`."""
    if not any(map(time_rules.is_time, terms)) and not all(isinstance(term, Literal) for term in terms):
        element = _common_type(terms, place)  # Of them all: pair by pair, two small integers would make an i64.
        terms = [_as(term, element) for term in terms]
    if function == "clip":
        return _applied("min", [_applied("max", terms[:2], place), terms[2]], place)
    return _chained(function, terms, place)


def _chained(function: str, terms: Sequence[Term], place: Place) -> Term:
    """By halves, which keeps the tree low."""
    if len(terms) == 1:
        return terms[0]
    halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return _applied(function, [_chained(function, half, place) for half in halves], place)


def _applied(function: str, terms: Sequence[Term], place: Place) -> Term:
    if any(map(time_rules.is_time, terms)):
        return time_rules.applied(function, terms, place)
    row = FUNCTIONS[function]
    if not row.on_floats and any(map(_is_float, terms)):
        advice = ("for a power write **, or " if function == "bitwise_xor" else "") + "cast it first, as in i64(x)"
        raise place.error(f"{place.part} needs integers, but has a float", advice)
    literals = [term for term in terms if isinstance(term, Literal)]
    if len(literals) == len(terms):
        return folded(function, literals, place)
    element = _common_type(terms, place, needs_floats=not row.on_integers)
    return Apply(function, element, tuple(_as(term, element) for term in terms))


def _common_type(terms: Sequence[Term], place: Place, needs_floats: bool = False) -> ElementType:
    """The type in which these operands compute: i64, u64, f32 or f64."""
    types = [term.type for term in terms if not isinstance(term, Literal)]
    if any(element.is_float for element in types):
        return F32 if all(map(F32.holds_exactly, types)) else F64
    if needs_floats or any(map(_is_float, terms)):
        return F64
    numbers = [term.number for term in terms if isinstance(term, Literal)]
    if not all(-(2**63) <= number < 2**64 for number in numbers):
        raise place.error(f"{place.part} has a number beyond 64 bits", "write it as a float, as in 1e20")
    if U64 not in types and all(number < 2**63 for number in numbers):
        return I64
    if any(element.kind == "signed" for element in types) or any(number < 0 for number in numbers):
        raise place.error(f"{place.part} mixes u64 with a signed integer", "cast one side, with i64(), u64() or f64()")
    return U64


def _as(term: Term, element: ElementType) -> Value:
    if not isinstance(term, Literal):
        return cast(term, element)
    return fixed(rounded(term.number, element.name) if element.is_float else int(term.number), element)


def settled(term: Term) -> Value:
    """A literal that met nothing is a bool, an i64 (or u64) or an f64."""
    if not isinstance(term, Literal):
        return term
    if term.is_time:
        raise term.place.error(f"{term.place.part} has no unit by itself", "cast it, as in datetime64[s]('2024-01-01')")
    return _as(term, BOOL if term.kind == "bool" else _common_type([term], term.place))
