"""The typed tree: what a job computes from the items of its columns.

A *value* is a number for each item, and a *condition* a verdict on each. evaluation.py gives a tree's meaning in
NumPy, and wgsl_load.py writes it for a GPU.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from gpucli.values.layout import Field
from gpucli.values.syntax import Number
from gpucli.values.types import ElementType, real_type


class Load(NamedTuple):
    """A field of a column, as it is stored. Column 0 is the input itself."""

    column: int
    field: Field

    @property
    def type(self) -> ElementType:
        return self.field.element


class Cast(NamedTuple):
    """Integers wrap, and floats round to the nearest. Floats never become integers."""

    type: ElementType
    operand: "Value"


class Magnitude(NamedTuple):
    """The length of a vector whose components share a type."""

    components: tuple[Load, ...]

    @property
    def type(self) -> ElementType:
        return real_type(self.components[0].type)


Value = Load | Cast | Magnitude


class Comparison(NamedTuple):
    """Exact between values of any types. A literal is first rounded to the type of a float."""

    symbol: str
    left: Value
    right: Value | Number


class Predicate(NamedTuple):
    function: str  # "isnan", "isinf" or "isfinite"
    operand: Value


class KeyBetween(NamedTuple):
    """Whether the order key lies in a closed range."""

    operand: Value
    low: int
    high: int


class Junction(NamedTuple):
    word: Literal["and", "or"]
    terms: tuple["Condition", ...]


class Negation(NamedTuple):
    term: "Condition"


class Constant(NamedTuple):
    holds: bool


Condition = Comparison | Predicate | KeyBetween | Junction | Negation | Constant


def cast(value: Value, element: ElementType) -> Value:
    return value if value.type == element else Cast(element, value)


def parts_of(value: Value) -> Iterator[Value]:
    """The value itself, and all that it is computed from."""
    yield value
    match value:
        case Cast(_, operand):
            yield from parts_of(operand)
        case Magnitude(components):
            yield from components


def with_value_replaced(condition: Condition, old: Value, new: Value) -> Condition:
    def replaced(value: Value) -> Value:
        return new if value == old else value

    match condition:
        case Comparison(symbol, left, right):
            return Comparison(symbol, replaced(left), replaced(right) if isinstance(right, Value) else right)
        case Predicate() | KeyBetween():
            return condition._replace(operand=replaced(condition.operand))
        case Junction(word, terms):
            return Junction(word, tuple(with_value_replaced(term, old, new) for term in terms))
        case Negation(term):
            return Negation(with_value_replaced(term, old, new))
        case Constant():
            return condition
