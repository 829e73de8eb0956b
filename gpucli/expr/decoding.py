"""The values of an encoded column, as a typed tree over its stored numbers.

So a kernel's load decodes them, and NumPy does the same from the same tree. Each step rounds as NumPy's own does, on
any adapter and without `shader-f64`.
"""

import functools
from fractions import Fraction

import numpy as np

from gpucli.expr.evaluation import Columns, evaluate, fixed
from gpucli.expr.tree import (
    INPUT,
    Apply,
    Comparison,
    Condition,
    Fixed,
    Junction,
    Load,
    Negation,
    Value,
    Verdict,
    cast,
    loads_within,
)
from gpucli.types.comparison import rounded
from gpucli.types.elements import BOOL, F64, I64, TYPES, Array
from gpucli.types.encodings import Ticks
from gpucli.types.layout import Field
from gpucli.types.times import NOT_A_TIME

_LAST_TICK = 2**63 - 2048  # An f64 can tell what lies within this from what would overflow.


def decoded(load: Load) -> Value:
    """The load itself, unless its field has an encoding."""
    return _decoded(load) if load.field.encoding else load


def decoded_items(field: Field, items: Array) -> Array:
    """The values of these stored items, worked out on the host."""
    with np.errstate(all="ignore"):
        return evaluate(decoded(Load(INPUT, field)), Columns({INPUT: items}, len(items)))


def unrounded(value: Value) -> Value:
    """The value, unless it is of 64-bit integers that became floats only to have NaN: then those integers."""
    for load in loads_within([value]):
        encoding = load.field.encoding
        is_only_masked = encoding and encoding.scale is None and encoding.offset is None and not encoding.ticks
        if is_only_masked and load.type.size == 8 and not load.type.is_float and value == decoded(load):
            return _number(load)
    return value


@functools.lru_cache(64)
def _decoded(load: Load) -> Value:
    encoding = load.field.encoding
    assert encoding
    if encoding.blocks:
        # The load itself decodes these. This step changes nothing, but no pass takes its result for bytes as they lie.
        return Apply("positive", load.type, (load,))
    value = number = _number(load)
    is_missing = [Comparison("==", number, each if np.isinf(each) else Fraction(each)) for each in encoding.missing]
    if encoding.real:
        value = cast(value, TYPES[encoding.real])
    for function, operand in (("ieee_multiply", encoding.scale), ("ieee_add", encoding.offset)):
        if operand is not None:
            value = Apply(function, value.type, (value, fixed(rounded(operand, value.type.name), value.type)))
    if encoding.ticks:
        return _as_time(value, encoding.ticks, [Negation(test) for test in is_missing])
    if not is_missing:
        return value
    return Apply("where", value.type, (Verdict(Junction("or", tuple(is_missing))), fixed(np.nan, value.type), value))


def _number(load: Load) -> Value:
    assert load.field.encoding
    taken_as = load.field.encoding.taken_as
    if taken_as == BOOL.name:
        return Verdict(Comparison("!=", load, Fraction(0)))
    return cast(load, TYPES[taken_as]) if taken_as else load


def _as_time(number: Value, ticks: Ticks, is_present: list[Condition]) -> Value:
    """NaT for NaN, and for what the type cannot hold. A fraction of a tick is cut off."""
    low, high = -_LAST_TICK - ticks.epoch, _LAST_TICK - ticks.epoch
    since_epoch: Value
    if number.type.is_float:
        tested: Value = Apply("ieee_multiply", F64, (cast(number, F64), fixed(ticks.per_unit, F64)))
        since_epoch, unit = cast(tested, I64), 1
        low, high = max(low, -_LAST_TICK), min(high, _LAST_TICK)
    else:  # The product may wrap, since adding the epoch wraps it back.
        tested, unit = number, ticks.per_unit
        since_epoch = Apply("multiply", I64, (cast(number, I64), fixed(unit, I64)))
    bounds = (
        Comparison(">=", tested, max(Fraction(low, unit), Fraction(-_LAST_TICK))),
        Comparison("<=", tested, Fraction(high, unit)),
    )
    found = Apply("add", I64, (since_epoch, Fixed(I64, ticks.epoch & I64.all_bits)))
    is_valid = Verdict(Junction("and", (*bounds, *is_present)))
    return cast(Apply("where", I64, (is_valid, found, fixed(NOT_A_TIME, I64))), TYPES[ticks.type])
