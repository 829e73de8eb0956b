"""Casts in NumPy, where its own are undefined or lack the type."""

import numpy as np

from gpucli.types.elements import BF16, Array, ElementType


def converted(values: Array, target: ElementType) -> Array:
    """Decoded values of any type, as decoded values of the target."""
    if values.dtype.kind in "mM" and target.is_float:
        return np.where(np.isnat(values), target.dtype.type(np.nan), converted(values.view(np.int64), target))
    if target.minifloat:
        return target.from_stored(target.to_stored(values))
    if target == BF16:
        return _to_bf16(values)
    if values.dtype.kind == "f" and target.kind in ("signed", "unsigned"):
        return _saturated(values.astype(np.float64), target)
    return values.astype(target.dtype)


def _saturated(values: Array, target: ElementType) -> Array:
    info = np.iinfo(target.dtype)
    too_high = values >= float(info.max + 1)
    inside = np.where(too_high | np.isnan(values), 0, np.maximum(values, float(info.min)))
    return np.where(too_high, target.dtype.type(info.max), inside.astype(target.dtype))


def _to_bf16(values: Array) -> Array:
    bits = _odd_f32_bits(values)
    nearest = np.where(np.isnan(values), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
    return np.asarray(nearest & 0xFFFF0000).view(np.float32)


def _odd_f32_bits(values: Array) -> Array:
    """Where it is inexact, the neighbour with an odd last bit. Rounding that again is as good as rounding once."""
    if values.dtype.kind in "iu" and values.itemsize == 8:  # First to what an f64 holds, in the same way.
        odd = values >> 11 << 11 | ((values & 0x7FF) != 0).astype(values.dtype) << 11
        values = np.where(np.abs(values.astype(np.float64)) < 2.0**53, values, odd)
    nearest = values.astype(np.float32)
    if values.dtype == np.float32:
        return nearest.view(np.uint32)
    wide = values.astype(np.float64)
    return np.asarray((nearest.view(np.uint32) - (np.abs(nearest) > np.abs(wide))) | (nearest != wide))
