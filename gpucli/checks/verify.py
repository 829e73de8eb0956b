"""`--verify`: recomputes a result with NumPy, and names the first difference."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpucli.aggregates.base import Aggregate
from gpucli.checks.device_arithmetic import checked_on_device
from gpucli.expr.evaluation import FloatArithmetic, applied, fixed
from gpucli.expr.selection import Rewrite
from gpucli.expr.tree import Apply, Predicate, Value, Verdict, cast
from gpucli.gpu.tuning import Overrides
from gpucli.ground.errors import CheckFailed
from gpucli.io.source import Source
from gpucli.io.write.output import Output, ScratchOutput
from gpucli.plan.operation import Operation, Planner, Program, Tolerance
from gpucli.runtime.numpy_runner import NumpyRunner
from gpucli.runtime.runners import Runner
from gpucli.types.elements import F64, Array
from gpucli.types.results import Answer

if TYPE_CHECKING:
    from gpucli.nesting.folds import Fold
    from gpucli.nesting.scope import Scope

_SHRINK = 2.0**-64  # No sum of items this much smaller can overflow.
# What NumPy gives for the values that are being compared, from the items or from what a Rewrite makes of them.
Reference = Callable[[Rewrite | None], Array]


class Outcome(NamedTuple):
    answer: Answer
    array: Source | None

    @property
    def fields(self) -> dict[str, Any]:
        return {"count": self.answer.count, "nulls": self.answer.nulls, **self.answer.members_by_name()}


def verify(operation: Operation, source: Source, actual: Outcome, is_picture: bool, runner: Runner) -> None:
    """Raises CheckFailed unless NumPy agrees, by its own float arithmetic or else by that of the `runner`.

    That must be the one that gave the outcome. device_arithmetic.py says why it gets a say.
    """
    found: Scope | None = actual.answer.found
    for fold, results in found.results.items() if found else ():
        assert found
        _verify_fold(found, fold, source, results, runner)

    def program(planner: Planner, output: Output, rewrite: Rewrite | None) -> Program[Answer]:
        own = operation.rewritten(rewrite) if rewrite else operation
        if not found:
            return own.answer(planner, source, output)
        from gpucli.nesting.program import answer_from

        return answer_from(found, own, planner, source, output)

    has_arithmetic = bool(operation.arithmetic_types(source.schema))
    _Check(program, operation.tolerance(source), is_picture).run(actual, runner if has_arithmetic else None)


def _verify_fold(found: "Scope", fold: "Fold", source: Source, results: Source, runner: Runner) -> None:
    """An aggregate in an expression, from the device's values of any within it. Its last bits could tip a threshold."""
    from gpucli.nesting.program import write_from

    def program(planner: Planner, output: Output, rewrite: Rewrite | None) -> Program[Answer]:
        yield from write_from(found, fold, planner, source, output, rewrite)
        return Answer(0)

    aggregate = fold.aggregate()
    tolerances = dict(aggregate.tolerances(source.length)) if isinstance(aggregate, Aggregate) else {}
    if len(aggregate.fields) == len(tolerances) == 1:
        (tolerances["items"],) = tolerances.values()
    try:
        _Check(program, tolerances).run(Outcome(Answer(0), results), runner if fold.query().arithmetic_types else None)
    except CheckFailed as failure:
        raise CheckFailed(f"{failure}, for {fold.first.text}") from None


class _Check(NamedTuple):
    program: Callable[[Planner, Output, Rewrite | None], Program[Answer]]
    tolerances: Mapping[str, Tolerance]
    is_picture: bool = False

    def run(self, actual: Outcome, device: Runner | None) -> None:
        """`device` is None if there is no float arithmetic for it to have a say in."""
        try:
            _verify(self, actual, applied)
        except CheckFailed:
            if not device:
                raise
            _verify(self, actual, functools.partial(checked_on_device, device))


def _verify(check: _Check, actual: Outcome, float_arithmetic: FloatArithmetic) -> None:
    program, tolerances, is_picture = check

    @functools.cache
    def recompute(rewrite: Rewrite | None) -> Outcome:
        output, runner = ScratchOutput(is_picture), NumpyRunner(Overrides(), float_arithmetic=float_arithmetic)
        return Outcome(runner.drive(program(runner, output, rewrite)), output.array())

    def field_by(name: str, rewrite: Rewrite | None) -> Array:
        return np.atleast_1d(recompute(rewrite).fields[name])

    def items_by(start: int, count: int, field: str | None, rewrite: Rewrite | None) -> Array:
        array = recompute(rewrite).array
        assert array
        return array.items(start, count) if field is None else array.items(start, count)[field]

    with np.errstate(all="ignore"):
        expected = recompute(None)
        for (name, got), wanted in zip(actual.fields.items(), expected.fields.values(), strict=True):
            if got is None or wanted is None:
                if got is not wanted:
                    raise CheckFailed(f"--verify: {name} is {got}, but NumPy gives {wanted}")
                continue
            start = None if np.ndim(wanted) == 0 else 0
            _compare(name, start, np.atleast_1d(got), tolerances.get(name), functools.partial(field_by, name))

        shape, wanted_shape = (each.array.shape if each.array else None for each in (actual, expected))
        if shape != wanted_shape:
            raise CheckFailed(f"--verify: the shape is {shape}, but NumPy gives {wanted_shape}")
        for start, items in actual.array.blocks() if actual.array else ():
            if items.dtype.names is None or not tolerances:
                reference = functools.partial(items_by, start, len(items), None)
                _compare("item", start, items, tolerances.get("pixels" if is_picture else "items"), reference)
                continue
            for name in items.dtype.names:
                reference = functools.partial(items_by, start, len(items), name)
                _compare(f"{name} of item", start, items[name], tolerances.get(name), reference)


def _compare(name: str, start: int | None, got: Array, tolerance: Tolerance | None, numpy_gives: Reference) -> None:
    """`start` is the position of the first value, or None for a field that is just one."""
    wanted = numpy_gives(None)
    same = _equal(got, wanted)
    if tolerance and not same.all():
        scale = numpy_gives(_SCALES[tolerance.scale])
        same |= _is_within(tolerance, got, wanted, scale)
        if tolerance.scale == "sum of magnitudes" and (overflows := scale > np.finfo(got.dtype).max).any():
            same |= overflows & _is_sum_in_some_order(tolerance, got, numpy_gives)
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
    wanted, scale = numpy_gives(_shrunk), numpy_gives(_shrunk_finite_magnitude)
    overflowed = np.isnan(got) | (np.isinf(got) & (np.isfinite(wanted) | (got == wanted)))
    return overflowed | _is_within(tolerance, got.astype(np.float64) * _SHRINK, wanted, scale)


def _magnitude(value: Value) -> Value:
    return Apply("abs", F64, (cast(value, F64),))


def _finite_magnitude(value: Value) -> Value:
    return Apply("where", F64, (Verdict(Predicate("isfinite", value)), _magnitude(value), fixed(0, F64)))


def _shrunk(value: Value) -> Value:
    return Apply("ieee_multiply", F64, (cast(value, F64), fixed(_SHRINK, F64)))


def _shrunk_finite_magnitude(value: Value) -> Value:
    return _shrunk(_finite_magnitude(value))


_SCALES: dict[str, Rewrite | None] = {
    "itself": None,
    "sum of magnitudes": _finite_magnitude,
    "mean magnitude": _magnitude,
}


def _equal(got: Array, wanted: Array) -> Any:
    """For each item. NaN equals NaN, and records compare without their padding."""
    if got.dtype.names:
        same = np.logical_and.reduce([_equal(got[name], wanted[name]) for name in got.dtype.names])
    else:
        same = (got == wanted) | ((got != got) & (wanted != wanted))
    return same.reshape(len(got), math.prod(same.shape[1:])).all(axis=1)
