"""A long or costly condition as data, for wgsl/interpret.wgsl. Each step makes one test, and names the next step."""

import functools
import struct
from typing import NamedTuple

from gpucli.values.expressions import Condition, Constant, Load, Value
from gpucli.values.key_tests import Joined, KeyTest, Negated, Ordered, Within, as_key_test, operands
from gpucli.values.types import TYPES, ElementType
from gpucli.values.wgsl_types import declarations

_FAILS, _HOLDS = 0, 1  # The step numbers that end the steps.
_TEST_CODES = {"within": 0, "<": 1, "<=": 2, "==": 3}
_KINDS = {element: kind for kind, element in enumerate(TYPES.values())}
_STEP = struct.Struct("<17I")


class Steps(NamedTuple):
    wgsl: str  # Depends only on which columns and types it reads.
    steps: bytes
    ranges: bytes
    first_step: int


@functools.lru_cache(16)
def steps_for(condition: Condition, strides: tuple[int, ...]) -> Steps:
    """The condition may read only stored fields, of columns with whole bytes."""
    steps, ranges = [bytes(_STEP.size)] * 2, [bytes(16)]

    def described(value: Value) -> tuple[int, ...]:
        assert isinstance(value, Load)
        column, field = value
        return column, strides[column], field.offset, field.size, _KINDS[value.type], field.is_big_endian

    def add(test: KeyTest, if_false: int, if_true: int) -> int:
        """Adds the test's steps, last first, and returns the number of the one to begin with."""
        match test:
            case Constant(holds):
                return if_true if holds else if_false
            case Negated(inner):
                return add(inner, if_true, if_false)
            case Joined(word, tests):
                following = if_true if word == "and" else if_false
                for each in reversed(tests):
                    following = add(each, if_false, following) if word == "and" else add(each, following, if_true)
                return following
            case Within(operand):
                first = len(ranges)
                ranges.extend(test.packed)
                fields = _TEST_CODES["within"], *described(operand), *described(operand), first, len(ranges) - 1
            case Ordered(symbol, left, right):
                fields = _TEST_CODES[symbol], *described(left), *described(right), 0, 0
        steps.append(_STEP.pack(*fields, if_false, if_true))
        return len(steps) - 1

    test = as_key_test(condition)
    first_step = add(test, _FAILS, _HOLDS)
    loads = [value for value in operands(test) if isinstance(value, Load)]
    wgsl = _operand_functions(sorted({load.column for load in loads}), sorted({load.type for load in loads}))
    return Steps(wgsl, b"".join(steps), b"".join(ranges), first_step)


def _operand_functions(columns: list[int], elements: list[ElementType]) -> str:
    lines = [declarations(elements), *(f"#include columns/addressed C={column} STRIDE=1u" for column in columns)]
    lines.append("fn stored_word(column: u32, address: u32) -> u32 {")
    lines += [f"    if column == {column}u {{ return word_at_{column}(address); }}" for column in columns[1:]]
    lines += [f"    return word_at_{columns[0]}(address);", "}"]
    lines.append("fn decoded(kind: u32, bits: Wide) -> Decoded {")
    lines += [f"    if kind == {_KINDS[element]}u {{ {_decoding(element)} }}" for element in elements[1:]]
    lines += [f"    {_decoding(elements[0])}", "}"]
    return "\n".join(lines)


def _decoding(element: ElementType) -> str:
    name = element.name
    value = f"min(from_wide_{name}(bits), 1u)" if element.kind == "bool" else f"from_wide_{name}(bits)"
    return f"let v = {value}; return Decoded(to_wide_{name}(key_{name}(v)), number_{name}(v), is_nan_{name}(v));"
