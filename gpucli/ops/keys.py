"""Order keys on the host, as wgsl/lib/scalars.wgsl defines them."""

from typing import Any

import numpy as np

from gpucli.values.layout import Array, Field


def largest_key(field: Field) -> int:
    return (1 << 8 * field.size) - 1


def bits_of(values: Array, field: Field) -> Array:
    """The bits of decoded values in the field's own type, as uint64."""
    bits = values.view(f"<u{values.itemsize}").astype(np.uint64)
    return bits >> 16 if field.type == "bf16" else bits


def scalar_bits(value: Any, field: Field) -> int:
    return int(bits_of(np.array([value], field.dtype), field)[0])


def order_keys(values: Array, field: Field, descending: bool = False, nan_first: bool = False) -> Array:
    keys = bits_of(values, field)
    top, sign = np.uint64(largest_key(field)), np.uint64(1 << 8 * field.size - 1)
    if field.is_float:
        keys = np.where(keys > sign, keys ^ top, keys | sign)
    elif field.stored.kind == "i":
        keys = keys ^ sign
    if descending:
        keys = keys ^ top
    return np.where(np.isnan(values), np.uint64(0) if nan_first else top, keys) if field.is_float else keys


def key_of(value: Any, field: Field) -> int:
    return int(order_keys(np.array([value], field.dtype), field)[0])


def value_of(key: int, field: Field) -> Any:
    """The NumPy scalar that has this ascending key."""
    sign = 1 << 8 * field.size - 1
    if field.is_float:
        key ^= sign if key >= sign else largest_key(field)
    elif field.stored.kind == "i":
        key ^= sign
    stored = np.frombuffer(key.to_bytes(field.size, "little"), field.stored.newbyteorder("<"))
    return field.values(stored)[0]
