"""What the typed tree means, in NumPy. It compares values and not their keys, so it can check a GPU."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpucli.expr.functions import FUNCTIONS
from gpucli.expr.tree import (
    Aggregated,
    Apply,
    Cast,
    Comparison,
    Condition,
    Constant,
    Fixed,
    Junction,
    KeyBetween,
    Load,
    Magnitude,
    Negation,
    Predicate,
    Value,
    Verdict,
)
from gpucli.types.casts import converted
from gpucli.types.comparison import Values, compare
from gpucli.types.elements import Array, ElementType
from gpucli.types.keys import order_keys, scalar_bits

T = TypeVar("T")


def applied(node: Apply, operands: Sequence[Array]) -> Array:
    return np.asarray(FUNCTIONS[node.function].numpy(*operands), node.type.dtype)


# Gives the results of one step of float arithmetic. --verify has its own, which knows the device's roundings.
FloatArithmetic = Callable[[Apply, Sequence[Array]], Array]


class Columns(NamedTuple):
    """The items of a chunk, on the host."""

    arrays: Mapping[int, Array]  # By the column's number: flat, and as they are stored. Only those that are read.
    length: int
    first_position: int = 0  # In the file.
    float_arithmetic: FloatArithmetic = applied
    shared: dict[Hashable, Any] | None = None  # Where several phases take turns on it.

    def once(self, name: Hashable, work: Callable[[], T]) -> T:
        """Work that the next phase may need too. The name must hold all that it depends on, beside the items."""
        if self.shared is None:
            return work()
        if name not in self.shared:
            self.shared[name] = work()
        found: T = self.shared[name]
        return found


def fixed(value: object, element: ElementType) -> Fixed:
    """The type must hold the value exactly."""
    return Fixed(element, scalar_bits(value, element))


def evaluate(node: Value | Condition, columns: Columns) -> Array:
    """Decoded values, or bools: one for each item. They may be the column itself, so they must not be written to."""
    return Evaluation(columns).of(node)


class Evaluation:
    """Of any number of trees, over the same columns."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        # A list, as in `x % 7 in (1, 2, 3)`, compares one value again and again.
        self._last_compared: tuple[Value, Values] | None = None
        self._remembered: list[tuple[Value, Array]] = []
        self._loaded: dict[Load, Array] = {}  # Widening bf16 or fp8 costs more than most steps that use it.

    def remember(self, node: Value) -> Array:
        """For a function's values that later trees may need too."""
        self._remembered.append((node, values := self.of(node)))
        return values

    def of(self, node: Value | Condition) -> Array:
        """As `evaluate`."""
        match node:
            case Load(column, field):
                if node not in self._loaded:
                    self._loaded[node] = field.values(self._columns.arrays[column])
                return self._loaded[node]
            case Fixed(element, bits):
                return np.broadcast_to(element.from_bits(np.array([bits], np.uint64)), self._columns.length)
            case Cast(element, operand):
                return converted(self.of(operand), element)
            case Apply(function, element, operands):
                if known := [values for other, values in self._remembered if other == node]:
                    return known[0]
                apply = self._columns.float_arithmetic if FUNCTIONS[function].code(element).rounds else applied
                return apply(node, [self.of(operand) for operand in operands])
            case Verdict(condition):
                return self.of(condition)
            case Magnitude(components):
                parts = [self.of(component).astype(np.float64) for component in components]
                return np.asarray(np.hypot.reduce(np.abs(parts), axis=0), node.type.dtype)
            case Comparison(symbol, left, right):
                other = Values(self.of(right), right.type.name) if isinstance(right, Value) else right
                return np.asarray(compare(symbol, self._compared(left), other), bool)
            case Predicate("isnull"):
                return np.zeros(self._columns.length, bool)
            case Predicate(function, operand):
                return np.asarray(getattr(np, function)(self.of(operand)))
            case KeyBetween(operand, low, high):
                keys = order_keys(self.of(operand), operand.type)
                return np.asarray((low <= keys) & (keys <= high))
            case Junction(word, terms):
                return self._joined(word, terms)
            case Negation(term):
                return np.logical_not(self.of(term))
            case Constant(holds):
                return np.full(self._columns.length, holds)
            case Aggregated():
                raise AssertionError("an aggregate must be worked out first")

    def _joined(self, word: str, terms: Sequence[Condition]) -> Array:
        holds = self.of(terms[0])
        for term in terms[1:]:
            is_settled = not holds.any() if word == "and" else holds.all()
            if is_settled:
                break
            holds = holds & self.of(term) if word == "and" else holds | self.of(term)
        return holds

    def _compared(self, value: Value) -> Values:
        if self._last_compared is None or self._last_compared[0] != value:
            self._last_compared = value, Values(self.of(value), value.type.name)
        return self._last_compared[1]
