"""What the typed tree means, in NumPy. It compares values and not their keys, so it can check a GPU."""

import functools
from collections.abc import Sequence

import numpy as np

from gpucli.values.comparison import Values, compare
from gpucli.values.expressions import (
    Cast,
    Comparison,
    Condition,
    Constant,
    Junction,
    KeyBetween,
    Load,
    Magnitude,
    Negation,
    Predicate,
    Value,
)
from gpucli.values.keys import order_keys
from gpucli.values.types import Array

Columns = Sequence[Array]  # Flat, equally long, and as they are stored.


def evaluate(node: Value | Condition, columns: Columns) -> Array:
    """Decoded values, or bools: one for each item."""
    match node:
        case Load(column, field):
            return field.values(columns[column])
        case Cast(element, operand):
            return evaluate(operand, columns).astype(element.dtype)
        case Magnitude(components):
            parts = [evaluate(component, columns).astype(np.float64) for component in components]
            return np.asarray(np.hypot.reduce(np.abs(parts), axis=0), node.type.dtype)
        case Comparison(symbol, left, right):
            other = Values(evaluate(right, columns), right.type.name) if isinstance(right, Value) else right
            return np.asarray(compare(symbol, Values(evaluate(left, columns), left.type.name), other))
        case Predicate(function, operand):
            return np.asarray(getattr(np, function)(evaluate(operand, columns)))
        case KeyBetween(operand, low, high):
            keys = order_keys(evaluate(operand, columns), operand.type)
            return np.asarray((low <= keys) & (keys <= high))
        case Junction(word, terms):
            join = np.logical_and if word == "and" else np.logical_or
            return functools.reduce(join, (evaluate(term, columns) for term in terms))
        case Negation(term):
            return np.logical_not(evaluate(term, columns))
        case Constant(holds):
            return np.full(len(columns[0]), holds)
