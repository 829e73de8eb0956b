"""Expressions as text, each with what plain NumPy makes of it under the documented rules, and no code of gpucli's."""

import math
import operator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
from support import safetensors_bytes

# bf16 is held as f32.
DTYPES = {
    "bool": "?",
    **{f"{kind}{8 * size}": f"{kind}{size}" for kind in "ui" for size in (1, 2, 4, 8)},
    "bf16": "f4",
    "f16": "f2",
    "f32": "f4",
    "f64": "f8",
}
FLOATS = ("bf16", "f16", "f32", "f64")
INTEGERS = tuple(name for name in DTYPES if name not in FLOATS)
FITS_F32 = ("bool", "u8", "i8", "u16", "i16", "bf16", "f16", "f32")
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
OPERATORS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "<<": np.left_shift,
    ">>": np.right_shift,
}
FUNCTIONS = {
    "-": np.negative,
    "~": np.invert,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
}
FLOAT_FUNCTIONS = ("/", "sqrt", "exp", "log", "log2", "log10")
INTEGER_OPERATORS = ("//", "%", "&", "|", "^", "<<", ">>", "~")


class Refused(Exception):
    """The rules give this expression no type."""


class Term(NamedTuple):
    text: str
    type: str | None  # None for a literal, whose `values` is a Python number.
    values: object
    flushed: object = False  # The items whose f32 arithmetic met a denormal, and so may differ.
    needs_f64: bool = False


def edge_values(type, length, seed):
    """The type's awkward values in a random order, among small numbers and numbers of every size."""
    generator, dtype = np.random.default_rng(seed), np.dtype(DTYPES[type])
    if type == "bool":
        return generator.random(length) < 0.5
    anything = generator.integers(0, 256, length * dtype.itemsize, "u1").view(dtype)
    with np.errstate(all="ignore"):
        if type in FLOATS:
            info = np.finfo(dtype)
            edges = [0, 0.5, 1, 1.5, 2.5, 3, 255.5, 65520, 2**23 + 1, 2**31, 2**32, 2.0**63, 2.0**64, np.inf, np.nan]
            edges += [
                info.max,
                info.smallest_normal,
                info.smallest_subnormal,
                info.smallest_normal * 0.75,
                1 - info.epsneg,
            ]
            edges = np.array([sign * float(edge) for edge in edges for sign in (1, -1)]).astype(dtype)
            ordinary = generator.normal(0, 10, length).astype(dtype)
        else:
            info = np.iinfo(dtype)
            edges = [0, 1, 2, -1, -2, 31, 32, 63, 64, 2**24 + 1, 2**31, 2**32 - 1, 2**32, 2**53 + 1, info.min, info.max]
            edges = np.array([edge for edge in edges if info.min <= edge <= info.max], dtype)
            anything = anything >> generator.integers(0, 8 * dtype.itemsize, length).astype(dtype)
            ordinary = generator.integers(max(info.min, -70), 70, length).astype(dtype)
    values = np.choose(generator.integers(0, 3, length), [generator.choice(edges, length), ordinary, anything])
    if type in FLOATS:
        values[np.isnan(values)] = np.nan  # Signalling ones make NumPy warn.
    return (values.view("u4") & 0xFFFF0000).view("f4") if type == "bf16" else values


def save(name, type, values):
    """Returns the path. NumPy's files cannot hold bf16."""
    if type == "bf16":
        Path(f"{name}.safetensors").write_bytes(safetensors_bytes(t=("BF16", (values.view("u4") >> 16).astype("u2"))))
        return f"{name}.safetensors[t]"
    np.save(f"{name}.npy", values)
    return f"{name}.npy"


def literal(number):
    return Term(f"({number!r})", None, number)


def _nearest_bf16(number):
    if not number or not math.isfinite(number):
        return number
    unit = Fraction(2) ** (max(math.frexp(number)[1], -125) - 8)
    size = abs(round(Fraction(number) / unit) * unit)
    return math.copysign(math.inf if size >= 2**128 else float(size), number)


def converted(values, type):
    dtype = np.dtype(DTYPES[type])
    if type == "bf16":
        return np.array([_nearest_bf16(number) for number in values.tolist()], dtype)
    if values.dtype.kind == "f" and dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([0 if math.isnan(each) else int(max(low, min(each, high))) for each in values.tolist()], dtype)
    return values.astype(dtype)


def _made(text, type, values, terms, flushed=False, needs_f64=False):
    for term in terms:
        flushed, needs_f64 = flushed | term.flushed, needs_f64 or term.needs_f64
    return Term(text, type, np.asarray(values, DTYPES[type]), flushed, needs_f64)


def _in_common_type(terms, name):
    types = [term.type for term in terms if term.type]
    literals = [term.values for term in terms if not term.type]
    if any(type in FLOATS for type in types):
        common = "f32" if all(type in FITS_F32 for type in types) else "f64"
    elif name in FLOAT_FUNCTIONS or any(isinstance(number, float) for number in literals):
        common = "f64"
    elif "u64" not in types:
        common = "i64"
    elif any(type.startswith("i") for type in types) or any(number < 0 for number in literals):
        raise Refused
    else:
        common = "u64"
    if name in INTEGER_OPERATORS and common in FLOATS:
        raise Refused
    return common, [np.asarray(term.values).astype(DTYPES[common]) for term in terms]


def _is_denormal(values):
    return (values != 0) & (np.abs(values) <= np.finfo("f4").smallest_normal)


def binary(symbol, left, right):
    text, terms = f"({left.text} {symbol} {right.text})", (left, right)
    if symbol in "&|^" and left.type == right.type == "bool":
        return _made(text, "bool", OPERATORS[symbol](left.values, right.values), terms)
    type, (a, b) = _in_common_type(terms, symbol)
    result = OPERATORS[symbol](a, b)
    flushed = type == "f32" and symbol in "+-*" and _is_denormal(a) | _is_denormal(b) | _is_denormal(result)
    return _made(text, type, result, terms, flushed, type == "f64")


def unary(name, term):
    text = f"({name}{term.text})" if name in "-~" else f"{name}({term.text})"
    if name == "~" and term.type == "bool":
        return _made(text, "bool", ~term.values, [term])
    type, (values,) = _in_common_type([term], name)
    is_whole_already = name in ("floor", "ceil", "round") and type not in FLOATS
    result = values if is_whole_already else FUNCTIONS[name](values)
    return _made(text, type, result, [term], needs_f64=type == "f64" and name in FLOAT_FUNCTIONS)


def power(term, exponent):
    type, (values,) = _in_common_type([term], "**")
    if exponent < 0 and type not in FLOATS:
        raise Refused
    result = np.power(values, values.dtype.type(exponent))
    flushed = type == "f32" and _is_denormal(values) | _is_denormal(result)
    return _made(f"({term.text} ** {exponent})", type, result, [term], flushed, type == "f64" and exponent != 1)


def extreme(name, *terms):
    """min, max or clip. The sign of a zero is NumPy's choice, so those items count as unsure."""
    type, operands = _in_common_type(terms, name)
    result = {"min": np.minimum, "max": np.maximum, "clip": np.clip}[name](*operands)
    zeros = sum((operand == 0).astype(int) for operand in operands)
    return _made(f"{name}({', '.join(term.text for term in terms)})", type, result, terms, type in FLOATS and zeros > 1)


def where(condition, a, b):
    type, operands = _in_common_type([a, b], "where")
    text = f"where({condition.text}, {a.text}, {b.text})"
    return _made(text, type, np.where(condition.values != 0, *operands), [condition, a, b])


def cast(type, term):
    return _made(f"{type}({term.text})", type, converted(term.values, type), [term])


def compared(symbol, left, right):
    """As Python's numbers, which compare exactly."""
    other = right.values
    if not right.type and left.type in FLOATS:
        other = converted(np.array([float(other)]), left.type)
    verdicts = COMPARISONS[symbol](left.values.astype(object), np.asarray(other).astype(object))
    return _made(f"({left.text} {symbol} {right.text})", "bool", verdicts, [left, right])


def listed(term, numbers, is_wanted):
    found = np.any([compared("==", term, literal(number)).values for number in numbers], axis=0)
    text = f"({term.text} {'in' if is_wanted else 'not in'} ({', '.join(map(repr, numbers))},))"
    return _made(text, "bool", found == is_wanted, [term])


def tested(name, term):
    return _made(f"{name}({term.text})", "bool", getattr(np, name)(term.values), [term])


def logic(word, a, b):
    join = np.logical_and if word == "and" else np.logical_or
    return _made(f"({a.text} {word} {b.text})", "bool", join(a.values != 0, b.values != 0), [a, b])


def random_term(random, leaves, depth):
    """A tree of the operations that round as NumPy does. `random` is a random.Random."""
    if not depth:
        return random.choice(leaves)

    def below():
        return random_term(random, leaves, random.choice([0, depth - 1, depth - 1]))

    def number():
        return random.choice([0, 1, 2, 3, 7, -1, -3, 33, 255, 2**31, 2**40 + 1, 0.5, -2.5, 0.1, 1e-3, 1e30])

    def operand():
        return literal(number()) if random.random() < 0.3 else below()

    def operands():
        return random.sample([below(), operand()], 2)

    makers = [
        *[lambda: binary(random.choice(list(OPERATORS)), *operands())] * 6,
        *[lambda: unary(random.choice(["-", "~", "abs", "floor", "ceil", "round", "sqrt"]), below())] * 3,
        *[lambda: cast(random.choice(list(DTYPES)), below())] * 3,
        lambda: power(below(), 2),
        lambda: extreme(random.choice(["min", "max"]), *operands()),
        lambda: extreme("clip", below(), operand(), operand()),
        lambda: where(below(), *operands()),
        lambda: compared(random.choice(list(COMPARISONS)), below(), operand()),
        lambda: listed(below(), [number() for _ in range(random.choice([2, 20]))], random.random() < 0.5),
        lambda: tested(random.choice(["isnan", "isinf", "isfinite"]), below()),
        lambda: logic(random.choice(["and", "or"]), below(), below()),
    ]
    while True:
        try:
            return random.choice(makers)()
        except Refused:
            continue
