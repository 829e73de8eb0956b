"""The table of the operators and functions that make a number from numbers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpucli.types.comparison import difference
from gpucli.types.elements import Array, ElementType


class Code(NamedTuple):
    """A function in WGSL, for one kind of operand. Its name there ends in the operands' type, as in `add_f32`."""

    file: str  # In wgsl/functions/.
    cost: int  # Roughly its instructions, for 32-bit floats or 64-bit integers: see costs.py.
    rounds: bool = False  # It is float arithmetic, so it may differ from NumPy's, and in f64 it needs shader-f64.


class Function(NamedTuple):
    numpy: Callable[..., Any]
    on_integers: Code | None  # If None, integers become floats.
    on_floats: Code | None  # If None, floats are refused.

    def code(self, element: ElementType) -> Code:
        code = self.on_floats if element.is_float else self.on_integers
        assert code
        return code


def _smaller(a: Array, b: Array) -> Array:
    """As np.minimum, which leaves it to the processor which of the two zeros it gives."""
    return np.where((a < b) | (a != a), a, b)


def _larger(a: Array, b: Array) -> Array:
    return np.where((a > b) | (a != a), a, b)


def _if_float(rounding: np.ufunc) -> Callable[[Array], Array]:
    """NumPy would make floats of integers, and so round the largest."""
    return lambda a: rounding(a) if a.dtype.kind == "f" else a


def _cube(a: Array) -> Array:
    return np.asarray(a * a * a)


def _distance(a: Array, b: Array) -> Array:
    gaps = difference(a, b)
    return np.asarray(np.abs(gaps, out=gaps))


_SIMPLE_INTEGER = Code("integer", 4)
_SIMPLE_FLOAT = Code("float_signs", 2)
_SHIFT = Code("integer", 14)
_DIVISION = Code("integer_division", 150)
_ARITHMETIC = Code("arithmetic", 3, rounds=True)
_ROUNDING = Code("float_rounding", 35)
_LOGARITHM = Code("logarithm", 70, rounds=True)

FUNCTIONS = {
    "add": Function(np.add, _SIMPLE_INTEGER, _ARITHMETIC),
    "subtract": Function(np.subtract, _SIMPLE_INTEGER, _ARITHMETIC),
    "multiply": Function(np.multiply, Code("integer", 16), _ARITHMETIC),
    "divide": Function(np.divide, None, Code("float_division", 70, rounds=True)),
    "floor_divide": Function(np.floor_divide, _DIVISION, None),
    "remainder": Function(np.remainder, _DIVISION, None),
    "square": Function(np.square, Code("integer", 16), _ARITHMETIC),
    "cube": Function(_cube, Code("integer", 32), Code("arithmetic", 6, rounds=True)),
    # The exponent is an i64, whatever the base's type.
    "power": Function(np.power, Code("integer", 70), Code("float_power", 250, rounds=True)),
    "bitwise_and": Function(np.bitwise_and, _SIMPLE_INTEGER, None),
    "bitwise_or": Function(np.bitwise_or, _SIMPLE_INTEGER, None),
    "bitwise_xor": Function(np.bitwise_xor, _SIMPLE_INTEGER, None),
    "invert": Function(np.invert, _SIMPLE_INTEGER, None),
    "left_shift": Function(np.left_shift, _SHIFT, None),
    "right_shift": Function(np.right_shift, _SHIFT, None),
    "positive": Function(np.positive, _SIMPLE_INTEGER, _SIMPLE_FLOAT),
    "negative": Function(np.negative, _SIMPLE_INTEGER, _SIMPLE_FLOAT),
    "abs": Function(np.abs, Code("integer", 8), _SIMPLE_FLOAT),
    "min": Function(_smaller, Code("integer", 8), Code("float_signs", 12)),
    "max": Function(_larger, Code("integer", 8), Code("float_signs", 12)),
    "floor": Function(_if_float(np.floor), _SIMPLE_INTEGER, _ROUNDING),
    "ceil": Function(_if_float(np.ceil), _SIMPLE_INTEGER, _ROUNDING),
    "round": Function(_if_float(np.rint), _SIMPLE_INTEGER, _ROUNDING),
    "sqrt": Function(np.sqrt, None, Code("float_division", 55, rounds=True)),
    "exp": Function(np.exp, None, Code("exponential", 70, rounds=True)),
    "log": Function(np.log, None, _LOGARITHM),
    "log2": Function(np.log2, None, _LOGARITHM),
    "log10": Function(np.log10, None, _LOGARITHM),
    # Its first operand is a bool.
    "where": Function(np.where, Code("choice", 3), Code("choice", 2)),
    # The rest are for `compare` and decoding, and have no name in the grammar. They equal NumPy's on every adapter.
    "ieee_add": Function(np.add, None, Code("ieee", 60)),
    "ieee_multiply": Function(np.multiply, None, Code("ieee", 60)),
    # Its operands are finite, and keep their own types.
    "distance": Function(_distance, None, Code("distance", 60)),
}

# What users may call, with the fewest and the most arguments. Casts and tests take one.
CALLABLE = {
    "abs": (1, 1),
    "min": (2, 32),
    "max": (2, 32),
    "clip": (3, 3),
    "where": (3, 3),
    **dict.fromkeys(("sqrt", "exp", "log", "log2", "log10", "floor", "ceil", "round"), (1, 1)),
}
