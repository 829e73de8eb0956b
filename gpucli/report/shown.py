"""Values as text for people."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from gpucli.ground.text import printable
from gpucli.report.values import members, plain
from gpucli.types.elements import Array

_LIST_ENDS = 6
_NUMBERS = frozenset({float, np.float16, np.float32, np.float64, *(np.dtype(code).type for code in "bBhHiIlLqQ")})


def shown(value: Any) -> str:
    """Any value, exactly. Only a long array is cut to its ends."""
    kind = type(value)
    if kind is int:
        return str(value)
    if kind in _NUMBERS:
        return str(plain(value))
    if kind is str:
        return printable(value)
    if value is None:
        return "null"
    if kind is Decimal:
        return f"{value:f}"
    if kind is np.timedelta64:
        return str(value)
    if kind is np.datetime64 and np.datetime_data(value.dtype)[0] not in ("Y", "M", "W", "generic"):
        return str(np.datetime_as_string(value, unit="auto"))  # Without zeros for hours, seconds or their fractions.
    if kind is list:
        return f"[{', '.join(map(shown, value))}]"
    if (parts := members(value)) is not None:
        return f"({', '.join(f'{printable(name)}={shown(part)}' for name, part in parts.items())})"
    if isinstance(value, np.ndarray) and value.ndim:
        if len(value) > 2 * _LIST_ENDS:
            return shown_ends(value[:_LIST_ENDS], value[-_LIST_ENDS:])
        return f"[{', '.join(shown_each(value))}]"
    value = plain(value)
    return str(value).lower() if isinstance(value, bool) else printable(str(value))


def shown_each(items: Array) -> list[str]:
    """Along the first axis."""
    if items.ndim == 1 and items.dtype.kind == "b":
        return ["true" if item else "false" for item in items.tolist()]
    if items.ndim == 1 and items.dtype.kind in "iuf":
        return list(map(str, plain(items)))
    return list(map(shown, items))


def shown_whole(items: Array) -> str:
    """As nested lists."""
    if not items.ndim:
        return shown(items[()])
    if not items.size:
        return "[]"
    return f"[{', '.join(shown_each(items) if items.ndim == 1 else map(shown_whole, items))}]"


def shown_ends(head: Array, tail: Array) -> str:
    return joined_ends(shown_each(head), shown_each(tail))


def joined_ends(head: Sequence[str], tail: Sequence[str]) -> str:
    return f"[{', '.join([*head, '...', *tail])}]"


def rounded_to_fit(number: float, width: int) -> str:
    """A finite number other than 0, with as many digits as fit, and an exponent only where that lets more fit.

    `width` is at most 15, so that every digit is significant in an f64.
    """
    room = width - 1 if number < 0 else width
    exponent = math.floor(math.log10(abs(number)))
    if exponent < 0:
        positional_digits = room - 1 + exponent  # After "0." and the zeros.
    elif exponent < room:
        positional_digits = max(room - 1, exponent + 1)
    else:
        positional_digits = 0
    scientific_digits = room - 2 - len(str(exponent))  # Besides the point and the "e".
    if positional_digits >= scientific_digits and exponent >= -4:  # The usual case, which "g" writes just so.
        text = f"{number:.{positional_digits}g}"
        if len(text) <= width and "e" not in text:
            return text
    # More than one turn is rare: it takes rounding that carries into another power of ten.
    for digits in range(max(positional_digits, scientific_digits, 1), 0, -1):
        mantissa, _, power = f"{number:.{digits - 1}e}".partition("e")
        exponent = int(power)
        if -room < exponent < room:
            text = _without_last_zeros(f"{float(f'{mantissa}e{power}'):.{max(digits - 1 - exponent, 0)}f}")
            if len(text) <= width:
                break
        text = f"{_without_last_zeros(mantissa)}e{exponent}"
        if len(text) <= width:
            break
    return text


def _without_last_zeros(decimal: str) -> str:
    return decimal.rstrip("0").rstrip(".") if "." in decimal else decimal
