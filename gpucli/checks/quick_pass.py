"""A quick pass for the usual `--expect`, such as `nan == 0 and -10 < max < 10`.

Evaluating an expression in NumPy takes longer than all else that is done for a result. So where a condition only
holds fields to numbers, Python's own comparisons try it first. They can only pass a result: the evaluator has the
last word on any other, and on any other kind of condition.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable

import numpy as np

from gpucli.expr import syntax
from gpucli.expr.syntax import Call, Expression, Literal, Name
from gpucli.types.comparison import COMPARISONS, MIRRORED, Number, rounded
from gpucli.types.results import Result

_FLOAT_TYPES = {float: "f64", np.float64: "f64", np.float32: "f32", np.float16: "f16"}
_INTEGER_TYPES = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})


# True only if the result certainly meets the condition. False leaves the question open.
QuickPass = Callable[[Result], bool]


def quick_pass(condition: Expression, names: Collection[str]) -> QuickPass:
    """`names` are the fields of the results' answers."""
    match condition:
        case Call("and", terms):
            passes = [quick_pass(term, names) for term in terms]
            return lambda result: all(each(result) for each in passes)
        case Call("or", terms):
            # A field that is no number is an error, even if another term holds.
            used = {each.name for each in syntax.names(condition)}
            passes = [quick_pass(term, names) for term in terms]
            return lambda result: _are_numbers(result, used) and any(each(result) for each in passes)
        case Call(symbol, (Name(name), Literal(literal, "integer" | "float"))) if (
            name in names and symbol in COMPARISONS
        ):
            return _comparison(name, symbol, literal)
        case Call(symbol, (Literal(literal, "integer" | "float"), Name(name))) if (
            name in names and symbol in COMPARISONS
        ):
            return _comparison(name, MIRRORED[symbol], literal)
        case Call("isfinite", (Name(name),)) if name in names:
            is_above, is_below = _comparison(name, ">", -math.inf), _comparison(name, "<", math.inf)
            return lambda result: is_above(result) and is_below(result)
    return lambda result: False


def _are_numbers(result: Result, names: Iterable[str]) -> bool:
    kinds = (type(getattr(result.answer, name, None)) for name in names)
    return all(kind in _INTEGER_TYPES or kind in _FLOAT_TYPES for kind in kinds)


def _comparison(name: str, symbol: str, literal: Number) -> QuickPass:
    compare = COMPARISONS[symbol]
    is_whole = not isinstance(literal, float) and literal.denominator == 1
    exact = int(literal) if is_whole else literal  # An int compares far quicker than a Fraction.
    in_float_type = functools.cache(lambda float_type: float(rounded(literal, float_type)))

    def is_met(result: Result) -> bool:
        value = getattr(result.answer, name)
        if type(value) in _INTEGER_TYPES:
            return bool(compare(int(value), exact))
        if type(value) in _FLOAT_TYPES:
            field = result.item_fields.get(name)  # A bf16 item arrives as f32.
            return bool(compare(float(value), in_float_type(field.type if field else _FLOAT_TYPES[type(value)])))
        return False

    return is_met
