"""Which items of an array a slice picks, and where they lie in the whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.io.storage.strided import Box, c_strides


class Slicing(NamedTuple):
    """NumPy's basic slicing, with positive steps."""

    parts: tuple[slice | int | EllipsisType, ...]
    option: str = "--slice"

    def of(self, shape: tuple[int, ...]) -> "View":
        parts = [part for part in self.parts if not isinstance(part, EllipsisType)]
        if not shape and parts:
            raise BadInput(f"{self.option} needs an array with an axis, but this one is 0-D")
        if len(parts) > len(shape):
            raise BadInput(f"{self.option} has {len(parts)} axes, but the array's shape is {shape}")
        at = self.parts.index(...) if ... in self.parts else len(parts)
        parts[at:at] = [slice(None)] * (len(shape) - len(parts))
        for axis, (part, extent) in enumerate(zip(parts, shape, strict=True)):
            if isinstance(part, int) and not -extent <= part < extent:
                raise BadInput(f"{self.option}: the index {part} is out of range for axis {axis} of shape {shape}")
        return View(shape, tuple(range(extent)[part] for part, extent in zip(parts, shape, strict=True)))


@dataclass(frozen=True)
class Locator:
    """Turns flat positions within a box into `first`, plus each coordinate times its step. It leaves -1 as it is."""

    first: int = 0
    extents: tuple[int, ...] = (0,)  # The first does not matter.
    steps: tuple[int, ...] = (1,)

    def __call__(self, positions: Any) -> Any:
        """Of an int, or of an array of i64."""
        if not self.first and self.steps == (1,):
            return positions
        rest, found = positions, self.first
        for extent, step in zip(self.extents[:0:-1], self.steps[:0:-1], strict=True):
            rest, coordinate = divmod(rest, extent or 1)
            found = found + coordinate * step
        found = found + rest * self.steps[0]
        return np.where(positions < 0, -1, found) if isinstance(positions, np.ndarray) else found


class View(NamedTuple):
    """Some of the items of an array in a file."""

    extents: tuple[int, ...]  # Of the whole array.
    picks: tuple[range | int, ...]  # Along each of its axes. An int drops the axis.

    @staticmethod
    def whole(shape: tuple[int, ...]) -> "View":
        return View(shape, tuple(map(range, shape)))

    @staticmethod
    def of(shape: tuple[int, ...], slicing: Slicing | None) -> "View":
        return slicing.of(shape) if slicing else View.whole(shape)

    @property
    def box(self) -> Box:
        return tuple(pick if isinstance(pick, range) else range(pick, pick + 1) for pick in self.picks)

    @property
    def axes(self) -> list[int]:
        """The whole array's number for each axis that is left."""
        return [axis for axis, pick in enumerate(self.picks) if isinstance(pick, range)]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(pick) for pick in self.picks if isinstance(pick, range))

    @property
    def has_gaps(self) -> bool:
        locator, size = self.locator(), math.prod(self.shape)
        return size > 1 and bool(locator(size - 1) - locator.first >= size)

    def locator(self, axes: Sequence[int] | None = None) -> Locator:
        """From flat positions in the view to those in the whole array: both only within these axes of the view."""
        chosen = range(len(self.extents)) if axes is None else [self.axes[axis] for axis in axes]
        sides, strides = [self.box[axis] for axis in chosen], c_strides([self.extents[axis] for axis in chosen])
        first = sum(side.start * stride for side, stride in zip(sides, strides, strict=True))
        steps = tuple(side.step * stride if len(side) > 1 else 0 for side, stride in zip(sides, strides, strict=True))
        return Locator(first, tuple(map(len, sides)), steps) if sides else Locator()
