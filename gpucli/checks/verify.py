"""`--verify`: recomputes a result with NumPy, and names the first difference."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpucli.checks.device_arithmetic import checked_on_device
from gpucli.expr.evaluation import FloatArithmetic, applied
from gpucli.gpu.tuning import Overrides
from gpucli.ground.errors import CheckFailed
from gpucli.io.source import Source
from gpucli.io.write.output import ScratchOutput
from gpucli.plan.operation import Operation, Tolerance
from gpucli.runtime.numpy_runner import NumpyRunner
from gpucli.runtime.runners import Runner
from gpucli.types.elements import Array
from gpucli.types.results import Answer

# What an operation gives in NumPy, for the values that are being compared.
Reference = Callable[[Operation], Array]


class Outcome(NamedTuple):
    answer: Answer
    array: Source | None


def verify(operation: Operation, source: Source, actual: Outcome, is_picture: bool, runner: Runner) -> None:
    """Raises CheckFailed unless NumPy agrees, by its own float arithmetic or else by that of the `runner`.

    That must be the one that gave the outcome. device_arithmetic.py says why it gets a say.
    """
    try:
        _verify(operation, source, actual, is_picture, applied)
    except CheckFailed:
        if not operation.arithmetic_types(source.schema):
            raise
        _verify(operation, source, actual, is_picture, functools.partial(checked_on_device, runner))


def _verify(
    operation: Operation, source: Source, actual: Outcome, is_picture: bool, float_arithmetic: FloatArithmetic
) -> None:
    recomputed: dict[int, Outcome] = {}

    def recompute(operation: Operation) -> Outcome:
        if id(operation) not in recomputed:
            output = ScratchOutput(is_picture)
            runner = NumpyRunner(Overrides(), float_arithmetic=float_arithmetic)
            recomputed[id(operation)] = Outcome(runner.drive(operation.answer(runner, source, output)), output.array())
        return recomputed[id(operation)]

    def field_by(name: str, operation: Operation) -> Array:
        return np.atleast_1d(getattr(recompute(operation).answer, name))

    def items_by(start: int, count: int, field: str | None, operation: Operation) -> Array:
        array = recompute(operation).array
        assert array
        return array.items(start, count) if field is None else array.items(start, count)[field]

    with np.errstate(all="ignore"):
        expected, tolerances = recompute(operation), operation.tolerance(source)
        for name in ("count", "nulls", *operation.field_names):
            got, wanted = getattr(actual.answer, name), getattr(expected.answer, name)
            if got is None or wanted is None:
                if got is not wanted:
                    raise CheckFailed(f"--verify: {name} is {got}, but NumPy gives {wanted}")
                continue
            start = None if np.ndim(wanted) == 0 else 0
            _compare(
                name, start, np.atleast_1d(got), operation, tolerances.get(name), functools.partial(field_by, name)
            )

        shape, wanted_shape = (each.array.shape if each.array else None for each in (actual, expected))
        if shape != wanted_shape:
            raise CheckFailed(f"--verify: the shape is {shape}, but NumPy gives {wanted_shape}")
        if not actual.array:
            return
        tolerance = tolerances.get("pixels" if is_picture else "items")
        for start, items in actual.array.blocks():
            if items.dtype.names is None or not tolerances:
                _compare(
                    "item", start, items, operation, tolerance, functools.partial(items_by, start, len(items), None)
                )
                continue
            for name in items.dtype.names:  # Each field has a tolerance of its own, or none.
                reference = functools.partial(items_by, start, len(items), name)
                _compare(f"{name} of item", start, items[name], operation, tolerances.get(f"items.{name}"), reference)


def _compare(
    name: str, start: int | None, got: Array, operation: Operation, tolerance: Tolerance | None, numpy_gives: Reference
) -> None:
    """`start` is the position of the first value, or None for a field that is just one."""
    wanted = numpy_gives(operation)
    same = _equal(got, wanted)
    if tolerance and not same.all():
        scale = numpy_gives(tolerance.scale or operation)
        same |= _is_within(tolerance, got, wanted, scale)
        if tolerance.shrunk and np.isinf(scale).any():
            same |= np.isinf(scale) & _is_sum_in_some_order(tolerance, got, numpy_gives)
    if not same.all():
        at = int(same.argmin())
        place = name if start is None else f"{name} {start + at}"
        raise CheckFailed(f"--verify: {place} is {got[at]}, but NumPy gives {wanted[at]}")


def _is_within(tolerance: Tolerance, got: Array, wanted: Array, scale: Array) -> Any:
    """Never true of NaN or infinities, nor where the limit is infinite."""
    limit = tolerance.absolute + tolerance.relative * np.abs(scale.astype(np.float64))
    return np.isfinite(limit) & (np.abs(got.astype(np.float64) - wanted.astype(np.float64)) <= limit)


def _is_sum_in_some_order(tolerance: Tolerance, got: Array, numpy_gives: Reference) -> Any:
    """For sums whose magnitudes overflow. Some orders of adding overflow too, but the others must still be right."""
    assert tolerance.shrunk
    wanted, scale = numpy_gives(tolerance.shrunk.values), numpy_gives(tolerance.shrunk.scale)
    overflowed = np.isnan(got) | (np.isinf(got) & (np.isfinite(wanted) | (got == wanted)))
    return overflowed | _is_within(tolerance, got.astype(np.float64) * tolerance.shrunk.factor, wanted, scale)


def _equal(got: Array, wanted: Array) -> Any:
    """For each item. NaN equals NaN, and records compare without their padding."""
    if got.dtype.names:
        same = np.logical_and.reduce([_equal(got[name], wanted[name]) for name in got.dtype.names])
    else:
        same = (got == wanted) | ((got != got) & (wanted != wanted))
    return same.reshape(len(got), math.prod(same.shape[1:])).all(axis=1)
