"""Result values as plain Python."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from gpucli.types.elements import Array
from gpucli.types.results import Facts

ALREADY_PLAIN = frozenset({type(None), bool, int, str})


def members(value: Any) -> dict[str, Any] | None:
    """The parts of a record or of a nested field."""
    if isinstance(value, Facts):
        return value.members_by_name()
    if isinstance(value, dict):
        return value
    if isinstance(value, np.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    return None


def plain(value: Any) -> Any:
    """What strict JSON can hold. A float keeps the fewest digits that identify it as an f32 or f64."""
    return _CONVERTERS.get(type(value), _plain_other)(value)


def _unchanged(value: Any) -> Any:
    return value


def _plain_f64(value: Any) -> float | str:
    number = float(value)
    return number if math.isfinite(number) else str(number)


def _plain_f32(value: Any) -> float | str:
    text = str(value)
    number = float(text)
    return number if math.isfinite(number) else text


def _plain_list(values: Any) -> list[Any]:
    return [value if type(value) in ALREADY_PLAIN else plain(value) for value in values]


def _plain_array(array: Array) -> Any:
    kind = array.dtype.kind
    if kind in "biu":
        return array.tolist()
    if not array.ndim:
        return plain(array[()])
    if kind == "f" and array.itemsize < 8 and array.ndim == 1:
        return [_plain_f32(item) for item in array.astype(np.float32, copy=False)]
    if array.dtype == np.float64 and np.isfinite(array).all():
        return array.tolist()
    return _plain_list(array)


def _plain_other(value: Any) -> Any:
    """Records, times, and the types that only a record's uncompared fields or a table's rows can have."""
    if (parts := members(value)) is not None:
        return {name: plain(part) for name, part in parts.items()}
    if isinstance(value, np.ndarray):
        return _plain_array(value)
    if isinstance(value, np.floating):
        return _plain_f64(value)
    if isinstance(value, np.timedelta64):
        return "NaT" if np.isnat(value) else int(value.astype(np.int64))
    if isinstance(value, np.integer):
        return value.item()
    if isinstance(value, Decimal):  # As a number only if that has all of its digits.
        return float(value) if Decimal(repr(float(value))) == value else f"{value:f}"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, np.void):
        return value.tobytes().hex()
    return value if isinstance(value, str | int | float) and not isinstance(value, np.generic) else str(value)


# By exact type, because a chain of `isinstance` would be most of the cost of a report.
_CONVERTERS: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys(ALREADY_PLAIN, _unchanged),
    **dict.fromkeys((np.dtype(code).type for code in np.typecodes["AllInteger"]), int),
    np.bool_: bool,
    float: _plain_f64,
    np.float64: _plain_f64,
    np.float32: _plain_f32,
    np.float16: lambda value: _plain_f32(np.float32(value)),
    list: _plain_list,
    tuple: _plain_list,
    np.ndarray: _plain_array,
}
