"""Conditions as a GPU decides them: by order keys, with no float comparison.

Every test of one value against literals is a set of key ranges. So is any `and`, `or` and `not` of such tests, which
makes `1 < x < 5` one range, and a long list of `x == ...` one search.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpucli.expr.tree import (
    Comparison,
    Condition,
    Constant,
    Junction,
    KeyBetween,
    Negation,
    Predicate,
    Value,
    cast,
)
from gpucli.types.comparison import MIRRORED, Number, rounded, whole_neighbours
from gpucli.types.elements import TYPES, ElementType
from gpucli.types.keys import key_of

Range = tuple[int, int]  # Closed.
_NO_KEYS = (1, 0)
_MOST_RANGES_TO_TRY = 8
_COMMON_TYPES = [TYPES[name] for name in ("u32", "i32", "f32", "u64", "i64")]  # Those that are cheap to reach.


class Within(NamedTuple):
    operand: Value
    ranges: tuple[Range, ...]  # Apart, and rising.

    @property
    def needs_search(self) -> bool:
        """Whether there are too many ranges to try each."""
        return len(self.ranges) > _MOST_RANGES_TO_TRY

    @property
    def packed(self) -> list[bytes]:
        """Each range as WGSL reads it. An empty set has one too, so that it needs no shader of its own."""
        return [low.to_bytes(8, "little") + high.to_bytes(8, "little") for low, high in self.ranges or [_NO_KEYS]]


class Ordered(NamedTuple):
    """Never holds if either side is NaN. The sides differ in type only if no cheap one holds them both."""

    symbol: str  # "<", "<=" or "=="
    left: Value
    right: Value


class Joined(NamedTuple):
    word: str  # "and" or "or"
    tests: tuple["KeyTest", ...]


class Negated(NamedTuple):
    test: "KeyTest"


KeyTest = Within | Ordered | Joined | Negated | Constant


@functools.lru_cache(64)
def as_key_test(condition: Condition) -> KeyTest:
    return _lowered(condition)


def leaves(test: KeyTest) -> Iterator[Within | Ordered]:
    match test:
        case Joined(_, tests):
            for each in tests:
                yield from leaves(each)
        case Negated(inner):
            yield from leaves(inner)
        case Within() | Ordered():
            yield test


def operands(test: KeyTest) -> list[Value]:
    return [
        side
        for leaf in leaves(test)
        for side in ([leaf.operand] if isinstance(leaf, Within) else [leaf.left, leaf.right])
    ]


def _lowered(condition: Condition) -> KeyTest:
    match condition:
        case Comparison("!=", left, right):
            return _negated(_lowered(Comparison("==", left, right)))
        case Comparison(symbol, left, right):
            if not isinstance(right, Value):
                return _within(left, [_compared_keys(symbol, left.type, right)])
            left, right = _in_one_type(left, right)
            return Ordered(MIRRORED[symbol], right, left) if symbol in (">", ">=") else Ordered(symbol, left, right)
        case Predicate("isnull"):
            return Constant(False)
        case Predicate(function, operand):
            if operand.type.is_time and function != "isinf":
                is_nat = _within(operand, [(operand.type.all_bits,) * 2])
                return is_nat if function == "isnan" else _negated(is_nat)
            if not operand.type.is_float:
                return Constant(function == "isfinite")
            low, high = key_of(-math.inf, operand.type), key_of(math.inf, operand.type)
            ranges = {
                "isnan": [(high + 1, operand.type.all_bits)],
                "isinf": [(low, low), (high, high)],
                "isfinite": [(low + 1, high - 1)],
            }
            return _within(operand, ranges[function])
        case KeyBetween(operand, low, high):
            return _within(operand, [(low, high)])
        case Negation(term):
            return _negated(_lowered(term))
        case Junction("or", terms):
            return _any([_lowered(term) for term in terms])
        case Junction(_, terms):
            return _negated(_any([_negated(_lowered(term)) for term in terms]))
        case Constant():
            return condition


def _in_one_type(left: Value, right: Value) -> tuple[Value, Value]:
    if left.type == right.type:
        return left, right
    for element in _COMMON_TYPES:
        if element.holds_exactly(left.type) and element.holds_exactly(right.type):
            return cast(left, element), cast(right, element)
    return left, right


def _compared_keys(symbol: str, element: ElementType, number: Number) -> Range:
    if element.is_float:
        below = above = key_of(rounded(number, element.name), element)
        top = key_of(math.inf, element)  # NaN's key lies above.
    else:
        below, above = (whole + key_of(0, element) for whole in whole_neighbours(number))
        top = element.all_bits - 1 if element.is_time else element.all_bits
    low = {">": below + 1, ">=": above, "==": above}.get(symbol, 0)
    high = {"<": above - 1, "<=": below, "==": below}.get(symbol, top)
    return low, min(high, top)


def _within(operand: Value, ranges: Iterable[Range]) -> Within:
    """The union of any ranges, which may be empty or go past the type's keys."""
    union: list[Range] = []
    for low, high in sorted((max(low, 0), min(high, operand.type.all_bits)) for low, high in ranges):
        if low > high:
            continue
        if union and low <= union[-1][1] + 1:
            union[-1] = union[-1][0], max(high, union[-1][1])
        else:
            union.append((low, high))
    return Within(operand, tuple(union))


def _negated(test: KeyTest) -> KeyTest:
    match test:
        case Within(operand, ranges):
            lows = [0, *(high + 1 for _, high in ranges)]
            highs = [*(low - 1 for low, _ in ranges), operand.type.all_bits]
            return _within(operand, zip(lows, highs, strict=True))
        case Joined(word, tests):
            return Joined("and" if word == "or" else "or", tuple(map(_negated, tests)))
        case Negated(inner):
            return inner
        case Constant(holds):
            return Constant(not holds)
        case Ordered():
            return Negated(test)


def _any(tests: list[KeyTest]) -> KeyTest:
    ranges_by_operand: dict[Value, list[Range]] = {}
    others = []
    for test in tests:
        if isinstance(test, Within):
            ranges_by_operand.setdefault(test.operand, []).extend(test.ranges)
        elif not isinstance(test, Constant):
            others.append(test)
        elif test.holds:
            return test
    merged = [*(_within(operand, ranges) for operand, ranges in ranges_by_operand.items()), *others]
    if not merged:
        return Constant(False)
    return merged[0] if len(merged) == 1 else Joined("or", tuple(merged))
