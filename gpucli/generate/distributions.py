"""What each kind of test data holds. A draw depends only on its generator and its positions."""

import math
from collections.abc import Callable

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.types.casts import converted
from gpucli.types.comparison import Number, rounded
from gpucli.types.elements import F64, Array, ElementType, real_type

# Gives the decoded values at some flat positions.
Draw = Callable[[np.random.Generator, range], Array]
Bounds = tuple[Number, Number]  # LO is included, and HI is not.


def draw_for(kind: str, element: ElementType, bounds: Bounds | None) -> Draw:
    """Raises BadInput for a type or a range that does not suit the kind."""
    if element.is_time or (element.is_float and np.isnan(converted(np.zeros(1), element)[0])):
        raise BadInput(f"generate does not make {element.name}; make numbers, and cast them with 'gpucli cat --map'")
    if bounds and not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise BadInput("--range takes two finite numbers, the lower first")
    return _KINDS[kind](element, bounds)


def _zeros(element: ElementType, bounds: Bounds | None) -> Draw:
    if bounds:
        raise BadInput("zeros takes no --range; 'generate integers --range 1 2' gives ones")
    return lambda _, positions: np.zeros(len(positions), element.dtype)


def _arange(element: ElementType, bounds: Bounds | None) -> Draw:
    """Counts from 0 and is cast as NumPy would, or counts from LO and starts again at HI."""
    wanted = _whole_range(F64 if element.is_float else element, bounds) if bounds else range(1 << 63)
    period = wanted.stop - wanted.start
    if bounds and not np.isfinite(converted(np.array([wanted.start, wanted.stop - 1], np.float64), element)).all():
        raise BadInput(f"--range goes beyond what {element.name} holds")

    def draw(_: np.random.Generator, positions: range) -> Array:
        steps = np.arange(positions.start, positions.stop, dtype=np.uint64)
        if period < positions.stop:
            steps %= np.uint64(period)
        steps += np.uint64(wanted.start % (1 << 64))  # It wraps, which suits both signs.
        return converted(steps if element.kind == "unsigned" else steps.view(np.int64), element)

    return draw


def _integers(element: ElementType, bounds: Bounds | None) -> Draw:
    """Without a range: all that an integer type holds, or from 0 as far as a float counts exactly."""
    if bounds is None and element.is_float:
        bounds = 0, _whole_numbers(element).stop - 1
    wanted = _whole_range(element, bounds)
    dtype = np.dtype(np.int64) if element.is_float else element.dtype

    def draw(generator: np.random.Generator, positions: range) -> Array:
        drawn = generator.integers(wanted.start, wanted.stop - 1, len(positions), dtype, endpoint=True)
        return converted(drawn, element) if element.is_float else drawn

    return draw


def _uniform(element: ElementType, bounds: Bounds | None) -> Draw:
    if not element.is_float:
        return _integers(element, bounds)
    low, high = (np.float64(rounded(end, "f64")) for end in bounds or (0, 1))

    def between(shares: Array) -> Array:
        return converted(low * (1 - shares) + high * shares, element)  # high - low might overflow.

    def is_inside(values: Array) -> Array:
        return np.asarray((low <= values) & (values < high))

    samples = between(np.linspace(0, 1, 9))
    if not np.isfinite(samples).all():
        raise BadInput(f"--range goes beyond what {element.name} holds")
    if not is_inside(samples).any():
        raise BadInput(f"--range is so narrow that {element.name} has no number in it")

    def draw(generator: np.random.Generator, positions: range) -> Array:
        values = between(generator.random(len(positions)))
        outside = np.flatnonzero(~is_inside(values))  # Rounding took these out of the range, so they are drawn again.
        while len(outside):
            values[outside] = between(generator.random(len(outside)))
            outside = outside[~is_inside(values[outside])]
        return values

    return draw


def _normal(element: ElementType, bounds: Bounds | None) -> Draw:
    if not element.is_float:
        raise BadInput(f"normal needs a float type, not {element.name}; for whole numbers, use 'generate integers'")
    if bounds:
        raise BadInput("normal takes no --range; to move and scale it, use 'gpucli cat --map \"10 + 2 * x\"'")
    drawn_as = real_type(element).dtype
    return lambda generator, positions: converted(generator.standard_normal(len(positions), drawn_as), element)


def _whole_numbers(element: ElementType) -> range:
    """Those that the type holds without a gap."""
    if element.is_float:
        digits = element.minifloat.fraction_bits if element.minifloat else element.fraction_bits
        return range(-(2 << digits), (2 << digits) + 1)
    if element.kind == "bool":
        return range(2)
    return range(int(np.iinfo(element.dtype).min), int(np.iinfo(element.dtype).max) + 1)


def _whole_range(element: ElementType, bounds: Bounds | None) -> range:
    held = _whole_numbers(element)
    if bounds is None:
        return held
    if any(end != int(end) for end in bounds):
        raise BadInput("--range takes whole numbers here")
    if bounds[0] < held.start or bounds[1] > held.stop:
        raise BadInput(
            f"{element.name} holds the whole numbers of --range {held.start} {held.stop}, and no more; "
            "choose a wider --dtype"
        )
    return range(int(bounds[0]), int(bounds[1]))


_KINDS = {"zeros": _zeros, "arange": _arange, "uniform": _uniform, "normal": _normal, "integers": _integers}
