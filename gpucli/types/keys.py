"""Order keys on the host, as wgsl/types/ defines them: unsigned integers that compare as the values do.

The two zeros of a float share one key, and every NaN or NaT has the largest.
"""

from typing import Any

import numpy as np

from gpucli.types.elements import Array, ElementType


def scalar_bits(value: Any, element: ElementType) -> int:
    return int(element.to_bits(np.array([value], element.dtype))[0])


def order_keys(values: Array, element: ElementType, descending: bool = False, nan_first: bool = False) -> Array:
    """As uint64. With `descending`, the keys of numbers are reversed, and NaN stays where `nan_first` puts it."""
    return narrow_keys(values, element, descending, nan_first).astype(np.uint64, copy=False)


def narrow_keys(values: Array, element: ElementType, descending: bool = False, nan_first: bool = False) -> Array:
    """The same keys in an array of their own, with the element's size."""
    word = np.dtype(f"<u{element.size}").type
    bits, top, sign = values.view(f"<u{values.itemsize}"), word(element.all_bits), word(element.sign_bit)
    if values.itemsize > element.size:
        bits = (bits >> 8 * (values.itemsize - element.size)).astype(word)
    if element.is_time:  # NaT is the lowest i64 in either direction, and wraps round to come last.
        return np.asarray(((-bits if descending else bits) ^ sign) - word(not nan_first))
    keys = np.asarray((bits > sign) * top ^ (bits | sign) if element.is_float else bits ^ sign)
    if descending:
        keys ^= top
    if element.is_float:
        keys[bits & ~sign > element.infinity_bits] = 0 if nan_first else top
    return keys


def key_of(value: Any, element: ElementType) -> int:
    return int(order_keys(np.array([value], element.dtype), element)[0])


def values_of(keys: Array, element: ElementType) -> Array:
    """The values that have these ascending keys. The sign of a zero and the bits of a NaN do not come back."""
    if element.is_time:
        return element.from_bits((keys + np.uint64(1)) ^ np.uint64(element.sign_bit))
    if element.kind == "unsigned":
        return keys.astype(element.dtype)
    if element.kind == "signed":  # The sum wraps.
        return np.asarray(keys.astype(element.dtype) + np.iinfo(element.dtype).min)
    keys, top, sign = keys.astype(np.uint64), np.uint64(element.all_bits), np.uint64(element.sign_bit)
    return element.from_bits(np.where(keys >= sign, keys ^ sign, keys ^ top) if element.is_float else keys ^ sign)


def value_of(key: int, element: ElementType) -> Any:
    """As a NumPy scalar."""
    return values_of(np.array([key], np.uint64), element)[0]
