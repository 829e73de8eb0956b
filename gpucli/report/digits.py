"""For tables: a result's figures without the digits that rounding has made meaningless. JSON and CSV keep them all."""

import dataclasses
import math
from typing import Any

import numpy as np

from gpucli.types.elements import Array
from gpucli.types.results import ArrayResult, Result

_DIGITS = 6  # Such figures are promised to 1e-5, and are mostly a hundred times closer.


def with_right_digits(result: Result) -> Result:
    answer, scales = result.answer, result.answer.rough_figures
    if not scales:
        return result
    figures: dict[str, Any] = {
        name: _rounded(getattr(answer, name), getattr(answer, scale)) for name, scale in scales.items()
    }

    def of_items(items: Array) -> Array:
        shown = items.copy()
        for name in scales.keys() & set(items.dtype.names or ()):
            pairs = (items[each].ravel().tolist() for each in (name, scales[name]))
            shown[name] = np.reshape(np.array(list(map(_rounded, *pairs))), items.shape)
        return shown

    def of_array(array: ArrayResult) -> ArrayResult:
        ends = array.ends and (of_items(array.ends[0]), of_items(array.ends[1]))
        return array._replace(items=None if array.items is None else of_items(array.items), ends=ends)

    return result._replace(answer=dataclasses.replace(answer, **figures), arrays=tuple(map(of_array, result.arrays)))


def _rounded(figure: float | None, scale: float | None) -> float | None:
    """To the place of the scale's last good digit. So a mean keeps more digits where the spread is small beside it."""
    if not figure or not scale or not math.isfinite(figure) or not math.isfinite(scale):
        return figure
    try:
        return round(figure, _DIGITS - 1 - math.floor(math.log10(abs(scale)))) + 0.0  # Without the sign of a zero.
    except OverflowError:
        return figure
