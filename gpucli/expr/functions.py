"""The table of the operators and functions that make a number from numbers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpucli.types.comparison import difference
from gpucli.types.elements import F32, F64, Array, ElementType
from gpucli.types.keys import narrow_keys


class Code(NamedTuple):
    """A function in WGSL, for one kind of operand. Its name there ends in the operands' type, as in `add_f32`."""

    file: str  # In wgsl/functions/.
    cost: int  # Roughly its instructions, for 32-bit floats or 64-bit integers: see costs.py.
    rounds: bool = False  # It is float arithmetic, so it may differ from NumPy's, and in f64 it needs shader-f64.
    table: bytes = b""  # Whole quads of words for `constants`. Where they start there is its last argument.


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


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind not in "iu":
        return np.asarray(np.power(base, exponent))
    return np.power(base.astype(np.uint64), exponent.astype(np.uint64)).view(base.dtype)  # u64 with i64 gives floats.


def _order_key(values: Array) -> Array:
    return narrow_keys(values, F32 if values.itemsize == 4 else F64)


def _distance(a: Array, b: Array) -> Array:
    gaps = difference(a, b)
    return np.asarray(np.abs(gaps, out=gaps))


# 1 / (2 * pi), to as many bits as the largest f64 needs: see wgsl/functions/trigonometry.wgsl.
_TURNS_IN_A_RADIAN = bytes(8) + bytes.fromhex(
    "28be60db9391054a7f09d5f47d4d377036d8a5664f10e4107f9458eaf7aef1586dc91b8e909374b801924bba827464873f877ac7"
    "2c4a69cfba208d7d4baed1213a671c09ad17df904e64758e60d4ce7d272117e2ef7e4a0ec7fe25fff7816603fbcbc462d6829b47"
    "db4d9fb3c9f2c26dd3d18fd9a797fa8b5d49eeb1faf97c5ecf41ce7de294a4ba9afed7ec47e357421580cc11bf1edaea"
)
MOST_FUSED = 600  # A costlier query is evaluated by a pass of its own, which has one copy of it.
_ALONE = MOST_FUSED + 1  # A thread of that pass has one item, and so can afford a long loop.

_SIMPLE_INTEGER = Code("integer", 4)
_SIMPLE_FLOAT = Code("float_signs", 2)
_SHIFT = Code("integer", 14)
_DIVISION = Code("integer_division", 150)
_ARITHMETIC = Code("arithmetic", 3, rounds=True)
_ROUNDING = Code("float_rounding", 35)
_LOGARITHM = Code("logarithm", 70, rounds=True)
_WAVE = Code("trigonometry", 190, True, np.frombuffer(_TURNS_IN_A_RADIAN, ">u4").astype("<u4").tobytes())

FUNCTIONS = {
    "add": Function(np.add, _SIMPLE_INTEGER, _ARITHMETIC),
    "subtract": Function(np.subtract, _SIMPLE_INTEGER, _ARITHMETIC),
    "multiply": Function(np.multiply, Code("integer", 16), _ARITHMETIC),
    "divide": Function(np.divide, None, Code("float_division", 70, rounds=True)),
    "floor_divide": Function(np.floor_divide, _DIVISION, Code("float_remainder", _ALONE, rounds=True)),
    "remainder": Function(np.remainder, _DIVISION, Code("float_remainder", _ALONE, rounds=True)),
    "square": Function(np.square, Code("integer", 16), _ARITHMETIC),
    "cube": Function(_cube, Code("integer", 32), Code("arithmetic", 6, rounds=True)),
    # The exponent is a small i64, whatever the base's type.
    "power": Function(_power, Code("integer", 70), Code("float_power", 250, rounds=True)),
    # The exponent of an integer is a u64.
    "any_power": Function(_power, Code("integer", _ALONE), Code("any_power", 1000, rounds=True)),
    "bitwise_and": Function(np.bitwise_and, _SIMPLE_INTEGER, None),
    "bitwise_or": Function(np.bitwise_or, _SIMPLE_INTEGER, None),
    "bitwise_xor": Function(np.bitwise_xor, _SIMPLE_INTEGER, None),
    "invert": Function(np.invert, _SIMPLE_INTEGER, None),
    "left_shift": Function(np.left_shift, _SHIFT, None),
    "right_shift": Function(np.right_shift, _SHIFT, None),
    "positive": Function(np.positive, _SIMPLE_INTEGER, _SIMPLE_FLOAT),
    "negative": Function(np.negative, _SIMPLE_INTEGER, _SIMPLE_FLOAT),
    "abs": Function(np.abs, Code("integer", 8), _SIMPLE_FLOAT),
    "sign": Function(np.sign, Code("integer", 8), Code("float_signs", 6)),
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
    "log1p": Function(np.log1p, None, _LOGARITHM._replace(cost=90)),
    "sin": Function(np.sin, None, _WAVE),
    "cos": Function(np.cos, None, _WAVE),
    "tanh": Function(np.tanh, None, Code("hyperbolic", 130, rounds=True)),
    # Its first operand is a bool.
    "where": Function(np.where, Code("choice", 3), Code("choice", 2)),
    # The rest are for `compare`, decoding and ranks: users cannot name them. They equal NumPy's on every adapter.
    "ieee_add": Function(np.add, None, Code("ieee", 60)),
    "ieee_multiply": Function(np.multiply, None, Code("ieee", 60)),
    # Its operand is a float of the same size.
    "order_key": Function(_order_key, Code("order_key", 6), None),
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
    **dict.fromkeys(("sign", "floor", "ceil", "round", "sqrt", "exp", "log", "log2", "log10", "log1p"), (1, 1)),
    **dict.fromkeys(("sin", "cos", "tanh", "radians"), (1, 1)),
}
